"""An episode's steps as a page shows them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...schema import Step, ToolCall
from ...schema.display import rejections, step_fields

# ECMA-48's control sequences, commands to the operating system, and other escapes. DuckDB reads this too.
TERMINAL_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
_CURSOR_MOVE = re.compile(r"(\r|\n|\x1b\[[01]?G|\x1b\[\d{0,4}[AF])")

_LONGEST_INLINE = 160


class Field(NamedTuple):
    kind: str
    """The kind is a field of the step, `argument` for a part of its action, or `flag` for a warning."""
    label: str
    text: str
    other: str | None = None
    """Another episode has this text in the field's place."""


class SubAgent(NamedTuple):
    name: str
    called_at: int
    first_step: int
    n_steps: int
    depth: int


def as_printed(text: str) -> str:
    """Return what a program's output leaves on a terminal: no codes, and each line as it was last drawn."""
    if "\x1b" not in text and "\r" not in text:
        return text
    lines, row = [""], 0
    for part in _CURSOR_MOVE.split(text):
        if part == "\n":
            row += 1
            if row == len(lines):
                lines.append("")
        elif not _CURSOR_MOVE.fullmatch(part):
            lines[row] = re.sub(TERMINAL_CODE, "", part) or lines[row]
        elif part[-1] in "AF":
            row = max(row - int(part[2:-1] or 1), 0)
    return "\n".join(lines)


def fields_of(step: Step, other: Step | None = None) -> list[Field]:
    """List a step's fields, each call above its result. With `other`, each knows its counterpart there."""
    own, theirs = _keyed(step, other), _keyed(other, step) if other else {}
    return [field._replace(other=theirs[key].text) if key in theirs else field for key, field in own.items()]


def sub_agents(steps: Sequence[Step]) -> dict[int, SubAgent]:
    """Find each segment's sub-agent. It was called at the last step that its parent took before it began."""
    found: dict[int, SubAgent] = {}
    latest: dict[int | None, int] = {}
    sizes = Counter(step.segment for step in steps)
    for number, step in enumerate(steps):
        if step.segment not in latest and (caller := latest.get(step.parent_segment)) is not None:
            parent = found.get(steps[caller].segment)
            depth = parent.depth + 1 if parent else 1
            found[step.segment] = SubAgent(step.module_id or "", caller, number, sizes[step.segment], depth)
        latest[step.segment] = number
    return found


def handed_back(steps: Sequence[Step]) -> dict[int, tuple[str, int]]:
    """Find where an agent is told what its sub-agent said, as Inspect does after a handoff.

    The first such step of each handoff is mapped to the sub-agent's name and the last.
    """
    found: dict[int, tuple[str, int]] = {}
    speaker, first = None, None
    for number, step in enumerate(steps):
        if step.source == "model":
            speaker, first = step.module_id if step.segment else None, None
        elif speaker and (step.observation or "").startswith(f"[{speaker}]"):
            first = first or number
            found[first] = speaker, number
    return found


def _keyed(step: Step, other: Step | None) -> dict[tuple[str, str, int], Field]:
    seen, keyed = Counter[tuple[str, str]](), {}
    for field in _fields(step, other):
        seen[field.kind, field.label] += 1
        keyed[field.kind, field.label, seen[field.kind, field.label]] = field
    return keyed


def _fields(step: Step, other: Step | None) -> Iterator[Field]:
    texts, calls = step_fields(step), step.tool_calls
    yield from (Field("rejected", "rejected", text) for text in rejections(step))
    yield from _known("thought", texts["thought"])
    # An action such as `search[x]` is the model's own spelling of its call, and reads well as it is.
    if calls and (not step.action or step.action.startswith(f"{calls[0].name}(")):
        rest = step.observation
        for call in calls:
            yield from call_fields(call)
            if call.result is not None and (rest is None or call.result in rest):
                yield Field("observation", "result", call.result)
                rest = rest and rest.replace(call.result, "", 1)
            yield from _flags(call)
        yield from _known("observation", rest if rest and rest.strip() else None)
    else:
        yield from _known("action" if calls or step.observation else "reply", texts["action"])
        is_result = calls or step.action or step.source not in ("user", "harness")
        yield from _known("observation" if is_result else "message", texts["observation"])
        yield from (flag for call in calls for flag in _flags(call))
    sees_more = other and step.shown and step_fields(other)["shown"] and other.observation == step.observation
    yield from _known("shown", texts["shown"] or ("(the whole observation)" if sees_more else None))


def _known(kind: str, text: str | None) -> list[Field]:
    return [] if text is None else [Field(kind, kind, text)]


def call_fields(call: ToolCall) -> Iterator[Field]:
    """Show a call on one line, unless JSON would hide the line breaks and quotes of an argument."""
    arguments, spelled = call.arguments, json.dumps(call.arguments, ensure_ascii=False)
    if len(spelled) <= _LONGEST_INLINE and "\\" not in spelled:
        yield Field("action", "action", f"{call.name}({spelled})")
        return
    yield Field("action", "action", call.name)
    root = "" if isinstance(arguments, dict) else "input"
    for name, value in _leaves(root, arguments):
        yield Field("argument", name, value)


def _leaves(name: str, value: object) -> Iterator[tuple[str, str]]:
    """A list or an object stays whole, unless it holds a text that JSON would escape."""
    spelled = json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict | list) and (not name or "\\" in spelled):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from _leaves(f"{name}.{key}" if name else str(key), item)
    else:
        yield name, value if isinstance(value, str) else spelled


def _flags(call: ToolCall) -> Iterator[Field]:
    if call.is_error:
        yield Field("flag", "flag", f"{call.name} gave an error.")
    if call.invented_id:
        yield Field("flag", "flag", f"{call.name} used an id that no result had held.")
