"""Translate an outside agent's request for a model that does not speak its format, and the reply back.

The request becomes a typed one, such as the built-in loop sends. So a backend writes it, and adjusts it to
its server, as it does any other.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ....schema.base import digest, to_json
from ....schema.messages import CallPart, HttpResponse, Message, Reply
from ....traces.errors import UserError, log
from ....traces.wire import openai_responses
from ....traces.wire.chat_completions import turns_in
from ....traces.wire.formats import CHAT, MESSAGES, RESPONSES, ResponseWriter, Wire
from ....traces.wire.response import JSON, MISSHAPEN, Delta, Json
from ....traces.wire.rewriting import OMIT
from ...messages import ContextOverflow, HttpRequest, Request
from ..hosting import NoReply, refusal
from .reading import Reading, Untranslatable, read
from .writing import FIELDS, fields_for, messages_for, refuse_media, schema_for

# Messages need a limit. A server that finds this one too high gets half of it.
_UNASKED_LIMIT = 32000
_BYTES_PER_TOKEN = 4

COUNT_TOKENS = "/messages/count_tokens"


class Misshapen(Exception):
    """The agent's request is not in the format of its path, which is the agent's own fault."""


def overflow() -> NoReply:
    """Agents of either maker know these words, and may shorten their history."""
    said = "prompt is too long: the request exceeds the model's maximum context length."
    return NoReply(refusal(400, said, "context_length_exceeded"), ContextOverflow())


class Translator:
    """Translates requests for one model, and warns once of each thing that it leaves out or changes."""

    def __init__(self, label: str, wire: Wire | None, settings: Collection[str] = ()) -> None:
        """A model that is prompted through its chat template has no `wire`, and reads only `settings`."""
        self._label, self._wire = label, wire
        # Every backend stops at a stop string, and at the limit.
        self._settings = {"stop", "max_tokens", *(FIELDS[wire] if wire else settings)}
        self._named: set[tuple[str, str]] = set()

    def translate(self, http: HttpRequest) -> "Translation":
        """Translate a request and name what is lost, or raise `NoReply` if the model has to have that."""
        translation = self._translation(http)
        self.name(translation.reading.changes)
        return translation

    def check(self, http: HttpRequest) -> None:
        """Do what `translate` does, for a request that another model is about to get."""
        try:
            self.name(self._translation(http, is_foreign=True).reading.changes)
        except NoReply as refused:
            if not isinstance(refused.meaning, Misshapen):
                raise

    def has_news(self, http: HttpRequest) -> bool:
        """Tell whether `check` would name or refuse anything."""
        try:
            return not self._named.issuperset(
                self._translation(http, is_foreign=True).reading.changes.items()
            )
        except NoReply:
            return True

    def refuse_media(self, messages: Sequence[Message]) -> None:
        try:
            refuse_media(self._wire, messages)
        except Untranslatable as error:
            raise self._refusal(error) from None

    def estimate(self, body: bytes) -> HttpResponse:
        """Answer a request to count tokens, which only the Messages API has."""
        self.name({"count_tokens": "estimated"})
        return HttpResponse(
            200, {"content-type": JSON}, to_json({"input_tokens": len(body) // _BYTES_PER_TOKEN})
        )

    def _refusal(self, error: Untranslatable) -> NoReply:
        said = (
            f"The agent's request cannot be translated for {self._label}, because of {error}. "
            "Have the agent do without that, or choose a server that speaks the agent's format."
        )
        return NoReply(refusal(400, said), UserError(said))

    def _translation(self, http: HttpRequest, *, is_foreign: bool = False) -> "Translation":
        """A foreign request holds what another model and its server wrote, which this one never gets."""
        earlier = http.exchange.earlier if http.exchange else []
        try:
            reading = read(
                http.wire, _without_replies(http) if is_foreign and earlier else http.body, earlier
            )
            messages = messages_for(self._wire, reading, earlier)
            request = self._request(reading, messages, http.body.get("model"))
        except Untranslatable as error:
            raise self._refusal(error) from None
        except MISSHAPEN as error:
            said = f"The request is not one of {http.wire.format}: {error!r}"
            raise NoReply(refusal(400, said), Misshapen(said)) from None
        return Translation(http, reading, request, self._wire.format if self._wire else "chat template")

    def name(self, changes: Mapping[str, str]) -> None:
        news = {name: value for name, value in changes.items() if (name, value) not in self._named}
        if not news:
            return
        self._named.update(news.items())
        said = f"The agent's requests are translated for {self._label}."
        if omitted := [name for name, value in news.items() if value == OMIT]:
            said += f" These cannot be carried over, and are left out: {', '.join(omitted)}."
        if others := [f"{name}={value}" for name, value in news.items() if value != OMIT]:
            said += f" These are changed: {', '.join(others)}."
        log.warning(said)

    def _request(self, reading: Reading, messages: list[Message], model: str | None) -> Request:
        options, schema = dict(reading.options), None
        if self._wire and options.get("response_format", {}).get("type") == "json_schema":
            schema = schema_for(self._wire, options.pop("response_format")["json_schema"], reading.changes)
        reading.changes |= {name: OMIT for name in options if name not in self._settings}
        limit = options.get("max_tokens")
        if self._wire:
            # What the agent left to the server's default stays so.
            unset: Json = {"temperature": None, "seed": None}
            if not limit and self._wire is not MESSAGES:
                names = (
                    ("max_tokens", "max_completion_tokens") if self._wire is CHAT else ("max_output_tokens",)
                )
                unset |= dict.fromkeys(names)
            options = {"model": model} | unset | fields_for(self._wire, options)
        return Request(
            messages=messages,
            tools=list(reading.tools.values()),
            constraint=("json_schema", schema) if schema else None,
            stop=tuple(reading.options.get("stop", ())),
            max_tokens=int(limit or _UNASKED_LIMIT),
            optional=frozenset({"temperature", "max_tokens"}),
            options=options,
        )


def _without_replies(http: HttpRequest) -> Json:
    """Return a request without what a model has written in it."""
    wire, body = http.wire, http.body
    turns = [turn for turn in turns_in(body, wire.turns_field) if not openai_responses.is_by_model(turn)]
    return body | {wire.turns_field: turns, "previous_response_id": None}


@dataclass
class Translation:
    """One request on its way to a model, and the way back for its reply."""

    http: HttpRequest
    reading: Reading
    request: Request
    into: str
    _writer: ResponseWriter = field(init=False)
    _unsent: str = ""

    def __post_init__(self) -> None:
        self._writer = ResponseWriter(self.http.wire, self.http.body)

    def add_text(self, text: str) -> None:
        self._unsent += text

    async def relay(self, reasoning: str) -> None:
        """Hand the agent some reasoning and the text that has been added, if it has asked for a stream."""
        delta, self._unsent = Delta(self._unsent, reasoning), ""
        if self.http.relay and self.http.body.get("stream") and (lines := self._writer.add(delta)):
            await self.http.relay(lines)

    def reply(self, reply: Reply) -> Reply:
        """Return the reply as the agent gets it, with its response in the agent's format."""
        calls, opaque = self._with_ids(reply), list(reply.opaque)
        if self.http.wire is RESPONSES:
            said = openai_responses.read_reply([self.reading.item_of(call) for call in calls])
            calls, opaque = said.calls, [*opaque, *said.opaque]
        adjustments = {"format": self.into, **self.reading.changes, **(reply.adjustments or {})}
        reply = replace(reply, calls=calls, opaque=opaque, adjustments=adjustments)
        return replace(reply, http=self._writer.end(reply))

    def _with_ids(self, reply: Reply) -> list[CallPart]:
        """Some servers give calls no id, or the same in every turn. An agent needs each to have its own."""
        taken = {call.call_id for message in self.request.messages for call in message.calls}
        calls = []
        for call in reply.calls:
            call_id = call.call_id
            if not call_id or call_id in taken:
                call_id = digest(len(self.request.messages), len(taken), call.name, call.arguments)[:9]
            taken.add(call_id)
            calls.append(CallPart(call.name, call.arguments or "{}", call_id))
        return calls
