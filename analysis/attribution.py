"""What each factor was worth. The figures are SQL: see queries/attribution.sql."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import duckdb

from ..traces import Store
from ..traces.errors import UserError, unknown
from ..traces.sql import literal, open_database
from .connection import ask, load
from .factors import Baseline, Choice, Factor, choose, stored_factors

METRICS = ("solved", "score", "tokens", "prompt_tokens", "completion_tokens", "steps", "seconds", "dollars")
_METRIC_OF_COLUMN = {"n_steps": "steps", "duration_s": "seconds", "cost_usd": "dollars"}

_BEFORE_SPLIT = "env, model, estimand, factor, level, baseline"
_AFTER_SPLIT = """
    n_tasks, n_dropped, effect, ci_low, ci_high, wins, losses, p_value, p_holm, basis, verdict, n_needed, note
"""


def attribute(
    store: Store,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    by: str | Sequence[str] = (),
    metric: str = "solved",
    margin: float | None = None,
    study: str | None = None,
    where: str | None = None,
) -> duckdb.DuckDBPyRelation:
    """The rows of `traces attribute`, which has the same options. With no `factors`, it takes what varies.

    `baseline` is a value, or a mapping from factors to values. The rows are held in memory, so the relation
    outlives any change to the store.
    """

    def rows(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        estimate(connection, _listed(factors), baseline, _listed(by), metric, margin)
        return connection.sql("from _attributed")

    return ask(store, rows, study=study, where=where)


def estimate(
    connection: duckdb.DuckDBPyConnection,
    factors: Sequence[str],
    baseline: Baseline,
    by: Sequence[str],
    metric: str,
    margin: float | None,
) -> Choice:
    """Make the view `_attributed`, with the public columns, on the table `_explained`, which has all."""
    metric = metric_named(metric)
    if margin is not None and not 0 < margin < math.inf:
        raise UserError(f"The margin must be a number above 0, such as 0.05, not {margin}.")
    known = stored_factors(connection)
    choice = choose(known, factors, baseline, held=by)
    columns = connection.sql("from trajectories").columns
    # Rows are split by environment and model already.
    splits = {name: _column(name, columns, known) for name in by if name not in ("env", "model")}
    fields = ", ".join(f"{_quoted(name)} := {value}" for name, value in splits.items())
    split_columns = "".join(f"split_by.{_quoted(name)}, " for name in splits)
    split_by = f"struct_pack({fields})" if splits else 0
    arguments = f"{choice.as_arguments()}, '{metric}', {float(margin) if margin else 'null'}"
    connection.execute(f"""
        create view _split as select *, {split_by} as split_by from trajectories;
        create table _explained as from _attribution('_split', {arguments});
        create view _attributed as
        select {_BEFORE_SPLIT}, {split_columns}{_AFTER_SPLIT} from _explained where estimand != 'gap';
    """)
    return choice


def metric_named(name: str) -> str:
    if (metric := _METRIC_OF_COLUMN.get(name, name)) not in METRICS:
        raise unknown("metric", name, METRICS)
    return metric


class Power(NamedTuple):
    """The columns of the macro `study_power`."""

    smallest_effect: float | None
    likely_effect: float | None
    smallest_margin: float | None


def study_power(n_tasks: int, n_contrasts: int = 1) -> Power:
    """What a study of this size can show at best. It needs no store."""
    with load(open_database(), ["statistics", "power"]) as connection:
        [row] = connection.execute(f"from study_power({n_tasks:d}, {n_contrasts:d})").fetchall()
    return Power(*row)


def _column(name: str, columns: Collection[str], factors: Mapping[str, Factor]) -> str:
    if name in columns:
        return _quoted(name)
    settings = {key: factor.kind for key, factor in factors.items() if factor.kind != "label"}
    if name not in settings:
        raise unknown("column", name, [*settings, *columns])
    return f"{settings[name]}s[{literal(factors[name].key)}]"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _listed(one_or_many: str | Sequence[str]) -> Sequence[str]:
    return [one_or_many] if isinstance(one_or_many, str) else one_or_many
