"""What scorers share, ours and the user's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, SupportsFloat

from ...schema import Score, ToolCall
from ...traces.errors import UserError
from ..concurrency import awaited
from .base import Outcome

_One = bool | float | Score
_Several = _One | Sequence[Score] | Mapping[str, _One]
Judgement = _Several | Awaitable[_Several]
"""What a scorer of the user's returns."""


def scorer_name(scorer: object) -> str:
    return getattr(scorer, "__name__", type(scorer).__name__)


def as_scores(
    judgement: object, scorer: Callable[..., Any], version: str | None, *, may_pass: bool = False
) -> list[Score]:
    """With the outcome last. Of named scores, the first that the scorer gave is the outcome."""
    name, judgement = scorer_name(scorer), awaited(judgement)
    if judgement is None and may_pass:
        return []
    if isinstance(judgement, Mapping) and judgement:
        return [_as_score(each, str(key), version) for key, each in reversed([*judgement.items()])]
    if (
        isinstance(judgement, list | tuple)
        and judgement
        and all(isinstance(each, Score) for each in judgement)
    ):
        return list(judgement)
    return [_as_score(judgement, name, version)]


def _as_score(judgement: object, name: str, version: str | None) -> Score:
    """1 or more is solved."""
    if isinstance(judgement, Score):
        return judgement
    if not isinstance(judgement, SupportsFloat):
        raise UserError(
            f"The scorer {name} returned {judgement!r:.60}. Return a bool, a number or a Score, "
            "or a dict of those by name."
        )
    return Score(scorer=name, version=version, solved=float(judgement) >= 1, score=float(judgement))


def pass_or_fail(scorer: str, version: str, solved: bool, feedback: str, **other: Any) -> Score:
    """Unless `other` says not, the feedback on a failure gives away the gold answer."""
    fields = {"score": float(solved), "uses_gold": not solved} | other
    return Score(scorer=scorer, version=version, solved=solved, feedback=feedback, **fields)


def calls_in(outcome: Outcome) -> list[ToolCall]:
    return [call for step in outcome.steps for call in step.tool_calls]
