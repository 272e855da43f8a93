"""Change a request in the ways that a server's refusal asks for.

An adjustment is a name and a value, such as `temperature=omit`. The arm records those that it was sent with.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ....schema.base import digest
from ....schema.messages import CallPart, Message, OpaquePart, ReasoningPart
from ....traces.errors import UserError
from ....traces.wire.chat_completions import with_stand_ins
from ....traces.wire.response import LIMITS
from ....traces.wire.rewriting import OMIT
from ...messages import Request
from ..translation.reading import BUDGETS
from .failures import Failure

Adjustments = Mapping[str, str]

SMALLEST_BUDGET = 1024
_SMALLEST_LIMIT = 256
_TOO_LARGE = re.compile(
    r"too (large|high|big)|less than|at most|range|maximum|exceed|greater than|must be <", re.I
)
_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_REASONING = "reasoning_content|reasoning_details|extra_content|thought_signature|thinking_blocks"

# Each is tried only if it changes the request.
_ASKED_FOR = [
    (r"set reasoning_effort to \W*none", "reasoning_effort", "none"),
    (rf"missing.{{0,40}}({_REASONING})|({_REASONING}).{{0,60}}(missing|passed back)", "thoughts", "filled"),
    (rf"{_REASONING}|signature|encrypted.content|\breasoning\W+is unsupported", "thoughts", OMIT),
    (r"role \W*user\W* after role \W*tool|roles must alternate", "notes", "joined"),
    (r"system.{0,60}(beginning|first|start)|role \W*system\W* after", "late_system", "user"),
    (r"adaptive|effort", "effort", "budget"),
    (r"(tool|function).{0,40}name", "tool_names", "plain"),
    (r"schema|response_format", "schema", "strict"),
]

FOR_ONE_REQUEST = ("token_limit", "thoughts")
"""The adjustments that depend on the conversation. The others hold for a model from then on."""


def asked_for(failure: Failure, request: Request) -> Iterator[tuple[str, str]]:
    """Yield the adjustments that a refusal asks for in any format. `request` has the earlier ones."""
    said, limit = failure.said, request.max_tokens
    if "max_tokens" in request.optional and limit // 2 >= _SMALLEST_LIMIT:
        is_named = any(name in said for name in LIMITS) and _TOO_LARGE.search(said)
        if failure.status == 413 or (str(limit) in said if failure.is_overflow else is_named):
            yield "token_limit", str(limit // 2)
    if failure.is_refusal and not failure.is_overflow:
        yield from ((name, value) for words, name, value in _ASKED_FOR if re.search(words, said, re.I))


def adjusted(request: Request, adjustments: Adjustments) -> Request:
    messages, tools, constraint = request.messages, request.tools, request.constraint
    if messages and (thoughts := adjustments.get("thoughts")):
        messages = [
            _without_reasoning(each) if thoughts == OMIT else with_stand_ins(each) for each in messages
        ]
    if "late_system" in adjustments:
        later = [Message("user", each.parts) if each.role == "system" else each for each in messages[1:]]
        messages = [*messages[:1], *later]
    if messages and "notes" in adjustments:
        messages = _notes_joined(messages)
    if messages and tools and "tool_names" in adjustments:
        tools = [replace(tool, name=_plain(tool.name)) for tool in tools]
        messages = [_with_plain_names(message) for message in messages]
    if constraint and constraint[0] == "json_schema" and "schema" in adjustments:
        constraint = constraint[0], strict_schema(constraint[1])
    limit = int(adjustments.get("token_limit", request.max_tokens))
    options = request.options
    if options and "effort" in adjustments:
        options = _with_budget(options, limit)
    return replace(
        request, messages=messages, tools=tools, constraint=constraint, max_tokens=limit, options=options
    )


def _with_budget(options: Mapping[str, Any], limit: int) -> Mapping[str, Any]:
    """Older Claude models take a budget for thinking, and no effort."""
    if "output_config.effort" not in options:
        return options
    budget = min(BUDGETS.get(options["output_config.effort"], limit), limit // 2)
    thinking = {"type": "enabled", "budget_tokens": max(SMALLEST_BUDGET, budget)}
    return {**options, "output_config.effort": None, "thinking": thinking}


def own_names(request: Request, adjustments: Adjustments) -> dict[Any, str]:
    """Map the names that the server was given to the tools' own."""
    return {_plain(tool.name): tool.name for tool in request.tools} if "tool_names" in adjustments else {}


def _plain(name: str) -> str:
    """The hash keeps `a.b` apart from `a_b`."""
    if _LEGAL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[:57]}_{digest(name)[:6]}"


def _with_plain_names(message: Message) -> Message:
    parts = [
        replace(part, name=_plain(part.name)) if isinstance(part, CallPart) and part.name else part
        for part in message.parts
    ]
    return Message(message.role, parts)


def _without_reasoning(message: Message) -> Message:
    return Message(message.role, [p for p in message.parts if not isinstance(p, ReasoningPart | OpaquePart)])


def _notes_joined(messages: Sequence[Message]) -> list[Message]:
    """What a user says after a tool's result becomes the end of that result."""
    joined = list(messages[:1])
    for before, each in pairwise(messages):
        if (before.role, each.role) == ("tool", "user"):
            joined[-1] = Message("tool", [replace(before.results[0], text=f"{before.text}\n\n{each.text}")])
        else:
            joined.append(each)
    return joined


_KEPT = {"type", "enum", "const", "title", "description", "pattern"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def strict_schema(schema: Any, place: str = "the reply") -> dict[str, Any]:
    schema = dict(schema) if isinstance(schema, dict) else {}
    if len(schema.get("allOf", ())) == 1:
        schema = schema.pop("allOf")[0] | schema
    definitions = {
        key: {name: strict_schema(each, name) for name, each in schema[key].items()}
        for key in ("$defs", "definitions")
        if key in schema
    }
    if "$ref" in schema:
        return {"$ref": schema["$ref"], **definitions}
    strict = {key: value for key, value in schema.items() if key in _KEPT} | definitions
    if schema.get("format") in _FORMATS:
        strict["format"] = schema["format"]
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
    if "properties" in schema and (schema["properties"] or not schema.get("additionalProperties")):
        properties = {name: strict_schema(each, name) for name, each in schema["properties"].items()}
        closed = {"properties": properties, "required": [*properties], "additionalProperties": False}
        return {"type": "object"} | strict | closed
    if options := schema.get("anyOf") or schema.get("oneOf"):
        strict.pop("type", None)
        shared = {"type": schema["type"]} if types else {}
        return strict | {"anyOf": [strict_schema(shared | each, place) for each in options]}
    if "array" in types:
        tuple_items = {"anyOf": schema["prefixItems"]} if "prefixItems" in schema else None
        return strict | {"items": strict_schema(tuple_items or schema.get("items"), place)}
    if "object" in types or not (types or strict.keys() & {"enum", "const"}):
        # To close it would forbid every value but {}, and the model would be blamed.
        raise UserError(
            f"This server decodes only by closed schemas, and {place!r} may hold any keys or values. "
            "Give it a type with named properties, or use --vary constrain=off."
        )
    return strict
