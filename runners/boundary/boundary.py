"""The boundary of one episode. Every generation and every call crosses it, whichever agent plays."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...schema.messages import HttpResponse, Reply
from ...traces.capture.exchange import Exchange
from ...traces.wire.response import object_in
from ..envs.base import Session
from ..messages import Action, Call, Request, Result, changed
from ..models.base import OnText
from ..models.hosting import AgentHost, NoReply
from ..models.served.failures import ServerError
from ..waiting import waiting_for
from .budget import Payment, Uncounted
from .pool import Model, ModelRole, Pool
from .prices import Pricing, missing_price
from .record import Tape
from .repairs import rejection_in
from .timing import Clock, Visit

AskModel = Callable[[], Awaitable[Reply]]
RunCalls = Callable[[Sequence[Call]], Coroutine[Any, Any, list[Result]]]

QUEUED = "queued_s"
"""Under this key of its metadata, an episode has the seconds that its requests are taken to have queued."""

# This is a share of the time that the episode had left.
_NOTABLE_WAIT = 0.1
# Providers charge nothing for what is posted to these.
_FREE_PATHS = ("/count_tokens", "/input_tokens", "/tokenize", "/moderations")
_PASSING_FAILURES = (408, 429, 500, 502, 503, 504, 529)
_NO_USAGE = "{} reports no token usage, so --max-cost cannot hold. Leave it out."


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
        tape: Tape | None = None,
        interceptor: Interceptor | None = None,
        on_text: OnText | None = None,
    ) -> None:
        """`seed` names the task and the sample. Without a `tape`, every generation is the episode's own."""
        self.pool, self.seed = pool, seed
        self.tape, self._interceptor, self._on_text = tape, interceptor, on_text
        self.clock = Clock()
        """An outside agent's time is kept here, where its replies are generated."""
        self._queued_s = self._passed_on_usd = 0.0

    @property
    def metadata(self) -> dict[str, str]:
        """What is stored with the episode, as its steps do not show it."""
        found = dict(self.tape.metadata) if self.tape else {}
        # A replay counts its recorded replies toward the time limit, so it has to know of a long wait.
        if self._queued_s > max(1, _NOTABLE_WAIT * self.clock.left_s):
            found[QUEUED] = f"{self._queued_s:.1f}"
        if self._passed_on_usd:
            found["passed_on_usd"] = f"{self._passed_on_usd:.9g}"
        return found

    async def generate(
        self, request: Request, place: Place | None = None, *, role: ModelRole = "agent"
    ) -> Reply:
        proceed = partial(self._ask, request, role)
        if self._interceptor is None:
            return await proceed()
        reply = await self._interceptor.generate(request, place, proceed)
        if reply.shared and request.http:
            self.clock.charge(reply.seconds or 0)
        return reply

    async def call(self, session: Session, calls: Sequence[Call], place: Place | None = None) -> list[Result]:
        if self._interceptor:
            return await self._interceptor.call(calls, place, partial(_run, session))
        results = await _run(session, calls)
        if self.tape:
            for call, result in zip(calls, results, strict=True):
                self.tape.note(f"{call.name} {result.text}")
        return results

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        """Send an outside agent's request for something other than a generation, such as an embedding."""
        model = self.pool["agent"]
        assert isinstance(model.backend, AgentHost)
        endpoint = path.partition("?")[0]
        if method != "POST" or endpoint.endswith(_FREE_PATHS) or model.backend.is_local:
            return await model.backend.pass_on(method, path, headers, body)
        if self.tape:
            self.tape.note(f"{endpoint} {body.decode(errors='replace')}")
        named = _other_model(object_in(body) or {}, model)
        price = model.price_of(named)
        async with self._paying(
            f"{named or model.backend.label} at {endpoint}", named, price, len(body)
        ) as payment:
            async with model.traffic.visit(model.speed) as visit:
                payment.was_cut_off = True  # It stays so if the agent hangs up.
                response = await model.backend.pass_on(method, path, headers, body)
                payment.was_cut_off = False
            if response.status in _PASSING_FAILURES:
                raise NoReply(
                    response, ServerError(f"{endpoint} answered {response.status}: {response.body[:500]}")
                )
            if response.status >= 300:
                return response
            self.clock.count(visit.certain_s)
            usage = _usage_in(response)
            if price and usage:
                payment.usd = price(usage)
                self._passed_on_usd += payment.usd
            elif self.pool.budget.max_cost is not None:
                raise Uncounted(_NO_USAGE.format(f"The reply to the agent's request to {endpoint}"))
        return response

    async def _ask(self, request: Request, role: ModelRole) -> Reply:
        model = self.pool[role]
        generate = partial(self._in_turn, request, model)
        if self.tape is None:
            reply, _ = await generate()
            return reply
        name = f"{role} {model.backend.weights}"
        found = await self.tape.answer(request, name, generate, partial(self._is_current, request, model))
        if not found.reply.shared:
            return found.reply
        if request.http:  # An agent's time must not depend on the other arms.
            self.clock.charge(found.generating_s)
        if found.reply.cost_usd is not None:
            return found.reply
        return _priced(found.reply, model.price_of(request.http and _other_model(request.http.body, model)))

    async def _is_current(self, request: Request, model: Model, stored: Reply) -> bool:
        """Say whether the server still names the model that gave a stored reply. Finding out takes a call."""
        if stored.served_by is None:
            return True
        named = _named(request)
        async with model.checking:
            if named not in model.served_by:
                if request.http:  # The agent hears nothing of it.
                    exchange = Exchange(request.http.wire, "")
                    request = changed(request, http=changed(request.http, relay=None, exchange=exchange))
                await Boundary(self.pool)._in_turn(request, model)
        return model.served_by[named] == stored.served_by

    async def _in_turn(self, request: Request, model: Model) -> tuple[Reply, float]:
        if request.http:  # An outside agent holds its turn at the model for its whole episode.
            return await self._generate(request, model)
        return await model.scheduler.in_turn(partial(self._generate, request, model))

    async def _generate(self, request: Request, model: Model) -> tuple[Reply, float]:
        """Return a fresh reply, and the seconds that it took, without those in the server's queue."""
        budget, label = self.pool.budget, model.backend.label
        named = request.http and _other_model(request.http.body, model)
        price = model.price_of(named)
        size = len(request.json_text) if price and budget.is_limited else 0
        async with self._paying(named or label, named, price, size) as payment:
            try:
                with waiting_for(f"a reply from {label}"):
                    reply, generating_s = await self._timed(request, model)
                reply = _priced(reply, price)
            except BaseException as error:
                exchange = request.http and request.http.exchange
                if exchange:  # A stream that was broken off may have told its usage.
                    payment.usd = exchange.cost_usd = _priced(
                        Reply(bills=exchange.response.bills, **exchange.response.usage), price
                    ).cost_usd
                payment.was_cut_off = isinstance(error, asyncio.CancelledError) or bool(
                    exchange and exchange.answered
                )
                raise
            payment.usd = reply.cost_usd
            if rejection_in(reply):  # A server does not say what a call that it rejected has cost.
                payment.was_cut_off = True
            elif price and payment.usd is None and budget.max_cost is not None:
                raise Uncounted(_NO_USAGE.format(named or label))
        model.served_by[_named(request)] = reply.served_by or model.served_by.get(_named(request))
        return reply, generating_s

    async def _timed(self, request: Request, model: Model) -> tuple[Reply, float]:
        """Generate, and count that time toward an outside agent's limit."""
        if request.http is None and not self.pool.has_outside_agents:  # No one's time depends on a queue.
            return await model.backend.generate(request, self._on_text), 0
        async with model.traffic.visit(model.speed, is_in_doubt=self.clock.is_in_doubt) as visit:
            reply = await model.backend.generate(self._counting_pieces(request, model, visit), self._on_text)
        if request.http is None:
            return reply, 0
        visit.answered(reply)
        self.clock.count_reply(visit)
        self._queued_s += visit.elapsed_s - visit.generating_s
        return reply, visit.generating_s

    def _counting_pieces(self, request: Request, model: Model, visit: Visit) -> Request:
        """A stream is timed as it comes, so that the time limit ends one that runs on."""
        if not (request.http and request.http.relay and request.http.exchange):
            return request
        relay, exchange = request.http.relay, request.http.exchange
        heard_at: float | None = None

        async def counted(text: str) -> None:
            nonlocal heard_at
            if exchange.answered:  # A server may send signs of life while a request is queued.
                self.clock.count(time.monotonic() - heard_at if heard_at else model.traffic.certain_s(visit))
                heard_at = time.monotonic()
            await relay(text)

        return changed(request, http=changed(request.http, relay=counted))

    @asynccontextmanager
    async def _paying(
        self, account: str, other_model: str | None, price: Pricing | None, size: int
    ) -> AsyncIterator[Payment]:
        budget = self.pool.budget
        if price:
            async with budget.paying(account, size) as payment:
                try:
                    yield payment
                finally:
                    if payment.was_cut_off and not price(Reply(prompt_tokens=1, completion_tokens=1)):
                        payment.usd = 0.0  # A free model need not tell.
            return
        if other_model and budget.max_cost is not None:
            raise Uncounted(f"The agent asked for {other_model}. {missing_price(other_model)}")
        yield (payment := Payment())
        budget.spent_usd += payment.usd or 0  # A backend of the user's may put a cost on its replies itself.


