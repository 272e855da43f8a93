"""What generations cost, and what may still be spent on them."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from ..messages import Reply


class Price(BaseModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    def of(self, reply: Reply) -> float:
        cache = [(reply.reused_tokens, self.cached_input), (reply.cache_write_tokens, self.cache_write)]
        beyond = sum(tokens * (price - self.input) for tokens, price in cache if tokens and price is not None)
        plain = (reply.prompt_tokens or 0) * self.input + (reply.completion_tokens or 0) * self.output
        return (plain + beyond) / 1e6


@dataclass
class Budget:
    """One for a run, or for all the runs and reflections of a search."""

    max_cost: float | None = None
    spent_usd: float = 0.0

    @property
    def is_spent(self) -> bool:
        return self.max_cost is not None and self.spent_usd >= self.max_cost
