"""Turn messages into steps. The recorder and every importer of conversations use this."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ..schema import Attempt, Source, Step, Timing, ToolCall
from ..schema.messages import CallPart, Message, ResultPart

UNSCORED = ("crashed", "error", "aborted", "skipped")
"""The endings that are not the agent's doing, whatever score came with them."""

_SOURCES: dict[str, Source] = {"user": "user", "system": "harness"}


def parse_arguments(arguments: Any) -> Any:
    """Text that is not JSON stays text."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        return json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments


def written(message: Message) -> str:
    """All that the model wrote, as one text."""
    return _lines([message.reasoning, message.text, *map(_spelled, message.calls)]) or ""


@dataclass
class DraftStep:
    """A step whose calls may still be waiting for their results."""

    source: Source
    thought: str | None = None
    action: str | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)
    observed: list[str] = field(default_factory=list)
    attempts: list[dict[str, Any]] = field(default_factory=list)
    timing: dict[str, Any] = field(default_factory=dict)

    def resolve(self, call: dict[str, Any], result: str) -> None:
        call["result"] = result
        self.observed.append(result)

    def step(self, **fields: Any) -> Step:
        observation = "\n".join(self.observed) if self.observed else None
        return Step(
            source=self.source,
            thought=self.thought,
            action=self.action,
            observation=observation,
            shown=observation,
            tool_calls=[ToolCall(**call) for call in self.calls],
            attempts=[Attempt(**attempt) for attempt in self.attempts],
            timing=Timing(**self.timing),
            **fields,
        )


class Waiting:
    """The calls that have no result yet. Each is found in constant time under any of its `keys`."""

    def __init__(self, keys: Callable[[dict[str, Any]], Iterable[Hashable]]) -> None:
        self._keys, self._ranks = keys, count()
        self._stacks: dict[Hashable, list[tuple[int, DraftStep, dict[str, Any]]]] = defaultdict(list)
        self._dropped: dict[int, object] = {}  # It holds each call, so that no other takes its `id`.

    def add(self, turn: DraftStep) -> None:
        for call in reversed(turn.calls):
            entry = (next(self._ranks), turn, call)
            for key in self._keys(call):
                self._stacks[key].append(entry)

    def drop(self, call: dict[str, Any]) -> None:
        self._dropped[id(call)] = call

    def find(self, *keys: Hashable) -> tuple[DraftStep, dict[str, Any]] | None:
        """Ids get reused, so the latest turn wins, and within it the first call."""
        tops = []
        for stack in (self._stacks.get(key, []) for key in keys):
            while stack and ("result" in stack[-1][2] or id(stack[-1][2]) in self._dropped):
                stack.pop()
            tops += stack[-1:]
        return max(tops)[1:] if tops else None


class Transcript:
    """One conversation. What the user or the system says is the `observation` of a step of theirs."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.turns: list[DraftStep] = []
        self._waiting = Waiting(_keys)
        for message in messages:
            self.add(message)

    def add(self, message: Message, **attempt: Any) -> DraftStep:
        """Return the turn that the message made or answered. `attempt` holds fields of its `Attempt`."""
        role = message.role
        if role == "tool":
            return [*map(self._answer, message.results)][-1]
        if role == "assistant":
            turn = _model_turn(message, attempt)
            self._waiting.add(turn)
        elif role in _SOURCES:
            turn = DraftStep(_SOURCES[role], observed=[message.text or ""])
        else:
            raise ValueError(f"a message has the role {role!r}, not system, user, assistant or tool")
        self.turns.append(turn)
        return turn

    def retract(self) -> DraftStep:
        """Take back the last turn."""
        turn = self.turns.pop()
        for call in turn.calls:
            self._waiting.drop(call)
        return turn

    def steps(self, **fields: Any) -> list[Step]:
        return [turn.step(**fields) for turn in self.turns]

    def awaits(self, result: ResultPart) -> tuple[DraftStep, dict[str, Any]] | None:
        """The unanswered call that a result is for: by its id, or failing that by its name."""
        call_id, name = result.call_id, result.name
        name = None if name is None else str(name)
        if call_id:
            return self._waiting.find(("id", str(call_id)), ("no id", name))
        return self._waiting.find(("name", name))

    def _answer(self, result: ResultPart) -> DraftStep:
        if found := self.awaits(result):
            found[1].setdefault("is_error", result.is_error)
            found[0].resolve(found[1], result.text)
            return found[0]
        if not self.turns or self.turns[-1].source != "model":
            self.turns.append(DraftStep("harness"))
        self.turns[-1].observed.append(result.text)
        return self.turns[-1]


def first_input(steps: Iterable[Step]) -> str | None:
    return next((step.observation for step in steps if step.source == "user"), None)


def last_answer(steps: list[Step]) -> str | None:
    """What the model said last, unless that was a call."""
    last = next((step for step in reversed(steps) if step.source == "model"), None)
    return last.action if last and not last.tool_calls else None


def _keys(call: dict[str, Any]) -> list[Hashable]:
    """The name None stands for any."""
    name, call_id = str(call["name"]), call["call_id"]
    by_id = [("id", str(call_id))] if call_id else [("no id", name), ("no id", None)]
    return [("name", name), ("name", None), *by_id]


def _model_turn(message: Message, attempt: dict[str, Any]) -> DraftStep:
    calls, content = message.calls, message.text or None
    return DraftStep(
        "model",
        thought=_lines([message.reasoning, content if calls else None]),
        action=_lines(map(_spelled, calls)) if calls else content,
        calls=[
            {"name": call.name or "", "arguments": parse_arguments(call.arguments), "call_id": call.call_id}
            for call in calls
        ],
        attempts=[{"reply": written(message), **{name: v for name, v in attempt.items() if _is_known(v)}}],
    )


def _is_known(value: Any) -> bool:
    """One NaN among the costs would spoil every sum."""
    return not isinstance(value, float) or math.isfinite(value)


def _spelled(call: CallPart) -> str:
    raw = call.arguments or ""
    return f"{call.name or ''}({raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)})"


def _lines(texts: Iterable[str | None]) -> str | None:
    return "\n".join(filter(None, texts)) or None
