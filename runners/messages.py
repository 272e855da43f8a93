"""What passes between agents, the boundary, models and environments."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, Self, TypeVar

from ..schema import Attempt, EndReason, Verdict
from ..schema.base import to_json
from ..schema.messages import (
    USAGE,
    CallPart,
    Message,
    OpaquePart,
    Reply,
    TextPart,
    Tool,
    dump_parts,
    load_parts,
)
from ..traces.capture.exchange import Exchange
from ..traces.wire.chat_completions import write_message, write_tool
from ..traces.wire.formats import Wire
from ..traces.wire.response import MISSHAPEN, Json
from ..traces.wire.rewriting import with_fields, with_messages
from ..traces.wire.tools import read_tools, with_tools

T = TypeVar("T")

BETWEEN_BLOCKS = "\n\n"

# Blocks that begin so stand beside a prompt, and are no part of it. Anthropic reads the first as a header,
# and drops all that is in its block. In the others Codex tells of its skills, sandbox, tools and agents.
_BESIDE_THE_PROMPT = (
    "x-anthropic-billing-header:",
    "<skills_instructions>",
    "<permissions instructions>",
    "<tools>\nDeferred tool namespaces:",
    "<multi_agent_",
)
_CALL_AS_SHOWN = re.compile(r"([^\s(]+)\(\s*(\{.*\})?\s*\)")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    call_id: str | None = field(default=None, compare=False)


def shown(calls: Sequence[Call]) -> str:
    """Write calls as a step's `action` has them."""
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


@dataclass(frozen=True)
class HttpRequest:
    """A request as an outside agent wrote it."""

    wire: Wire
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    relay: Callable[[str], Awaitable[None]] | None = None
    """Hands the agent a stream as it comes, all but its end. With none, the whole reply is held back."""
    exchange: Exchange | None = None
    """A server's response goes into this as it comes, so that one which breaks off is still on record."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What any agent asks of a model: `messages` with `tools`, or a `prompt` to continue."""

    messages: Sequence[Message] = ()
    tools: Sequence[Tool] = ()
    prompt: str | None = None
    constraint: tuple[ConstraintKind, Any] | None = None
    stop: tuple[str, ...] = ()
    thinking: bool | None = None
    """A server that renders the chat template itself is told this. None leaves the template's default."""
    max_tokens: int = 256
    temperature: float = 0.0
    seed: int = 0
    fields: Mapping[str, Any] | None = None
    """Fields to set in the body that a server is sent, over all else. None leaves a field out."""
    optional: frozenset[str] = frozenset({"temperature"})
    """Of `temperature` and `max_tokens`, those that no one chose, which give way if a server refuses them."""
    options: Mapping[str, Any] | None = None
    """The settings of a translated request. They are set as `fields` are, but most give way if refused."""
    http: HttpRequest | None = None
    """An outside agent's own request. Its body is what a server is sent, and holds its sampling settings."""

    @classmethod
    def read(cls, http: HttpRequest, seed: int) -> Self:
        """A body that is not in its format has no messages. Its server will say what is wrong with it."""
        with suppress(*MISSHAPEN):
            messages, tools = http.wire.read_request(http.body), read_tools(http.body)
            return cls(messages=messages, tools=tools, seed=seed, http=http)
        return cls(seed=seed, http=http)

    def body(self) -> Json:
        """Return an outside agent's body, with the changes to the messages, tools and fields written in."""
        assert self.http
        wire = self.http.wire
        body = with_messages(self.http.body, self.messages, wire)
        return with_fields(with_tools(body, self.tools, wire.write_tool), self.fields or {})

    @property
    def system(self) -> str:
        """The system prompt is all that the system says before anyone else speaks."""
        return BETWEEN_BLOCKS.join(text for text in self.system_blocks.values() if text)

    @property
    def system_blocks(self) -> dict[tuple[int, int], str]:
        """The texts of the system prompt, by the numbers of their message and part."""
        opening = takewhile(lambda message: message.role == "system", self.messages)
        return {
            (index, number): part.text
            for index, message in enumerate(opening)
            for number, part in enumerate(message.parts)
            if isinstance(part, TextPart) and not part.text.startswith(_BESIDE_THE_PROMPT)
        }

    def as_json(self, adjustments: Mapping[str, str] | None = None) -> Json:
        """Write the request as it is stored. With a reply's `adjustments`, that is as it was sent.

        What changes least comes first, to be stored once.
        """
        if self.http:
            return {"format": self.http.wire.format, "body": self.http.body}
        overridden = {*(self.fields or ()), *(adjustments or ())}
        stored = {
            "tools": [write_tool(tool) for tool in self.tools] or None,
            "messages": [write_message(message) for message in self.messages] or None,
            "prompt": self.prompt,
            "constraint": self.constraint,
            "stop": self.stop,
            "thinking": self.thinking,
            "max_tokens": self.max_tokens,
            "temperature": None if "temperature" in overridden else self.temperature,
            "seed": None if "seed" in overridden else self.seed,
            "fields": self.fields,
            "adjustments": adjustments,
        }
        return {name: value for name, value in stored.items() if value is not None}

    @cached_property
    def json_text(self) -> str:
        """The record, the budget and the log of steps all read this text, so it is written once."""
        return json.dumps(self.as_json())


def changed(original: T, **fields: Any) -> T:
    """Do what `dataclasses.replace` does. That is slow, and every step makes several copies."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    vars(copy).pop("json_text", None)  # What a request has cached does not hold for the copy.
    return copy


def derived_seed(name: str) -> int:
    """Make a seed of 31 bits, which every server takes."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:4]) >> 1


def rejected_call(words: str) -> Reply:
    """A call that a server could not take has no name, and is recorded and replayed like any other."""
    return Reply(calls=[CallPart(None, words)])


def attempt_of(reply: Reply, verdict: Verdict, request_edit: str | None = None) -> Attempt:
    """Make the record of a reply. Its text holds a server's reasoning and calls, as a model writes them."""
    text, parts = reply.text, None
    if reply.calls or reply.reasoning or reply.opaque:
        thinking = f"<think>{reply.reasoning}</think>" if reply.reasoning else ""
        calls = [{"id": call.call_id, "name": call.name, "arguments": call.arguments} for call in reply.calls]
        text = thinking + text + "".join(f"<tool_call>{to_json(call)}</tool_call>" for call in calls)
        parts = dump_parts(reply.message.parts)
    return Attempt(
        reply=text,
        parts=parts,
        verdict=verdict,
        shared=reply.shared,
        request_edit=request_edit,
        **reply.usage,
    )


def recorded_reply(attempt: Attempt, **fields: Any) -> Reply:
    """Undo `attempt_of`."""
    fields |= {name: getattr(attempt, name) for name in USAGE}
    if attempt.parts is None:
        return Reply(attempt.reply, **fields)
    return Reply.of(Message("assistant", load_parts(attempt.parts)), **fields)


class ContextOverflow(Exception):
    """The request does not fit in the model's context."""
