"""What scorers share, ours and the user's."""

from collections.abc import Callable
from typing import Any, SupportsFloat

from ...schema import Score, ToolCall
from ...traces.errors import UserError
from .base import Outcome


def scorer_name(scorer: Callable[..., Any]) -> str:
    return getattr(scorer, "__name__", type(scorer).__name__)


def as_score(judgement: object, scorer: Callable[..., Any], version: str | None) -> Score:
    """A bool or a number is named after its scorer, and 1 or more is solved."""
    if isinstance(judgement, Score):
        return judgement
    name = scorer_name(scorer)
    if not isinstance(judgement, SupportsFloat):
        raise UserError(f"The scorer {name} returned {judgement!r:.60}. Return a bool, a number or a Score.")
    return Score(scorer=name, version=version, solved=float(judgement) >= 1, score=float(judgement))


def pass_or_fail(scorer: str, version: str, solved: bool, feedback: str, **other: Any) -> Score:
    """Unless `other` says not, the feedback on a failure gives away the gold answer."""
    fields = {"score": float(solved), "uses_gold": not solved} | other
    return Score(scorer=scorer, version=version, solved=solved, feedback=feedback, **fields)


def calls_in(outcome: Outcome) -> list[ToolCall]:
    return [call for step in outcome.steps for call in step.tool_calls]
