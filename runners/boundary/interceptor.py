"""What may answer in place of the model or the tools: a recording, a gold program, or the caller."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from ..backends.hosting import RawRequest
from ..envs.base import Session
from ..loop.dialects.base import ModelView
from ..messages import Call, Reply, Request, Result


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

    async def generate(
        self, request: Request | RawRequest, place: Place, proceed: Callable[[], Awaitable[Reply]]
    ) -> Reply:
        return await proceed()

    async def call(
        self,
        session: Session,
        calls: Sequence[Call],
        place: Place,
        proceed: Callable[[], Awaitable[list[Result]]],
    ) -> list[Result]:
        return await proceed()
