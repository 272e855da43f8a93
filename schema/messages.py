"""A message of a conversation, whichever provider or file it came from. `traces/wire/` has the codecs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from .base import to_json

MessageRole = Literal["system", "user", "assistant", "tool"]


@dataclass
class TextPart:
    text: str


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
    """The tool's, by which a result without an id finds its call."""
    is_error: bool | None = None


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
        texts = [part.text for part in self.parts if isinstance(part, TextPart | ResultPart)]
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


def dump_parts(parts: Sequence[Part]) -> str | None:
    """As `Attempt.parts` holds them. None for text alone, which `Attempt.reply` already is."""
    if all(isinstance(part, TextPart) for part in parts):
        return None
    return to_json([{"type": _NAMES[type(part)], **vars(part)} for part in parts])


def load_parts(text: str) -> list[Any]:
    return [_PARTS[fields.pop("type")](**fields) for fields in json.loads(text)]
