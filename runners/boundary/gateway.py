"""An outside agent's way to the boundary: its requests are edited, its replies judged, and both logged."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

from ...schema.base import digest, to_json
from ...schema.messages import CallPart, HttpResponse, Reply, Tool
from ...traces.capture.chat_log import ChatLog
from ...traces.capture.exchange import Exchange
from ...traces.errors import UserError
from ...traces.wire.formats import MESSAGES
from ..messages import Fault, Request, changed, rejected_call
from ..models.hosting import NoReply
from ..models.served.failures import RejectedCall
from ..syntax.calls import TAGS
from ..syntax.chat_template import THINK
from ..syntax.parsing import Malformed, call_of, fault_in
from .boundary import Boundary
from .edits import Edits
from .edits.prompt import without_copies
from .edits.results import refuse_history_at_server
from .edits.tools import deferred_in
from .main_requests import Habits, MainRequests
from .repairs import TRUNCATED, regenerate, rejection_in, rescue
from .supervisor import Supervisor

WITHHELD_PREFIX = "withheld_"

_OPENER = re.compile(r"(```\w*|<\w+>)$")
# Newer Claude models bind their thinking to all that came before it, which these change in later requests.
_REWRITE_HISTORY = {"window", "regenerate"}
# Not every server says with a 404 that it lacks a model, and a translated request's failure is a 502.
_NO_SUCH_MODEL = re.compile(
    r"model\b.{0,80}(not[ _](exist|found|available|allowed))|model_not_(found|supported)"
    r"|(unknown|invalid|unsupported|no such|not a valid|access to)[ _]model",
    re.I,
)
_BINDING_BETA = "thinking-binding-controls-2026-08-01"

_ONLY_MAIN_PROMPT = "reached the agent's main prompt, and not its other prompts"
_ONLY_MAIN_MODEL = "reached only the requests for the agent's main model"
_ALL_MODELS = "also stood in for a model of the agent's that the server lacks"
_SIDE_FAILED = "did not reach a request for another of the agent's models, which the server failed"
_LATER_MESSAGES = "also took out the agent's later system messages, with any context that they held"
_THINKING_DROPPED = "also lets the server drop the model's earlier thinking"


@dataclass(frozen=True)
class Treatment:
    """What an arm does to an outside agent's requests and replies."""

    edits: Edits = field(default_factory=lambda: Edits({}))
    regenerate: bool = False
    rescue: bool = False

    @property
    def components(self) -> list[str]:
        """The components that can act."""
        return [*self.edits.values, *(name for name in ("regenerate", "rescue") if getattr(self, name))]


