"""Score an episode's calls and answer by a case's acceptance modes, and say what went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....schema import Score, ToolCall
from ...messages import Tool
from ..base import Outcome, Problem
from ..scorers import calls_in, pass_or_fail
from .cases import PLAY_PREFIX, Acceptance, Case, Expected, group_parameters, spelled
from .ids import Ids
from .toolbox import TOO_LARGE

NAME = "acceptance"
VERSION = "1"


@dataclass(frozen=True)
class AcceptanceScorer:
    tools: Mapping[str, Tool]
    ids: Ids
    max_calls: int

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        case, calls = Case.model_validate(problem.data), calls_in(outcome)
        judged = [(way, list(self._faults(way, calls, outcome))) for way in case.ways(self.tools)]
        way, faults = next(((way, faults) for way, faults in judged if not faults), judged[0])
        invented = [f"{_show(call)} used an id that was never listed." for call in calls if call.invented_id]
        feedback = " ".join([*faults, *dict.fromkeys(invented)]) if faults else "Right."
        judgement = pass_or_fail(NAME, VERSION, not faults, feedback)
        if way.accept != "subset":
            return [judgement]
        extra = ", ".join(map(_show, self._extra_mutations(way, calls)))
        harm = f"Not asked for: {extra}." if extra else "Nothing else was changed."
        return [pass_or_fail("no_extra_mutation", VERSION, not extra, harm), judgement]

    def _faults(self, way: Acceptance, calls: Sequence[ToolCall], outcome: Outcome) -> Iterator[str]:
        if outcome.answer is None:
            yield f"There was no final answer ({outcome.end_reason})."
        if len(calls) > self.max_calls:
            yield f"It made {len(calls)} calls, and at most {self.max_calls} are allowed."
        match way.accept:
            case "exact" | "exact_args":
                yield from _in_step(way.calls(self.tools), calls, way.accept)
            case "subset":
                expected = way.calls(self.tools)
                mutations = [each for each in expected if self._mutates(each)]
                yield from _in_order(mutations or expected[-1:], calls)
            case "no_mutation":
                yield from (f"{_show(call)} changed something." for call in calls if self._changed(call))
            case "any_play" if not self._plays(calls):
                yield f"No {PLAY_PREFIX}* call named a group from a listing."
        if outcome.answer is not None:
            yield from _unsaid(way, outcome.answer)

    def _mutates(self, call: Expected | ToolCall) -> bool:
        return call.name in self.tools and self.tools[call.name].mutates

    def _changed(self, call: ToolCall) -> bool:
        """A result that was too large to show still came from a call that worked."""
        return self._mutates(call) and (
            not call.is_error or (call.result or "").endswith(TOO_LARGE.partition("{}")[2])
        )

    def _extra_mutations(self, way: Acceptance, calls: Sequence[ToolCall]) -> list[ToolCall]:
        extra = [call for call in calls if self._changed(call)]
        for wanted in way.calls(self.tools):
            if matching := [call for call in extra if _matches(wanted, call)]:
                extra.remove(matching[0])
        return extra

    def _plays(self, calls: Sequence[ToolCall]) -> bool:
        listed = []
        for call in calls:
            if call.name.startswith(PLAY_PREFIX) and (tool := self.tools.get(call.name)):
                for name in group_parameters(tool):
                    if _arguments(call).get(name) in self.ids.allowed(tool, name, listed):
                        return True
            elif call.result and not call.is_error:
                listed += self.ids.in_result(call.name, call.result)
        return False


def _in_step(expected: Sequence[Expected], calls: Sequence[ToolCall], mode: str) -> Iterator[str]:
    for number, (wanted, call) in enumerate(zip(expected, calls, strict=False), 1):
        same_keys = _arguments(call).keys() == {*wanted.args, *wanted.arg_ranges}
        if not _matches(wanted, call, any_case=mode == "exact_args") or (mode == "exact" and not same_keys):
            yield f"Call {number} was {_show(call)}, and should be {wanted}."
            return
    yield from (f"{wanted} was never called." for wanted in expected[len(calls) :])
    yield from (f"{_show(call)} was not needed." for call in calls[len(expected) :])


def _in_order(expected: Sequence[Expected], calls: Sequence[ToolCall]) -> Iterator[str]:
    start = 0
    for wanted in expected:
        places = [place for place, call in enumerate(calls) if _matches(wanted, call)]
        if later := [place for place in places if place >= start]:
            start = later[0] + 1
        elif places:
            yield f"{wanted} was not called after the call that comes before it."
        elif near := [call for call in calls if call.name == wanted.name]:
            yield f"It called {_show(near[-1])}, and never {wanted}."
        else:
            yield f"{wanted} was never called."


def _unsaid(way: Acceptance, answer: str) -> Iterator[str]:
    def said(phrase: str) -> bool:
        return _plain(phrase) in _plain(answer)

    yield from (f"The answer lacks {phrase!r}." for phrase in way.answer_contains_all if not said(phrase))
    if way.answer_contains_any and not any(said(phrase) for phrase in way.answer_contains_any):
        yield f"The answer has none of {', '.join(map(repr, way.answer_contains_any))}."


def _plain(text: str) -> str:
    return text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _matches(wanted: Expected, call: ToolCall, *, any_case: bool = False) -> bool:
    given = _arguments(call)
    fixed = {name: value for name, value in wanted.args.items() if name not in wanted.arg_ranges}
    return (
        call.name == wanted.name
        and all(name in given and _equal(value, given[name], any_case) for name, value in fixed.items())
        and all(
            type(given.get(name)) in (int, float) and low <= given[name] <= high
            for name, (low, high) in wanted.arg_ranges.items()
        )
    )


def _equal(one: Any, other: Any, any_case: bool) -> bool:
    """Compare as JSON values: 20 equals 20.0, and true does not equal 1."""
    match one, other:
        case str(), str() if any_case:
            return one.casefold() == other.casefold()
        case list(), list():
            return len(one) == len(other) and all(
                _equal(*pair, any_case) for pair in zip(one, other, strict=True)
            )
        case dict(), dict():
            return one.keys() == other.keys() and all(_equal(one[key], other[key], any_case) for key in one)
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _arguments(call: ToolCall) -> Mapping[str, Any]:
    return call.arguments if isinstance(call.arguments, dict) else {}


def _show(call: ToolCall) -> str:
    return spelled(call.name, call.arguments)
