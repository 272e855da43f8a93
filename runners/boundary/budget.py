"""What a search may still spend, on episodes and on its reflector together."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from ...traces.errors import UserError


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
    max_cost: float | None
    spent_usd: float = 0.0

    @property
    def left(self) -> float | None:
        return None if self.max_cost is None else max(0, self.max_cost - self.spent_usd)

    def exhausted(self) -> UserError:
        return UserError(f"The search has spent its max_cost of ${self.max_cost}. Raise it to go on.")
