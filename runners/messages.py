"""What passes between the loop, dialects, backends and environments."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeVar

from ..schema import Attempt, EndReason, Verdict
from ..schema.base import to_json
from ..schema.messages import CallPart, Message, OpaquePart, dump_parts, load_parts

T = TypeVar("T")

_CALL_AS_SHOWN = re.compile(r"([^\s(]+)\(\s*(\{.*\})?\s*\)")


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
    """Its one argument is the episode's answer. The loop does not run it."""

    @property
    def properties(self) -> Mapping[str, Any]:
        return self.parameters.get("properties", {})


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    call_id: str | None = field(default=None, compare=False)


def shown(calls: Sequence[Call]) -> str:
    """As a step's `action` has them."""
    return "\n".join(f"{call.name}({to_json(call.arguments)})" for call in calls)


def calls_shown(text: str) -> list[Call]:
    """Undo `shown`. Any other text has no calls."""
    lines = [_CALL_AS_SHOWN.fullmatch(line.strip()) for line in text.strip().split("\n")]
    with suppress(ValueError, RecursionError):
        if all(lines):
            return [Call(line[1], json.loads(line[2] or "{}")) for line in lines if line]
    return []


@dataclass(frozen=True)
class Result:
    text: str
    _: KW_ONLY
    is_error: bool = False
    excused: bool = False
    """An error that is not the model's fault, and does not count toward `tool_errors`."""
    ends: EndReason | None = None
    """The environment ends the episode here."""
    answer: str | None = None
    """The episode's answer, where the environment and not the model gives it."""
    data: Any = None
    """For the environment's own `legal`."""
    withheld: bool = False
    """Set by the loop: the model never saw it."""
    seconds: float | None = None


@dataclass(frozen=True)
class Action:
    """A reply that was understood: calls, an answer, or a thought alone."""

    calls: Sequence[Call] = ()
    _: KW_ONLY
    answer: str | None = None
    thought: str | None = None
    text: str | None = None
    """The action as the history shows it."""
    opaque: Sequence[OpaquePart] = ()
    """What the provider wants back with its calls."""


@dataclass(frozen=True)
class Fault:
    """A reply that was rejected."""

    kind: Verdict
    detail: str
    thought: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Draft:
    """The first part of a reply, to be continued by one more generation."""

    text: str


@dataclass(frozen=True)
class Turn:
    action: Action | Fault
    results: Sequence[Result] = ()
    user: str | None = None
    """What a simulated user replied to the answer."""


ConstraintKind = Literal["choices", "gbnf", "lark", "json_schema"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """Either `prompt`, or `messages` with `tools`. What changes least comes first, to be stored once.

    Messages and tools are spelled as in chat completions, whose codec reads them back with nothing lost.
    """

    tools: list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None
    prompt: str | None = None
    constraint: tuple[ConstraintKind, Any] | None = None
    stop: tuple[str, ...] = ()
    thinking: bool | None = None
    """For a server that renders the chat template itself. None leaves the template's default."""
    max_tokens: int = 256
    temperature: float = 0.0
    seed: int = 0
    fields: Mapping[str, Any] | None = None
    """For a server, over those that its backend would send. None leaves one out."""
    optional: frozenset[str] = frozenset({"temperature"})
    """Of `temperature` and `max_tokens`, those that no one chose, which give way if a server refuses them."""

    def as_json(self, adjustments: Mapping[str, str] | None = None) -> dict[str, Any]:
        """With a reply's `adjustments`, it is the request as it was sent."""
        unsent = {"optional", *{"temperature", "seed"} & {*(self.fields or ()), *(adjustments or ())}}
        told = {**vars(self), "adjustments": adjustments}
        return {name: value for name, value in told.items() if value is not None and name not in unsent}


@dataclass(frozen=True)
class Reply:
    text: str = ""
    _: KW_ONLY
    calls: Sequence[Mapping[str, Any]] = ()
    """A server's native tool calls, each with `id`, `name` and `arguments` as they were sent."""
    reasoning: str | None = None
    """Thinking that a server has taken out of the text."""
    opaque: Sequence[OpaquePart] = ()
    """What the provider wants back unread."""
    truncated: bool = False
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reused_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    seconds: float | None = None
    cost_usd: float | None = None
    served_by: str | None = None
    shared: bool = False
    adjustments: Mapping[str, str] | None = None
    """How the request was changed for the server to take it, such as `temperature=omit`."""

    @property
    def rejection(self) -> str | None:
        """What a server gave in place of a call that it could not take."""
        return next((str(call.get("arguments")) for call in self.calls if call.get("name") is None), None)


def changed(original: T, **fields: Any) -> T:
    """`dataclasses.replace` for the types here. That is slow, and every step makes several copies."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    return copy


_TOKENS = (f"{kind}_tokens" for kind in ("prompt", "completion", "reused", "cache_write", "reasoning"))
_USAGE = (*_TOKENS, "cost_usd", "served_by")


def usage_of(reply: Reply | Attempt) -> dict[str, Any]:
    return {name: getattr(reply, name) for name in _USAGE}


def rejected_call(words: str) -> Reply:
    """It is a call with no name, so that it is recorded and replayed like any other."""
    return Reply(calls=[{"id": None, "name": None, "arguments": words}])


def reply_from(message: Message, **fields: Any) -> Reply:
    calls = [{"id": call.call_id, "name": call.name, "arguments": call.arguments} for call in message.calls]
    return Reply(
        message.text or "", calls=calls, reasoning=message.reasoning, opaque=message.opaque, **fields
    )


def attempt_of(reply: Reply, verdict: Verdict, request_edit: str | None = None) -> Attempt:
    """The record of a reply. Its text holds a server's reasoning and calls too, as a model writes them."""
    text, parts = reply.text, None
    if reply.calls or reply.reasoning or reply.opaque:
        calls = [CallPart(call.get("name"), call.get("arguments"), call.get("id")) for call in reply.calls]
        message = Message.of("assistant", text or None, [*calls, *reply.opaque], reasoning=reply.reasoning)
        thinking = f"<think>{reply.reasoning}</think>" if reply.reasoning else ""
        text = "".join([thinking, text, *(f"<tool_call>{to_json(call)}</tool_call>" for call in reply.calls)])
        parts = dump_parts(message.parts)
    usage = usage_of(reply)
    return Attempt(
        reply=text, parts=parts, verdict=verdict, shared=reply.shared, request_edit=request_edit, **usage
    )


def recorded_reply(attempt: Attempt, **fields: Any) -> Reply:
    """The reverse of `attempt_of`."""
    fields |= usage_of(attempt)
    if attempt.parts is None:
        return Reply(attempt.reply, **fields)
    return reply_from(Message("assistant", load_parts(attempt.parts)), **fields)


class ContextOverflow(Exception):
    """The request does not fit in the model's context."""
