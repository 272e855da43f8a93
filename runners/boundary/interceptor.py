"""What may answer in place of the model or the tools: a recording, a gold program, or the caller."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..loop.dialects.base import ModelView
from ..messages import Call, Reply, Request, Result
from ..models.hosting import RawRequest

AskModel = Callable[[], Awaitable[Reply]]
RunCalls = Callable[[Sequence[Call]], Coroutine[Any, Any, list[Result]]]


@dataclass(frozen=True, order=True)
class Place:
    """Where in an episode something is asked for. Places compare by their segment and step."""

    segment: int = 0
    step: int = 0
    """Within the segment."""
    attempt: int = field(default=0, compare=False)
    view: ModelView | None = field(default=None, compare=False)
    """What our loop made its request from."""


class Interceptor:
    """Each method answers by itself, or lets the model or the tools do so through `proceed`."""

    async def generate(self, request: Request | RawRequest, place: Place, proceed: AskModel) -> Reply:
        return await proceed()

    async def call(self, calls: Sequence[Call], place: Place, proceed: RunCalls) -> list[Result]:
        return await proceed(calls)
