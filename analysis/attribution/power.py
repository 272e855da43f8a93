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
    """What a study of this size can show at best. It needs no store."""
    with load(open_database(), ["study_power"]) as connection:
        [row] = connection.execute(f"from study_power({n_tasks:d}, {n_contrasts:d})").fetchall()
    return Power(*row)


def tokens_by_length(texts: Sequence[str]) -> list[int]:
    """What stands in for a part's tokens until a model has counted them."""
    with load(open_database(), ["_tokens_by_length"]) as connection:
        return [
            tokens
            for (tokens,) in connection.execute(
                "select _tokens_by_length(unnest($1::varchar[]))", [texts]
            ).fetchall()
        ]
