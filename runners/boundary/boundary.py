"""The boundary of one episode. Every generation and every call crosses it, whichever agent plays."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...schema.messages import Reply
from ..envs.base import Session
from ..messages import Action, Call, Request, Result, changed
from ..models.base import OnText
from ..waiting import waiting_for
from .pool import Model, ModelRole, Pool

AskModel = Callable[[], Awaitable[Reply]]
RunCalls = Callable[[Sequence[Call]], Coroutine[Any, Any, list[Result]]]


@dataclass(frozen=True, order=True)
class Place:
    """Where in an episode our loop asks for something. Places compare by their segment and step."""

    segment: int = 0
    step: int = 0
    """Steps are counted within their segment."""
    attempt: int = field(default=0, compare=False)
    say: Callable[[Action], Reply] | None = field(default=None, compare=False)
    """Writes the reply that the loop would read here as an action."""
    is_retry: bool = field(default=False, compare=False)


class Interceptor:
    """Answers in place of the model or the tools, or lets them answer through `proceed`.

    An outside agent does not tell where in its episode it is, so its `place` is None.
    """

    async def generate(self, request: Request, place: Place | None, proceed: AskModel) -> Reply:
        return await proceed()

    async def call(self, calls: Sequence[Call], place: Place | None, proceed: RunCalls) -> list[Result]:
        return await proceed(calls)


class Boundary:
    def __init__(
        self,
        pool: Pool,
        *,
        seed: str = "",
        share: bool = True,
        interceptor: Interceptor | None = None,
        on_text: OnText | None = None,
    ) -> None:
        """`seed` names the task and the sample. Without `share`, every generation is the episode's own."""
        self.pool, self.seed = pool, seed
        self._share, self._interceptor, self._on_text = share, interceptor, on_text
        self._asked: set[str] = set()

    async def generate(
        self, request: Request, place: Place | None = None, *, role: ModelRole = "agent"
    ) -> Reply:
        proceed = partial(self._ask, request, role)
        if self._interceptor:
            return await self._interceptor.generate(request, place, proceed)
        return await proceed()

    async def call(self, session: Session, calls: Sequence[Call], place: Place | None = None) -> list[Result]:
        if self._interceptor:
            return await self._interceptor.call(calls, place, partial(_run, session))
        return await _run(session, calls)

    async def _ask(self, request: Request, role: ModelRole) -> Reply:
        model = self.pool[role]
        generate = partial(self._generate, request, model)
        if request.http is None:  # An outside agent holds its turn at the model for its whole episode.
            generate = partial(model.scheduler.in_turn, generate)
        if self._share and model.sharing:
            # A request may hold no seed, and two samples must not become one.
            key = model.sharing.key([self.seed, request.as_json()])
            if key not in self._asked:  # An episode that repeats a request wants another reply.
                self._asked.add(key)
                generate = partial(model.sharing.once, key, generate)
        return self._pay(await generate(), model)

    async def _generate(self, request: Request, model: Model) -> Reply:
        try:
            with waiting_for(f"a reply from {model.backend.label}"):
                return await model.backend.generate(request, self._on_text)
        except BaseException:
            exchange = request.http and request.http.exchange
            if exchange:  # A stream that was broken off may have told its usage.
                exchange.cost_usd = self._pay(Reply(**exchange.response.usage), model).cost_usd
            raise

    def _pay(self, reply: Reply, model: Model) -> Reply:
        reply = model.priced(reply)
        if reply.cost_usd and not reply.shared:
            self.pool.budget.spent_usd += reply.cost_usd
        return reply


async def _run(session: Session, calls: Sequence[Call]) -> list[Result]:
    results = []
    for call in calls:
        started = time.perf_counter()
        with waiting_for(f"the tool {call.name}"):
            result = await session.call(call)
        results.append(changed(result, seconds=time.perf_counter() - started))
    return results
