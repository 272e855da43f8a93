"""Change a request in the ways that a server's refusal asks for.

An adjustment is a name and a value, such as `temperature=omit`. The arm records those that it was sent with.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ....schema.base import digest
from ....traces.wire.chat_completions import filled_reasoning, without_reasoning
from ....traces.wire.response import LIMITS, Json
from ...boundary.edits.fields import OMIT
from ...messages import Request
from .failures import Failure
from .strict_schema import strict_schema

Adjustments = Mapping[str, str]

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
    (r"(tool|function).{0,40}name", "tool_names", "plain"),
    (r"schema|response_format", "schema", "strict"),
]

FOR_ONE_REQUEST = ("token_limit", "thoughts")
"""They depend on the conversation. The others hold for a model from then on."""


def asked_for(failure: Failure, request: Request) -> Iterator[tuple[str, str]]:
    """Those that do not depend on the wire format. `request` has the earlier ones."""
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
        messages = [*map(without_reasoning if thoughts == OMIT else filled_reasoning, messages)]
    if messages and "notes" in adjustments:
        messages = _notes_joined(messages)
    if messages and tools and "tool_names" in adjustments:
        tools = [*map(_renamed, tools)]
        messages = [
            each | {"tool_calls": [*map(_renamed, each["tool_calls"])]} if "tool_calls" in each else each
            for each in messages
        ]
    if constraint and constraint[0] == "json_schema" and "schema" in adjustments:
        constraint = constraint[0], strict_schema(constraint[1])
    limit = int(adjustments.get("token_limit", request.max_tokens))
    return replace(request, messages=messages, tools=tools, constraint=constraint, max_tokens=limit)


def own_names(request: Request, adjustments: Adjustments) -> dict[Any, str]:
    """The tools' names, by those that the server was given."""
    names = [tool["function"]["name"] for tool in request.tools or ()]
    return {_plain(name): name for name in names} if "tool_names" in adjustments else {}


def _plain(name: str) -> str:
    """The hash keeps `a.b` apart from `a_b`."""
    if _LEGAL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[:57]}_{digest(name)[:6]}"


def _renamed(tool_or_call: Json) -> Json:
    function = tool_or_call["function"]
    return tool_or_call | {"function": function | {"name": _plain(function["name"])}}


def _notes_joined(messages: list[Json]) -> list[Json]:
    """What a user says after a tool's result becomes the end of that result."""
    joined = messages[:1]
    for before, each in pairwise(messages):
        if (before["role"], each["role"]) == ("tool", "user"):
            joined[-1] = before | {"content": f"{before['content']}\n\n{each['content']}"}
        else:
            joined.append(each)
    return joined
