"""Work out an episode's steps from the requests and responses that passed by. It needs no store."""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...schema import ModuleId, Step
from ...schema.messages import Message, ResultPart, dump_parts
from ...schema.request_log import RequestLog
from ..transcript import Transcript, written
from ..wire.formats import RESPONSES, Wire
from ..wire.response import MISSHAPEN, Json
from .exchange import Exchange

# So many conversations may be under way at once. To look further back would take quadratic time.
_OPEN_SEGMENTS = 64
# What changes least comes first, to be stored once.
_ORDER = {"tools": -1, "messages": 1, "input": 1}


class ChatLog:
    """Call `begin` for each request, from any thread or task, and `steps` when the episode is over."""

    def __init__(self, module_id: str = "agent") -> None:
        self.module_id = ModuleId(module_id)
        self.model: str | None = None
        """The model that the first request named."""
        self._exchanges: list[Exchange] = []
        self._requests = RequestLog()
        self._lock = threading.Lock()

    def begin(self, wire: Wire, request: Json) -> Exchange:
        ordered = {name: request[name] for name in sorted(request, key=lambda name: _ORDER.get(name, 0))}
        with self._lock:
            self.model = self.model or request.get("model")
            self._exchanges.append(exchange := Exchange(wire, self._requests.edit(ordered), self._exchanges))
        return exchange

    @property
    def adjustments(self) -> dict[str, str]:
        """How the requests were changed for their server to take them."""
        replies = [each.reply for each in list(self._exchanges) if each.reply]
        return {name: value for each in replies for name, value in (each.adjustments or {}).items()}

    @property
    def abort(self) -> str | None:
        """How the server aborted a reply that was not asked for again, if it did."""
        requests, reasons = RequestLog(), {}
        if any(each.abort for each in self._exchanges):
            for each in list(self._exchanges):
                reasons[requests.apply(each.edit)] = each.abort
        return next(filter(None, reasons.values()), None)

    def steps(self) -> list[Step]:
        """Each conversation is a segment: a request that continues none starts another."""
        segments: list[_Segment] = []
        requests = RequestLog()
        at_server: dict[str, list[Message]] = {}
        placed: dict[Exchange, tuple[list[Message], _Segment]] = {}
        replaced = {each.replaces for each in list(self._exchanges)}
        for exchange in list(self._exchanges):
            text = requests.apply(exchange.edit)
            request = json.loads(text)
            if exchange.replaces:
                sent, segment = placed[exchange.replaces]
                if exchange.replaces.answered:
                    segment.reject()
            else:
                sent = _conversation(request, exchange.wire, at_server)
                segment = _place(sent, segments, exchange)
            if exchange in replaced:
                placed[exchange] = sent, segment
            if exchange.answered:
                reply = exchange.message
                segment.take(text, request, exchange, reply)
                if exchange.response_id and exchange.wire is RESPONSES:
                    history = sent[1:] if request.get("instructions") else sent
                    at_server[exchange.response_id] = [*history, reply]
        segments.sort(key=lambda segment: segment.number)
        return [step for each in segments for step in each.steps(self.module_id)]


