"""Make a `Scorer` of a user's function, in each of the three forms that the manual shows."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, SupportsFloat

from ...schema import Score, ToolCall, Trajectory
from ...schema.base import digest
from ...traces.errors import UserError
from ..concurrency import awaited
from .base import Outcome, Problem, Scorer

_One = bool | float | Score
_Several = _One | Sequence[Score] | Mapping[str, _One]
Judgement = _Several | Awaitable[_Several]
"""What a user's scorer returns."""

TaskFunction = Callable[[Problem, Outcome], Judgement]
CaseFunction = Callable[[dict[str, Any], list[ToolCall], str], Judgement]
TrajectoryFunction = Callable[[Trajectory], Judgement | None]


def task_scorer(function: TaskFunction, version: str) -> Scorer:
    """Adapt `function(task, outcome)`, which `qa` takes."""
    return _adapted(function, version, function)


def case_scorer(function: CaseFunction) -> Scorer:
    """Adapt `function(case, calls, answer)`, which `Tools` takes."""
    try:
        version = digest(inspect.getsource(function))[:8]
    except (OSError, TypeError):
        version = None

    def call(problem: Problem, outcome: Outcome) -> Judgement:
        return function(problem.data, calls_in(outcome), outcome.answer or "")

    return _adapted(function, version, call)


def trajectory_scorer(function: TrajectoryFunction, version: str) -> Scorer:
    """Adapt `function(trajectory)`, which `rescore` takes. Only this form may return None to pass."""

    def call(problem: Problem, outcome: Outcome) -> Judgement | None:
        assert outcome.trajectory
        return function(outcome.trajectory)

    return _adapted(function, version, call, may_pass=True)


def _adapted(
    function: object,
    version: str | None,
    call: Callable[[Problem, Outcome], Judgement | None],
    *,
    may_pass: bool = False,
) -> Scorer:
    name = getattr(function, "__name__", type(function).__name__)

    def score(problem: Problem, outcome: Outcome) -> list[Score]:
        judgement = awaited(call(problem, outcome))
        if judgement is None and may_pass:
            return []
        return _as_scores(judgement, name, version)

    return Scorer(score, name, version, code=[function])


def _as_scores(judgement: object, name: str, version: str | None) -> list[Score]:
    if isinstance(judgement, Mapping) and judgement:
        # A user gives the outcome first, and a record holds it last.
        return [_as_score(each, str(key), version) for key, each in reversed(list(judgement.items()))]
    is_list = isinstance(judgement, list | tuple)
    if is_list and judgement and all(isinstance(each, Score) for each in judgement):
        return list(judgement)
    return [_as_score(judgement, name, version)]


def _as_score(judgement: object, name: str, version: str | None) -> Score:
    if isinstance(judgement, Score):
        return judgement
    if not isinstance(judgement, SupportsFloat):
        raise UserError(
            f"The scorer {name} returned {judgement!r:.60}. Return a bool, a number or a Score, "
            "or a dict of those by name."
        )
    return Score(scorer=name, version=version, solved=float(judgement) >= 1, score=float(judgement))


def pass_or_fail(scorer: str, version: str | None, solved: bool, feedback: str, **other: Any) -> Score:
    """Make a score whose feedback on a failure is taken to give away the gold answer, unless told not."""
    fields = {"score": float(solved), "uses_gold": not solved} | other
    return Score(scorer=scorer, version=version, solved=solved, feedback=feedback, **fields)


def calls_in(outcome: Outcome) -> list[ToolCall]:
    return [call for step in outcome.steps for call in step.tool_calls]
