"""What the user's scorer returns, as a `Score`."""

from collections.abc import Callable
from typing import Any, SupportsFloat

from ..schema import Score
from ..traces.errors import UserError


def scorer_name(scorer: Callable[..., Any]) -> str:
    return getattr(scorer, "__name__", type(scorer).__name__)


def as_score(verdict: object, scorer: Callable[..., Any], version: str | None) -> Score:
    """A bool or a number is named after its scorer, and 1 or more is solved."""
    if isinstance(verdict, Score):
        return verdict
    name = scorer_name(scorer)
    if not isinstance(verdict, SupportsFloat):
        raise UserError(f"The scorer {name} returned {verdict!r:.60}. Return a bool, a number or a Score.")
    return Score(scorer=name, version=version, solved=float(verdict) >= 1, score=float(verdict))
