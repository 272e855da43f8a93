"""An outside agent's way to the boundary: its requests are edited, its replies judged, and both logged."""

import re
import time
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ...schema.base import digest, to_json
from ...schema.messages import CallPart, HttpResponse, Reply, Tool
from ...traces.capture.chat_log import ChatLog
from ...traces.capture.exchange import Exchange
from ..messages import Fault, Request, changed, rejected_call
from ..models.hosting import NoReply
from ..models.served.failures import RejectedCall
from ..syntax.calls import TAGS
from ..syntax.chat_template import THINK
from ..syntax.parsing import Malformed, call_of, fault_in
from .boundary import Boundary
from .edits import Edits
from .edits.results import refuse_history_at_server
from .repairs import TRUNCATED, regenerate, rejection_in, rescue
from .supervisor import Supervisor

WITHHELD_PREFIX = "withheld_"

_OPENER = re.compile(r"(```\w*|<\w+>)$")


@dataclass(frozen=True)
class Treatment:
    """What an arm does to an outside agent's requests and replies."""

    edits: Edits = field(default_factory=lambda: Edits({}))
    regenerate: bool = False
    rescue: bool = False

    @property
    def components(self) -> list[str]:
        """These are the components that can act."""
        return [*self.edits.values, *(name for name in ("regenerate", "rescue") if getattr(self, name))]


class Gateway:
    def __init__(
        self,
        boundary: Boundary,
        supervisor: Supervisor,
        chat: ChatLog,
        treatment: Callable[[], Treatment] = Treatment,
    ) -> None:
        """`treatment` is asked for at each request, since a replay changes it on the way."""
        self.boundary, self.supervisor, self.chat = boundary, supervisor, chat
        self._treatment = treatment
        self.acted: set[str] = set()

    async def generate(self, request: Request) -> HttpResponse:
        """Return the response for the agent, or raise `NoReply`."""
        treatment = self._treatment()
        if treatment.rescue:
            refuse_history_at_server(request, "rescue")
        edited = request
        if request.messages and treatment.edits.values:
            edited = _written(treatment.edits.apply(request, self.acted))
        withheld = {tool.name for tool in request.tools} - {tool.name for tool in edited.tools}
        if withheld or (edited.tools and (treatment.regenerate or treatment.rescue)):
            exchange = await self._judged(edited, treatment, withheld)
        else:
            exchange = self._begin(edited)
            await self._send(edited, exchange)
        assert exchange.reply and edited.http
        return exchange.reply.http or edited.http.wire.write(exchange.reply, edited.http.body)

    def _begin(self, request: Request) -> Exchange:
        assert request.http
        return self.chat.begin(request.http.wire, request.http.body)

    async def _send(self, request: Request, exchange: Exchange) -> Reply:
        reply = await self.boundary.generate(changed(request, http=changed(request.http, exchange=exchange)))
        exchange.reply = reply
        if not exchange.response.answered:  # No server sent it just now.
            exchange.ended = time.monotonic()
        if reply.shared:
            exchange.began = exchange.ended - (reply.seconds or 0)
        return reply

    async def _judged(self, request: Request, treatment: Treatment, withheld: set[str]) -> Exchange:
        """Return the last exchange. The agent gets its reply also when the retries have run out."""
        request = changed(request, http=changed(request.http, relay=None))
        exchanges: list[Exchange] = []
        refusal: NoReply | None = None

        def attempt(asked: Request) -> Generator[Request, Reply, Reply | Fault]:
            reply = yield asked
            if treatment.rescue and (repaired := _rescued(reply, request)):
                self.acted.add("rescue")
                reply = exchanges[-1].reply = repaired
            fault = _fault_in(reply, request.tools, withheld)
            if fault and treatment.regenerate:
                exchanges[-1].verdict = fault.kind
            return fault or reply

        attempts = regenerate(attempt, request, self.acted) if treatment.regenerate else attempt(request)
        with suppress(StopIteration):
            asked = next(attempts)
            while True:
                asked = changed(_written(asked), seed=request.seed + len(exchanges))
                exchange = self._begin(asked)
                exchange.replaces = exchanges[-1] if exchanges else None
                exchanges.append(exchange)
                try:
                    reply, refusal = await self._send(asked, exchange), None
                except NoReply as error:
                    if not isinstance(error.meaning, RejectedCall):
                        raise
                    reply, refusal = rejected_call(str(error.meaning)), error
                asked = attempts.send(reply)
        if refusal:
            raise refusal
        _rename_calls_to(withheld, exchanges[-1])
        return exchanges[-1]


def _written(request: Request) -> Request:
    """Write a request's edits into its body."""
    assert request.http
    return Request.read(replace(request.http, body=request.body()), request.seed)


def _fault_in(reply: Reply, offered: Sequence[Tool], withheld: Collection[str]) -> Fault | None:
    functions = [tool for tool in offered if tool.has_schema]
    if rejection := rejection_in(reply):
        return rejection
    if reply.calls and reply.truncated:
        return TRUNCATED
    # A tool that the provider defines has no schema here, and may go by other names.
    checked = {*withheld, *(tool.name for tool in functions)}
    calls = [call for call in reply.calls if call.name in checked or len(functions) == len(offered)]
    try:
        if not reply.calls:  # A call that the server could not read stays text.
            TAGS.read(THINK.split(reply.text).rest, functions)
        for call in map(call_of, calls):
            # The agent's schema may be one that no validator takes, and the model is not to blame for that.
            with suppress(Exception):
                if fault := fault_in(call, functions):
                    return fault
    except Malformed as error:
        return Fault("malformed", str(error))
    return None


def _rescued(reply: Reply, request: Request) -> Reply | None:
    assert request.http
    body = request.http.body
    if reply.calls or reply.truncated or body.get("tool_choice") in ("none", {"type": "none"}):
        return None
    text = THINK.split(reply.text).rest
    found = rescue(text, TAGS, [tool for tool in request.tools if tool.has_schema])
    if found is None:
        return None
    # Arms that share the reply share the ids, and so what follows. Some templates want nine characters.
    calls = [
        CallPart(call.name, to_json(call.arguments), digest(body, text, index)[:9])
        for index, call in enumerate(found.calls)
    ]
    return replace(reply, text=_OPENER.sub("", found.before.rstrip()).strip(), calls=calls, http=None)


def _rename_calls_to(withheld: Collection[str], exchange: Exchange) -> None:
    """The agent still has a withheld tool, and would run it. Under another name, it meets an unknown one."""
    reply = exchange.reply
    if reply and any(call.name in withheld for call in reply.calls):
        calls = [
            replace(call, name=f"{WITHHELD_PREFIX}{call.name}") if call.name in withheld else call
            for call in reply.calls
        ]
        exchange.reply, exchange.verdict = replace(reply, calls=calls, http=None), "unknown_tool"
