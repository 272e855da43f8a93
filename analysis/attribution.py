"""What each factor was worth. The figures are SQL: see queries/attribution.sql."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from ..traces.errors import UserError, unknown
from ..traces.store import StoreLike
from ..traces.store.sql import literal, open_database
from .connection import ask, load
from .factors import Baseline, Choice, Factor, choose, stored_factors

METRICS = ("solved", "score", "tokens", "prompt_tokens", "completion_tokens", "steps", "seconds", "dollars")
_METRIC_OF_COLUMN = {"n_steps": "steps", "duration_s": "seconds", "cost_usd": "dollars"}

# No number of tasks decides a confounded one.
JUDGED_CONTRASTS = "estimand = 'contrast' and verdict is not null"

_BEFORE_SPLIT = "env, model, estimand, factor, level, baseline"
_AFTER_SPLIT = """
    n_tasks, n_dropped, effect, ci_low, ci_high, wins, losses, p_value, p_holm, basis, verdict, n_needed, note
"""


@dataclass(frozen=True)
class Question:
    """The options of `traces attribute`, as they were given."""

    factors: Sequence[str] = ()
    baseline: Baseline = None
    by: Sequence[str] = ()
    metric: str = "solved"
    margin: float | None = None


@dataclass(frozen=True)
class Estimate:
    """A question that has been checked against a store, and the SQL that answers it."""

    choice: Choice
    metric: str
    margin: float | None
    splits: Mapping[str, str]
    """The SQL of each `--by` column."""

    @property
    def effects_sql(self) -> str:
        return self._call("_attribution", str(self.margin or "null"))

    def flips_sql(self, estimand: str) -> str:
        return self._call("_flipped_tasks", literal(estimand))

    def _call(self, macro: str, last_argument: str) -> str:
        arguments = f"{self.choice.as_arguments()}, '{self.metric}', {last_argument}"
        if not self.splits:
            return f"from {macro}('_unsplit', {arguments})"
        fields = ", ".join(f"{_quoted(name)} := {value}" for name, value in self.splits.items())
        return (
            f"with split as (select *, struct_pack({fields}) as split_by from trajectories)\n"
            f"from {macro}('split', {arguments})"
        )


def attribute(
    store: StoreLike,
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
    outlives any change to the store. In a notebook it shows itself as a chart and sentences.
    """

    def rows(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        found = estimate(connection, Question(_listed(factors), baseline, _listed(by), metric, margin))

        class Attribution(duckdb.DuckDBPyRelation):
            __slots__ = ()  # With a relation's own layout, the one that DuckDB makes can take this class.

            def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
                return {"text/plain": repr(self), "text/html": self._repr_html_()}

            def _repr_html_(self) -> str:
                from .pages.notebook import attribution_html

                return attribution_html(connection, found)

        relation = connection.sql("from _attributed")
        relation.__class__ = Attribution
        return relation

    return ask(store, rows, study=study, where=where)


def decided(
    store: StoreLike,
    factors: str | Sequence[str] = (),
    *,
    baseline: Baseline = None,
    margin: float | None = None,
    where: str | None = None,
) -> list[tuple[str, ...]]:
    """The question for `run(study, store, until=decided)`. Its options are those of `attribute`.

    It gives each contrast's env, model, factor, level and verdict, or nothing while any is undecided.
    """
    contrasts = attribute(store, factors, baseline=baseline, margin=margin, where=where).filter(
        JUDGED_CONTRASTS
    )
    verdicts = contrasts.select("env, model, factor, level, verdict").fetchall()
    return [] if any(verdict == "undecided" for *_, verdict in verdicts) else verdicts


def estimate(connection: duckdb.DuckDBPyConnection, question: Question) -> Estimate:
    """Make the view `_attributed`, with the public columns, on the table `_explained`, which has all.

    Both are temporary, so that each cursor of a database can put a question of its own.
    """
    metric, margin = metric_named(question.metric), question.margin
    if margin is not None and not 0 < margin < math.inf:
        raise UserError(f"The margin must be a number above 0, such as 0.05, not {margin}.")
    known = stored_factors(connection)
    choice = choose(known, question.factors, question.baseline, held=question.by)
    columns = connection.sql("from trajectories").columns
    # Rows are split by environment and model already.
    splits = {name: _column(name, columns, known) for name in question.by if name not in ("env", "model")}
    split_columns = "".join(f"split_by.{_quoted(name)}, " for name in splits)
    found = Estimate(choice, metric, margin and float(margin), splits)
    connection.execute(f"""
        create or replace temp table _explained as {found.effects_sql};
        create or replace temp view _attributed as
        select {_BEFORE_SPLIT}, {split_columns}{_AFTER_SPLIT} from _explained where estimand != 'gap';
    """)
    return found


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
    with load(open_database(), ["study_power"]) as connection:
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
