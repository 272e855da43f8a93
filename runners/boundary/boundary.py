"""The boundary of one episode. It has two verbs, generate and call."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from ...traces.capture.chat_log import ChatLog
from ...traces.capture.exchange import Exchange
from ..agents.loop.dialects.base import ModelView
from ..envs.base import Session
from ..messages import Call, Reply, Request, Result, changed, usage_of
from ..models.base import OnText
from ..models.hosting import AgentHost, RawReply, RawRequest, message_of, written
from ..waiting import waiting_for
from .pool import Model, ModelRole, Pool
from .supervisor import Supervisor
from .switches import WireSwitches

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


_START = Place()


class Boundary:
    def __init__(
        self,
        pool: Pool,
        *,
        seed: str = "",
        share: bool = True,
        time_limit: float | None = None,
        interceptor: Interceptor | None = None,
        on_text: OnText | None = None,
        switches: WireSwitches | None = None,
    ) -> None:
        """`seed` names the task and the sample. Without `share`, every generation is its own."""
        self.pool, self.supervisor = pool, Supervisor(time_limit)
        self._seed, self._share, self._interceptor, self._on_text = seed, share, interceptor, on_text
        self.switches = switches
        self._asked: set[str] = set()
        self._acted: set[str] = set()

    @property
    def acted(self) -> dict[str, bool]:
        """Whether each of the switches has changed a raw request or its reply."""
        return {name: name in self._acted for name in self.switches.names} if self.switches else {}

    @cached_property
    def chat(self) -> ChatLog:
        """The raw requests and their replies, from which an outside agent's steps are worked out."""
        return ChatLog()

    async def generate(
        self, request: Request | RawRequest, place: Place = _START, *, role: ModelRole = "agent"
    ) -> Reply:
        if isinstance(request, RawRequest):
            return await self._forward(request, self.pool[role])

        def proceed() -> Awaitable[Reply]:  # A gold program never gets here, and has no model.
            return self._ask(request, self.pool[role])

        return await (self._interceptor.generate(request, place, proceed) if self._interceptor else proceed())

    async def call(self, session: Session, calls: Sequence[Call], place: Place = _START) -> list[Result]:
        if self._interceptor:
            return await self._interceptor.call(calls, place, partial(_run, session))
        return await _run(session, calls)

    async def _ask(self, request: Request, model: Model) -> Reply:
        async def generate() -> Reply:
            with waiting_for(f"a reply from {model.backend.label}"):
                return await model.backend.generate(request, self._on_text)

        in_turn = partial(model.scheduler.in_turn, generate)
        return self._paid(await self._once(request.as_json, in_turn, model), model)

    async def _forward(self, request: RawRequest, model: Model) -> Reply:
        send = partial(self._exchange, model)
        if self.switches and self.switches.names:
            return await self.switches.generate(request, send, self._acted)
        return (await send(request, None))[0]

    async def _exchange(
        self, model: Model, request: RawRequest, replaces: Exchange | None
    ) -> tuple[RawReply, Exchange]:
        """One generation. It needs no turn at the model, since its agent holds one for the whole episode."""
        exchange, host = self.chat.begin(request.wire, request.body), model.backend
        assert isinstance(host, AgentHost)
        exchange.replaces = replaces

        async def generate() -> Reply:
            began = time.monotonic()
            try:
                with waiting_for(f"a reply from {host.label}"):
                    return changed(await host.forward(request, exchange), seconds=time.monotonic() - began)
            except BaseException:  # A stream that was broken off may have told its usage.
                exchange.cost_usd = self._paid(Reply(**exchange.usage), model).cost_usd
                raise

        async def proceed() -> Reply:
            # It may hold no seed, and two samples must not become one.
            return self._paid(
                await self._once(lambda: [self._seed, request.as_json()], generate, model), model
            )

        reply = await (
            self._interceptor.generate(request, _START, proceed) if self._interceptor else proceed()
        )
        exchange.shared, exchange.cost_usd = reply.shared, reply.cost_usd
        if not exchange.answered:
            exchange.give(message_of(reply), usage_of(reply), is_cut=reply.truncated)
        if reply.shared:
            spared = (reply.seconds or 0) - (exchange.ended - exchange.began)
            exchange.began -= spared
            self.supervisor.charge(spared)
        return reply if isinstance(reply, RawReply) else written(reply, request), exchange

    def _once(
        self, asked: Callable[[], object], generate: Callable[[], Awaitable[Reply]], model: Model
    ) -> Awaitable[Reply]:
        """An episode that repeats a request wants another reply, so only the first can be shared."""
        if not (self._share and model.sharing) or (key := model.sharing.key(asked())) in self._asked:
            return generate()
        self._asked.add(key)
        return model.sharing.once(key, generate)

    def _paid(self, reply: Reply, model: Model) -> Reply:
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
