"""What a model's replies cost, and the refusal of a limit that lacks a price."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from ...traces.errors import UserError
from ..messages import Reply
from ..models.base import Backend
from ..models.hosting import AS_ASKED, AgentHost, NoModel

Pricing = Callable[[Reply], float]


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


def price_of(backend: Backend, prices: Mapping[str, Price], other_model: str | None = None) -> Pricing | None:
    """Find the price of a backend, or of another model at its server. The study's own prices come first."""
    if price := prices.get(other_model or backend.label):
        return price.of
    if other_model and isinstance(backend, AgentHost):
        return backend.list_price_of(other_model)
    return backend.list_price()


def is_priced(backend: Backend, prices: Mapping[str, Price]) -> bool:
    """An agent that chooses its models names one in each request, whose price is looked up then."""
    return bool(price_of(backend, prices)) or (isinstance(backend, AgentHost) and backend.model == AS_ASKED)


def check_limit_can_hold(backends: Sequence[Backend], prices: Mapping[str, Price]) -> None:
    """Refuse a limit that would miss what some model costs, or that would count nothing at all."""
    require_prices(backends, prices)
    if not any(is_priced(each, prices) for each in backends):
        raise missing_price(backends[0].label)


def require_prices(backends: Sequence[Backend], prices: Mapping[str, Price]) -> None:
    for backend in backends:
        if isinstance(backend, NoModel):
            raise UserError(
                "--max-cost cannot hold, as the study names no model, so what the agent spends is not seen. "
                "Leave it out, or add --model and let the agent ask that through the proxy."
            )
        if not (backend.is_local or is_priced(backend, prices)):
            raise missing_price(backend.label)


def missing_price(model: str) -> UserError:
    return UserError(
        f"A limit on cost needs prices, and {model} has none. Add this as the first line of the study file: "
        f'prices."{model}" = {{ input = 0.15, output = 0.6 }}, in dollars for a million tokens. '
        "A free model has 0 for both."
    )
