"""What `regenerate` and `rescue` do about a bad reply. Like the loop that uses it, this does no I/O."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from ...schema.messages import Message, Reply, Tool
from ..messages import Fault, Request
from ..prompts import notes
from ..syntax.calls import Syntax
from ..syntax.parsing import Found, Malformed, loose_calls

Need = TypeVar("Need")
Accepted = TypeVar("Accepted")

RETRIES = 2

TRUNCATED = Fault("truncated", "It was cut at the token limit; be brief.")


def regenerate(
    attempt: Callable[[Request], Generator[Need, Reply, Accepted | Fault]], request: Request, acted: set[str]
) -> Generator[Need, Reply, Accepted | Fault]:
    """Make attempts until one is accepted or the retries run out. Each retry is told what was wrong."""
    outcome = yield from attempt(request)
    for _ in range(RETRIES):
        if not isinstance(outcome, Fault):
            break
        acted.add("regenerate")
        outcome = yield from attempt(with_note(request, notes["retry"].format(detail=outcome.detail)))
    return outcome


def with_note(request: Request, note: str) -> Request:
    return replace(request, messages=[*request.messages, Message.of("user", note)])


def rejection_in(reply: Reply) -> Fault | None:
    """Find what a server gave in place of a call that it could not take."""
    for call in reply.calls:
        if call.name is None and not reply.truncated:
            words = str(call.arguments)[:300]
            return Fault("malformed", f"The server could not take the call: {words}", reply.reasoning)
    return None


def rescue(text: str, syntax: Syntax, tools: Sequence[Tool]) -> Found | None:
    """Find calls in a text, well formed or nearly so. JSON that names no tool may well be the answer."""
    found = None
    with suppress(Malformed):
        found = syntax.read(text, tools)
    if not (found and found.calls):
        found = loose_calls(text)
    names = {tool.name for tool in tools}
    return found if found and found.calls and all(call.name in names for call in found.calls) else None
