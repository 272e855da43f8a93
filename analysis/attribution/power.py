"""What a study can show, before it is run."""

from collections.abc import Sequence
from typing import NamedTuple

from ...traces.store.sql import open_database
from ..connection import load


class Power(NamedTuple):
    """The columns of the macro `study_power`."""

    smallest_effect: float | None
    likely_effect: float | None
    smallest_margin: float | None


def study_power(n_tasks: int, n_contrasts: int = 1) -> Power:
    """Find what a study of this size can show at best, with no store."""
    with load(open_database(), ["study_power"]) as connection:
        [row] = connection.execute(f"from study_power({n_tasks:d}, {n_contrasts:d})").fetchall()
    return Power(*row)


def tokens_by_length(texts: Sequence[str]) -> list[int]:
    """Estimate the tokens of texts that no model has counted yet."""
    with load(open_database(), ["_tokens_by_length"]) as connection:
        rows = connection.execute("select _tokens_by_length(unnest($1::varchar[]))", [texts]).fetchall()
    return [tokens for (tokens,) in rows]
