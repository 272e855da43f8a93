"""Messages, tools and replies, whichever provider or file they came from. `traces/wire/` has the codecs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

from .base import to_json

MessageRole = Literal["system", "user", "assistant", "tool"]


@dataclass
class TextPart:
    text: str


@dataclass
class MediaPart(TextPart):
    """An image, a document or any other block that is not text. Its `text` names it, as in `[image]`."""

    url: str | None = None
    """A link or a data URL. None for what only its own provider can read, such as an uploaded file."""
    is_image: bool = False
    filename: str | None = None


@dataclass
class ReasoningPart:
    text: str


@dataclass
class CallPart:
    """A call as the model made it, which may be malformed."""

    name: str | None
    arguments: Any
    """JSON text or its value, as it came."""
    call_id: str | None = None


@dataclass
class ResultPart:
    text: str
    call_id: str | None = None
    name: str | None = None
    """A result without an id finds its call by the tool's name."""
    is_error: bool | None = None
    media: Sequence[MediaPart] = field(default=(), compare=False)
    """The blocks of the result that `text` only names."""


@dataclass
class OpaquePart:
    """What a provider wants back unread, such as the signature of a thought."""

    format: str
    """The wire format that it came in."""
    data: dict[str, Any]
    call_index: int | None = None
    """The call that it belongs to. None for the whole message."""


Part = TextPart | ReasoningPart | CallPart | ResultPart | OpaquePart

_PARTS = {
    "text": TextPart,
    "reasoning": ReasoningPart,
    "call": CallPart,
    "result": ResultPart,
    "opaque": OpaquePart,
}
_NAMES = {kind: name for name, kind in _PARTS.items()}


@dataclass
class Message:
    role: MessageRole
    parts: Sequence[Part] = ()
    path: tuple[str | int, ...] | None = field(default=None, compare=False, repr=False)
    """The place in a request's JSON that the message was read from, and where an edit is written back."""

    @classmethod
    def of(
        cls, role: MessageRole, text: str | None, others: Iterable[Part] = (), *, reasoning: str | None = None
    ) -> Self:
        parts: list[Part] = [ReasoningPart(reasoning)] if reasoning else []
        if text is not None:
            parts.append(TextPart(text))
        parts += others
        return cls(role, parts)

    @property
    def text(self) -> str | None:
        """What was said, by a tool too."""
        texts = [part.text for part in self.parts if isinstance(part, (TextPart, ResultPart))]
        return "\n".join(texts) if texts else None

    @property
    def reasoning(self) -> str | None:
        return "\n".join(part.text for part in self.parts if isinstance(part, ReasoningPart)) or None

    @property
    def calls(self) -> list[CallPart]:
        return [part for part in self.parts if isinstance(part, CallPart)]

    @property
    def results(self) -> list[ResultPart]:
        return [part for part in self.parts if isinstance(part, ResultPart)]

    @property
    def opaque(self) -> list[OpaquePart]:
        return [part for part in self.parts if isinstance(part, OpaquePart)]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    """A JSON schema."""
    _: KW_ONLY
    ids: tuple[str, ...] = ()
    """The parameters that take an id, which the model has to read somewhere before it can know it."""
    mutates: bool = True
    repeatable: bool = False
    """The same call twice is no mistake, as when each gives the next match."""
    final: bool = False
    """A final tool's one argument is the episode's answer. The loop does not run it."""
    has_schema: bool = True
    """A tool that the provider defines, or that takes no JSON, has no schema to check a call against."""

    @property
    def properties(self) -> Mapping[str, Any]:
        return self.parameters.get("properties", {})


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: str


class Bill(TypedDict):
    """What a server charges for one pass of one model, in more detail than a reply's tokens have."""

    format: str
    usage: dict[str, Any]
    """The usage as the server wrote it, in that wire format."""
    tokens: dict[str, Any]
    """The tokens of this pass, by the names that a reply has for them."""
    model: NotRequired[str | None]
    """The model, if it may be another than the backend's."""
    service_tier: NotRequired[str | None]
    speed: NotRequired[str | None]
    searches: NotRequired[dict[str, int]]
    """The uses of the server's own tools that `usage` leaves out, by genai-prices' names."""


USAGE = (
    "prompt_tokens",
    "completion_tokens",
    "reused_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost_usd",
    "served_by",
)
"""A `Reply` and the `Attempt` that records it share these fields."""


@dataclass(frozen=True)
class Reply:
    """What a model gave for one request."""

    text: str = ""
    _: KW_ONLY
    calls: Sequence[CallPart] = ()
    """The calls that a server has taken out of the text. One that it could not read has no name."""
    reasoning: str | None = None
    """The thinking that a server has taken out of the text."""
    opaque: Sequence[OpaquePart] = ()
    truncated: bool = False
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reused_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    seconds: float | None = None
    cost_usd: float | None = None
    bills: Sequence[Bill] = ()
    """A reply has several if the server also ran an advisor, or compacted the conversation."""
    served_by: str | None = None
    shared: bool = False
    adjustments: Mapping[str, str] | None = None
    """How the request was changed for the server to take it, such as `temperature=omit`."""
    http: HttpResponse | None = None
    """The server's own response, which an outside agent gets as it came unless the reply is changed."""

    @classmethod
    def of(cls, message: Message, **fields: Any) -> Self:
        said = {"calls": message.calls, "reasoning": message.reasoning, "opaque": message.opaque}
        return cls(message.text or "", **said, **fields)

    @property
    def message(self) -> Message:
        others = [*self.calls, *self.opaque]
        return Message.of("assistant", self.text or None, others, reasoning=self.reasoning)

    @property
    def usage(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in USAGE}


def dump_parts(parts: Sequence[Part]) -> str | None:
    """Write parts as `Attempt.parts` holds them. Text alone is None, since `Attempt.reply` has it."""
    if all(isinstance(part, TextPart) for part in parts):
        return None
    return to_json([{"type": _NAMES[type(part)], **vars(part)} for part in parts])


def load_parts(text: str) -> list[Any]:
    return [_PARTS[fields.pop("type")](**fields) for fields in json.loads(text)]
