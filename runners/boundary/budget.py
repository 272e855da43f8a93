"""What generations cost, and what may still be spent on them."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, NonNegativeFloat


class Price(BaseModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None

    def of(self, prompt: int, reused: int, completion: int) -> float:
        cached = self.input if self.cached_input is None else self.cached_input
        return ((prompt - reused) * self.input + reused * cached + completion * self.output) / 1e6


@dataclass
class Budget:
    """One for a run, or for all the runs and reflections of a search."""

    max_cost: float | None = None
    spent_usd: float = 0.0

    @property
    def is_spent(self) -> bool:
        return self.max_cost is not None and self.spent_usd >= self.max_cost
