"""Keep every request of a segment, in space that grows linearly with its length.

A request mostly repeats the one before it and adds the latest results. So an edit holds the length of the
common prefix, a colon, and the rest of the request's JSON with references in place of those results.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from .step import Step

# JSON escapes control characters, so this one cannot occur in a request.
_REFERENCE = re.compile("\x01(\\d+);")
_SHORTEST_REFERENCED = 40


class RequestLog:
    """Follows one segment. Writer and reader both call `advance` after each of its steps."""

    def __init__(self) -> None:
        self._latest = ""
        self._results: list[str] = []

    def advance(self, step: Step) -> None:
        texts = [step.shown, *(call.result for call in step.tool_calls)]
        self._results = [json.dumps(text or "")[1:-1] for text in texts]

    def edit(self, request: dict[str, Any]) -> str:
        """Describe the next request. Put what changes least first."""
        text = json.dumps(request)
        kept = common_prefix(self._latest, text)
        self._latest, added = text, text[kept:]
        for index, result in enumerate(self._results):
            if len(result) >= _SHORTEST_REFERENCED:
                added = added.replace(result, f"\x01{index};")
        return f"{kept}:{added}"

    def apply(self, edit: str) -> str:
        """Rebuild the JSON of the next request."""
        kept, _, added = edit.partition(":")
        added = _REFERENCE.sub(lambda match: self._results[int(match[1])], added)
        self._latest = self._latest[: int(kept)] + added
        return self._latest


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """Its length. Halving compares slices, which is many times faster than a Python loop over items."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