class Gateway:
    def __init__(
        self,
        boundary: Boundary,
        supervisor: Supervisor,
        chat: ChatLog,
        treatment: Callable[[], Treatment] = Treatment,
        main: MainRequests | None = None,
    ) -> None:
        """`treatment` is asked for at each request, since a replay changes it on the way."""
        self.boundary, self.supervisor, self.chat = boundary, supervisor, chat
        self._treatment = treatment
        self.main = main or MainRequests("", Habits())
        self.acted: set[str] = set()
        self._side_effects: dict[str, set[str]] = defaultdict(set)
        self._side_requests: list[Request] = []
        """Kept as they were sent, for as long as a later request may turn out to be the main one."""
        self.main_request: Request | None = None
        """The first request of the main conversation, as it was sent."""

    @property
    def side_effects(self) -> dict[str, str]:
        """For a component or the model, this says what it did other than change every request as named."""
        found = {name: set(effects) for name, effects in self._side_effects.items()}
        if self.main.arms_model and self.main.has_several_models:
            found.setdefault("model", {_ONLY_MAIN_MODEL})
        told = {name: ", and ".join(sorted(effects)) for name, effects in found.items()}
        for name, effects in found.items():
            if name == "model" or _ONLY_MAIN_PROMPT in effects:
                told[name] += f" ({self.main.described()})"
        return told

    async def generate(self, request: Request) -> HttpResponse:
        """Return the response for the agent, or raise `NoReply`."""
        assert request.http
        if tape := self.boundary.tape:
            tape.note(tape.as_asked(request))
        treatment = self._treatment()
        if treatment.rescue:
            refuse_history_at_server(request, "rescue")
        has_main_prompt = bool(request.messages) and self.main.see(request)
        self._stop_if_mistaken(treatment)
        try:
            edited = self._edited(request, treatment.edits, has_main_prompt)
        except UserError as error:  # No retry of the agent's would mend it.
            self._stop(error)
        if has_main_prompt and self.main.has_just_begun:
            self.main_request = edited
        elif not has_main_prompt and not (self.main_request and self.main_request.tools):
            self._side_requests.append(edited)
        withheld = _offered(request) - _offered(edited) if treatment.edits.of("tools").values else set()
        model = self.main.model_for(str(request.http.body.get("model") or ""))
        if not self.main.arms_model or model == self.main.arms_model:
            return await self._answer(_for_model(edited, model), treatment, withheld)
        try:
            return await self._answer(edited, treatment, withheld)
        except NoReply as error:
            if error.response.status != 404 and not _NO_SUCH_MODEL.search(error.response.body):
                self._side_effects["model"].add(_SIDE_FAILED)
                raise
        self._side_effects["model"].add(_ALL_MODELS)
        return await self._answer(_for_model(edited, self.main.arms_model), treatment, withheld)

    def _stop_if_mistaken(self, treatment: Treatment) -> None:
        edits = treatment.edits.of("system")
        if self.main.swapped_wrongly or (self.main.mistook_a_prompt and edits.values):
            self._stop(self.main.restart())
        if self.main.has_just_begun:
            missed: set[str] = set()
            for earlier in self._side_requests:
                without_copies(earlier, edits, self.main.system, missed)
            if missed:
                self._stop(self.main.restart())

    def _stop(self, error: Exception) -> NoReturn:
        self.supervisor.interrupt(error)
        raise asyncio.CancelledError

    def _edited(self, request: Request, edits: Edits, has_main_prompt: bool) -> Request:
        if not request.messages:
            return request
        of_prompt, is_edited = edits.of("system"), bool(edits.values)
        if not has_main_prompt:
            edits = edits.without(*of_prompt.values)
        elif "system" in edits.values:
            edits = self._replacing(request, edits)
        if is_edited:
            request = edits.apply(request, self.acted)
            request = _written(without_copies(request, of_prompt, self.main.system, self.acted))
        if not has_main_prompt:
            passed_over: set[str] = set()
            of_prompt.apply(request, passed_over)
            for name in passed_over:
                self._side_effects[name].add(_ONLY_MAIN_PROMPT)
        if (rewriters := self.acted & _REWRITE_HISTORY) and _has_signed_thinking(request):
            for name in rewriters:
                self._side_effects[name].add(_THINKING_DROPPED)
            return _with_loose_thinking(request)
        return request

    def _replacing(self, request: Request, edits: Edits) -> Edits:
        """Return the edits for a request whose prompt is replaced. What the agent has added to it stays."""
        first, text = self.main.system, edits.values["system"]
        if first and request.system.startswith(first):
            text += request.system.removeprefix(first)
        messages = {index for (index, _), block in request.system_blocks.items() if block.strip() not in text}
        if messages - {index for index, _ in list(request.system_blocks)[:1]}:
            self._side_effects["system"].add(_LATER_MESSAGES)
        return Edits(edits.values | {"system": text})

    async def _answer(self, request: Request, treatment: Treatment, withheld: set[str]) -> HttpResponse:
        if withheld or (request.tools and (treatment.regenerate or treatment.rescue)):
            exchange = await self._judged(request, treatment, withheld)
        else:
            exchange = self._begin(request)
            await self._send(request, exchange)
        assert request.http
        return exchange.answer(request.http.body)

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
        rejection: NoReply | None = None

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
                    reply, rejection = await self._send(asked, exchange), None
                except NoReply as error:
                    if not isinstance(error.meaning, RejectedCall):
                        raise
                    reply, rejection = rejected_call(str(error.meaning)), error
                asked = attempts.send(reply)
        if rejection:
            raise rejection
        _rename_calls_to(withheld, exchanges[-1])
        return exchanges[-1]


def _written(request: Request) -> Request:
    """Write a request's edits into its body."""
    assert request.http
    return Request.read(replace(request.http, body=request.body()), request.seed)


def _for_model(request: Request, model: str) -> Request:
    assert request.http
    if not model:
        return request
    return changed(request, http=changed(request.http, body=request.http.body | {"model": model}))


def _offered(request: Request) -> set[str]:
    return {tool.name for tool in request.tools}.union(deferred_in(request))


def _has_signed_thinking(request: Request) -> bool:
    assert request.http
    return request.http.wire is MESSAGES and any(message.opaque for message in request.messages)


def _with_loose_thinking(request: Request) -> Request:
    """Have the server drop thinking whose history has changed, where it would refuse the request."""
    assert request.http
    body, headers = request.http.body, request.http.headers
    thinking = body.get("thinking") or {"type": "adaptive"}
    if thinking.get("type") == "disabled":
        return request
    body = body | {"thinking": thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}
    betas = dict.fromkeys(filter(None, [*headers.get("anthropic-beta", "").split(","), _BINDING_BETA]))
    headers = {**headers, "anthropic-beta": ",".join(betas)}
    return changed(request, http=changed(request.http, body=body, headers=headers))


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