def _named(request: Request) -> str:
    return str(request.http.body.get("model")) if request.http else ""


def _other_model(body: Mapping[str, Any], model: Model) -> str | None:
    """Return the model that a request names, unless that is the arm's. A local model serves any name."""
    named, backend = body.get("model"), model.backend
    if not isinstance(named, str) or not isinstance(backend, AgentHost) or backend.is_local:
        return None
    return named if backend.model and named != backend.model else None


def _priced(reply: Reply, price: Pricing | None) -> Reply:
    if price is None or reply.prompt_tokens is None or reply.completion_tokens is None:
        return reply
    return changed(reply, cost_usd=price(reply))


def _usage_in(response: HttpResponse) -> Reply | None:
    match (object_in(response.body) or {}).get("usage"):
        case {"input_tokens": int(read), "output_tokens": int(written)}:
            return Reply(prompt_tokens=read, completion_tokens=written)
        case {"prompt_tokens": int(read), "completion_tokens": int(written)}:
            return Reply(prompt_tokens=read, completion_tokens=written)
        case {"prompt_tokens": int(read)} | {"total_tokens": int(read)}:
            return Reply(prompt_tokens=read, completion_tokens=0)
    return None


async def _run(session: Session, calls: Sequence[Call]) -> list[Result]:
    results = []
    for call in calls:
        started = time.perf_counter()
        with waiting_for(f"the tool {call.name}"):
            result = await session.call(call)
        results.append(changed(result, seconds=time.perf_counter() - started))
    return results
