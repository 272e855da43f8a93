"""Make a program that meets a case as a careful agent would: it lists before it uses an id."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from ...messages import Action, Call, Result, Tool
from .cases import PLAY_PREFIX, Case, Expected, group_parameters
from .ids import Ids, Seen, takes_list

_MAX_REHEARSALS = 200
_PLACEHOLDERS = {"boolean": False, "integer": 1, "number": 1, "array": [], "object": {}}


@dataclass(frozen=True)
class Gold:
    tools: Mapping[str, Tool]
    ids: Ids
    rehearse: Callable[[Call], Result | None]

    def program(self, case: Case) -> list[Action]:
        way = case.ways(self.tools)[0]
        expected = way.calls(self.tools)
        if way.accept == "any_play" and not expected:
            plays = [tool for name, tool in self.tools.items() if name.startswith(PLAY_PREFIX)]
            expected = [Expected(name=min(plays, key=lambda tool: len(tool.ids) or math.inf).name)]
        calls: list[Call] = []
        seen = self.ids.in_request(case.utterance)
        for wanted in expected:
            # The exact modes allow no call of our own.
            if not way.accept.startswith("exact"):
                for call in self._listings(wanted, seen):
                    calls.append(call)
                    seen += self._read(call)
            calls.append(self._completed(wanted, seen))
            seen += self._read(calls[-1])
        answer = " ".join([*way.answer_contains_all, *way.answer_contains_any[:1]]) or "Done."
        return [*(Action([call]) for call in calls), Action(answer=answer)]

    def _listings(self, wanted: Expected, seen: list[Seen]) -> list[Call]:
        """Find the fewest reads after which the call's ids have all been seen."""
        paths: deque[tuple[list[Call], list[Seen]]] = deque([([], seen)])
        rehearsals = 0
        while paths:
            path, known = paths.popleft()
            if self._knows(wanted, known):
                return path
            for call in islice(self._reads(known), _MAX_REHEARSALS - rehearsals):
                rehearsals += 1
                if new := [each for each in self._read(call) if each not in known]:
                    paths.append(([*path, call], known + new))
        return []

    def _knows(self, wanted: Expected, seen: Sequence[Seen]) -> bool:
        tool = self.tools[wanted.name]
        for name in tool.ids:
            allowed, given = self.ids.allowed(tool, name, seen), wanted.args.get(name, [])
            if any(value not in allowed for value in (given if isinstance(given, list) else [given])):
                return False
            if name in _required(tool) and not allowed:
                return False
        return True

    def _reads(self, seen: Sequence[Seen]) -> Iterator[Call]:
        for tool in self.tools.values():
            names = _required(tool)
            if not tool.mutates and set(names) <= set(tool.ids):
                for values in product(*(self._choices(tool, name, seen) for name in names)):
                    yield Call(tool.name, dict(zip(names, values, strict=True)))

    def _choices(self, tool: Tool, name: str, seen: Sequence[Seen]) -> list[Any]:
        allowed = self.ids.allowed(tool, name, seen) if name in tool.ids else []
        return [[each] for each in allowed] if allowed and takes_list(tool.properties[name]) else allowed

    def _read(self, call: Call) -> list[Seen]:
        result = self.rehearse(call)
        return self.ids.in_result(call.name, result.text) if result and not result.is_error else []

    def _completed(self, wanted: Expected, seen: Sequence[Seen]) -> Call:
        tool = self.tools[wanted.name]
        arguments = wanted.args | {name: _middle(*ends) for name, ends in wanted.arg_ranges.items()}
        for name in _required(tool):
            if name not in arguments:
                choices = self._choices(tool, name, seen)
                arguments[name] = choices[0] if choices else _any_value(tool.properties.get(name))
        in_order = {name: arguments[name] for name in tool.properties if name in arguments}
        return Call(tool.name, in_order | arguments)


def _required(tool: Tool) -> Sequence[str]:
    """Even where a play may leave its group out, `any_play` wants one."""
    groups = group_parameters(tool) if tool.name.startswith(PLAY_PREFIX) else ()
    return list(dict.fromkeys([*tool.parameters.get("required", ()), *groups]))


def _middle(low: float, high: float) -> float:
    whole = (low + high) // 2
    return int(whole) if low <= whole else (low + high) / 2


def _any_value(schema: Any) -> Any:
    match schema:
        case {"const": value} | {"enum": [value, *_]} | {"default": value} | {"minimum": value}:
            return value
        case {"anyOf": [first, *_]}:
            return _any_value(first)
        case {"type": str(name) | [name, *_]} if name in _PLACEHOLDERS:
            return _PLACEHOLDERS[name]
    return "anything"