@dataclass
class _Segment:
    number: int
    transcript: Transcript = field(default_factory=Transcript)
    requests: RequestLog = field(default_factory=RequestLog)
    sent: list[Message] = field(default_factory=list)
    reply: Message | None = None
    """The answer to `sent`. None if that request failed."""
    replied_at: float = 0
    rejected: list[dict[str, Any]] = field(default_factory=list)
    spent: dict[str, Any] = field(default_factory=dict)

    def take(self, text: str, request: dict[str, Any], exchange: Exchange, reply: Message) -> None:
        edit = self.requests.edit_of_json(text)
        told = exchange.attempt(request) | {"parts": dump_parts(reply.parts), "request_edit": edit}
        turn = self.transcript.add(reply, **told)
        turn.attempts[:0] = self.rejected
        model_s = self.spent.get("model_s", 0) + exchange.ended - exchange.began
        turn.timing = {"started_at": exchange.started_at, **self.spent, "model_s": model_s}
        self.reply, self.replied_at, self.rejected, self.spent = reply, exchange.ended, [], {}

    def reject(self) -> None:
        """The last reply becomes an earlier attempt of the next step."""
        turn = self.transcript.retract()
        self.rejected, self.spent = turn.attempts, turn.timing

    def steps(self, module_id: ModuleId) -> Iterator[Step]:
        """Edits can refer to results only now, when no step will change again."""
        if self.rejected:  # The request that should have replaced them failed.
            turn = self.transcript.add(Message("assistant"))
            turn.attempts, turn.timing, self.rejected = self.rejected, self.spent, []
        drafts, final = RequestLog(), RequestLog()
        for turn in self.transcript.turns:
            for attempt in turn.attempts:
                if edit := attempt.get("request_edit"):
                    attempt["request_edit"] = final.edit_of_json(drafts.apply(edit))
            yield (step := turn.step(segment=self.number, module_id=module_id))
            final.advance(step)


def _conversation(request: Json, wire: Wire, at_server: dict[str, list[Message]]) -> list[Message]:
    """A request may leave its history to the server, and name only the response that it follows."""
    with suppress(*MISSHAPEN):
        sent = wire.read_request(request)
        start = 1 if request.get("instructions") else 0
        return [*sent[:start], *at_server.get(request.get("previous_response_id", ""), ()), *sent[start:]]
    return []


def _place(messages: list[Message], segments: list[_Segment], exchange: Exchange) -> _Segment:
    """Find the conversation that a request continues, add what is new in it, and put it last."""
    segment, news = next(_continued(messages, segments[-_OPEN_SEGMENTS:]), (None, messages))
    if segment is None:
        segments.append(segment := _Segment(len(segments)))
    for message in news:
        if message.role == "assistant":  # An exemplar or a prefill: no model wrote it here.
            message = Message.of("system", written(message))
        elif message.role not in ("system", "tool"):
            message = Message("user", message.parts)  # Some servers take roles of their own.
        turn = segment.transcript.add(message)
        if turn.source == "model":
            turn.timing["tool_s"] = max(0, exchange.began - segment.replied_at)
    if segments[-1] is not segment:
        index = next(n for n in reversed(range(len(segments))) if segments[n] is segment)
        segments.append(segments.pop(index))
    segment.sent, segment.reply = messages, None
    return segment


def _continued(messages: list[Message], segments: list[_Segment]) -> Iterator[tuple[_Segment, list[Message]]]:
    """Yield (segment, new messages), the surest first."""
    spoken = [index for index, message in enumerate(messages) if message.role == "assistant"]
    for segment in reversed(segments):
        # The reply comes back as history, whatever the loop has dropped or rewritten before it.
        if (
            spoken
            and segment.reply
            and messages != segment.sent
            and _same(messages[spoken[-1]], segment.reply)
        ):
            yield segment, messages[spoken[-1] + 1 :]
    for segment in reversed(segments):
        sent, reply = segment.sent, segment.reply
        if messages[: len(sent)] == sent:
            rest = messages[len(sent) :]
            if reply and rest and rest[0].role == "assistant":
                yield segment, rest[1:]
            elif reply and segment.transcript.turns[-1].attempts[-1]["verdict"] != "accepted":
                segment.reject()
                yield segment, []
            elif rest or not reply:
                yield segment, rest
        elif reply and len(messages) == len(sent) and messages[:-1] == sent[:-1]:
            # A text loop keeps its whole history in one message, which grows.
            before, after = (each[-1].text or "" for each in (sent, messages))
            said, added = (reply.text or "").strip(), after.removeprefix(before)
            if said and after.startswith(before) and said in added:
                yield segment, [Message("tool", [ResultPart(added.partition(said)[2].strip())])]


def _same(echo: Message, reply: Message) -> bool:
    def mark(message: Message) -> object:
        calls = [(call.call_id, call.name) for call in message.calls]
        return calls or (message.text or "").strip()

    return mark(echo) == mark(reply)
