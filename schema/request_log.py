"""Keep every request of a segment, in space that grows linearly with its length.

A request mostly repeats the one before it and adds the latest results. So an edit holds the length of the
common prefix, a colon, and the rest of the request's JSON. In that rest, references stand for those results,
and for stretches of the request before, which an agent keeps when it trims or rewrites its history.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from .step import Step

# JSON escapes control characters, so these cannot occur in a request.
_REFERENCE = re.compile("\x01(\\d+);|\x02(\\d+),(\\d+);")
_SHORTEST_REFERENCED = 40
_BLOCK = 64
_encode = json.JSONEncoder(check_circular=False).encode


class RequestLog:
    """The requests of one segment. Writer and reader both call `advance` after each of its steps."""

    def __init__(self) -> None:
        self._latest = ""
        self._results: list[str] = []

    def advance(self, step: Step) -> None:
        self._results = [step.shown or "", *(call.result or "" for call in step.tool_calls)]

    def edit(self, request: dict[str, Any]) -> str:
        """Describe the next request. Put what changes least first."""
        return self.edit_of_json(_encode(request))

    def edit_of_json(self, text: str) -> str:
        kept = common_prefix(self._latest, text)
        pieces = _pieces(self._latest, text, kept, self._results)
        self._latest = text
        return f"{kept}:" + "".join(self._with_results(new) + reference for new, reference in pieces)

    def apply(self, edit: str) -> str:
        """Rebuild the JSON of the next request."""
        kept, _, added = edit.partition(":")
        self._latest = self._latest[: int(kept)] + _REFERENCE.sub(self._referred, added)
        return self._latest

    def _with_results(self, added: str) -> str:
        for index, result in enumerate(self._results):
            if _SHORTEST_REFERENCED <= len(result) <= len(added):
                added = added.replace(_escaped(result), f"\x01{index};")
        return added

    def _referred(self, match: re.Match[str]) -> str:
        result, start, end = match.groups()
        if result:
            return _escaped(self._results[int(result)])
        return self._latest[int(start) : int(end)]


def _pieces(old: str, new: str, start: int, results: Sequence[str]) -> list[tuple[str, str]]:
    """Cut `new` from `start` on into pairs of a new text and a reference to what follows it in `old`.

    As in rsync, each place is looked up among the blocks of the old text, and a match is skipped. So are
    the latest results, which have references of their own.
    """
    if len(old) - start < 4 * _BLOCK:
        return [(new[start:], "")]
    places = range(len(old) - _BLOCK, start - 1, -_BLOCK)
    blocks = {old[place : place + _BLOCK]: place for place in places}
    skips = {new.rfind(each): len(each) for each in map(_escaped, results) if each}
    pieces = []
    at = start
    while at + _BLOCK <= len(new):
        if (source := blocks.get(new[at : at + _BLOCK])) is None:
            at += skips.get(at, 1)
            continue
        reach = min(at - start, source, _BLOCK)
        before = common_prefix(old[source - reach : source][::-1], new[at - reach : at][::-1])
        after = _common_run(old, source, new, at)
        pieces.append((new[start : at - before], f"\x02{source - before},{source + after};"))
        start = at = at + after
    return [*pieces, (new[start:], "")]


def _common_run(old: str, source: int, new: str, at: int) -> int:
    """Measure how far two texts agree. The stride doubles, so a short run does not cost their length."""
    length, stride = 0, 4 * _BLOCK
    while True:
        same = common_prefix(
            old[source + length : source + length + stride], new[at + length : at + length + stride]
        )
        length += same
        if same < stride:
            return length
        stride *= 2


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """Return the length of the common prefix. Comparing slices is much faster than a loop over items."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
