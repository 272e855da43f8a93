"""Line up the steps of two episodes by what they did."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from ...schema import Step
from ...schema.base import to_json

Places = tuple[int | None, int | None]


def _deed(step: Step) -> Hashable:
    calls = to_json([[call.name, call.arguments] for call in step.tool_calls]) if step.tool_calls else None
    return step.source, calls or step.action or step.observation


def _tools(step: Step) -> Hashable:
    return step.source, *(call.name for call in step.tool_calls)


def aligned(first: Sequence[Step], second: Sequence[Step], left: range, right: range) -> Iterator[Places]:
    """Steps that did the same go together, then those that used the same tools, and the rest in order."""

    def match(left: range, right: range, keys: Sequence[Callable[[Step], Hashable]]) -> Iterator[Places]:
        if not (keys and left and right):
            yield from zip_longest(left, right)
            return
        ours, theirs = [keys[0](first[n]) for n in left], [keys[0](second[n]) for n in right]
        # Where an agent repeats itself, the longest match may be a shifted one, so like starts go first.
        head = next((n for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), len(ours))
        yield from zip(left[:head], right[:head], strict=True)
        left, right = left[head:], right[head:]
        for tag, a, b, c, d in SequenceMatcher(
            None, ours[head:], theirs[head:], autojunk=len(ours) > 1000
        ).get_opcodes():
            yield from match(left[a:b], right[c:d], () if tag == "equal" else keys[1:])

    return match(left, right, (_deed, _tools))
