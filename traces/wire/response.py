"""What every codec makes of a response, whether it comes as one JSON object or as server-sent events."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol

from ...schema.messages import Bill, Message

Json = dict[str, Any]

LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

Ending = Literal["finished", "cut", "overflow", "rejected", "aborted", "hollow"]
"""`cut` is at the token limit, and `rejected` a call that the server could not take.

The last two are the server's fault. A `hollow` reply ends as if all were well, but no model read the request.
"""

HOLLOW = "no text and no tokens"


class Delta(NamedTuple):
    """What one event added to a reply."""

    text: str = ""
    reasoning: str = ""


class Response(Protocol):
    """As much of a response as has come."""

    finish_reason: str | None
    """In the provider's words. None until the reply has ended."""

    @property
    def answered(self) -> bool:
        """Some of a reply has come."""
        ...

    def receive(self, body: Json) -> Delta:
        """Take a whole response, or one event of a stream."""
        ...

    def ending(self, limit: int | None) -> Ending:
        """`limit` is the token limit that the request had."""
        ...

    @property
    def message(self) -> Message: ...

    @property
    def usage(self) -> Json:
        """By the names that a reply and an attempt share."""
        ...

    @property
    def bills(self) -> list[Bill]: ...


MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError)
"""A codec raises one of these at JSON that is not in its format. Whoever gets that JSON will report it."""


def limit_in(request: Json) -> int | None:
    return next(filter(None, map(request.get, LIMITS)), None)


def unless_cut(ending: Ending, has_calls: bool, tokens: int | None, limit: int | None) -> Ending:
    """Some servers close a call that the limit has cut, and report it as whole."""
    return "cut" if ending == "finished" and has_calls and limit is not None and tokens == limit else ending


def is_hollow(response: Response) -> bool:
    usage = response.usage
    if usage["prompt_tokens"] != 0 or usage["completion_tokens"]:
        return False
    return not response.message.parts and response.finish_reason not in ("refusal", "content_filter")


JSON, STREAM = "application/json", "text/event-stream"
DONE = "data: [DONE]"
"""The last line of a stream of chat completions."""


def event_in(line: str) -> Json | None:
    """What a line of a stream holds, if it is data."""
    return object_in(line[5:]) if line.startswith("data:") else None


def object_in(text: str | bytes) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):  # `[DONE]`, or the client's to report.
        return None
    return value if isinstance(value, dict) else None


def as_stream(events: Iterable[Json]) -> str:
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {json.dumps(event)}\n\n")
    return "".join(lines)


class Lines:
    """Cuts a stream into whole lines, each with its ending, wherever its blocks were cut."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def add(self, block: bytes, *, last: bool = False) -> list[str]:
        self._unread += block
        if not (last or b"\n" in block):
            return []
        end = len(self._unread) if last else self._unread.rindex(b"\n") + 1
        whole, self._unread = self._unread[:end], self._unread[end:]
        return [line.decode(errors="replace") for line in whole.splitlines(keepends=True)]
