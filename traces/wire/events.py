"""A response's body: one JSON object, or a stream of server-sent events."""

import json
from collections.abc import Iterable

from .response import Json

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
    return "".join(
        f"event: {each.get('type')}\n" * ("type" in each) + f"data: {json.dumps(each)}\n\n" for each in events
    )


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
