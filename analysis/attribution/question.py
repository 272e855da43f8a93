"""Check a question against a store, and put it as SQL."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import literal
from ..arms import short_names
from ..connection import Row, fetch
from .behaviours import CHANGES, FORMS, behaviour_named, checked, default_metric, is_behaviour
from .factors import (
    METADATA,
    Baseline,
    Choice,
    choose,
    cluster_sql,
    column_sql,
    hide_steering_episodes,
    keep_to_latest_commits,
    name_by_settings,
    quoted,
    stored_factors,
)

METRICS = ("solved", "score", "tokens", "prompt_tokens", "completion_tokens", "steps", "seconds", "dollars")
_METRIC_OF_COLUMN = {"n_steps": "steps", "duration_s": "seconds", "cost_usd": "dollars"}


@dataclass(frozen=True)
class Question:
    """The options of `traces attribute`, as they were given."""

    factors: Sequence[str] = ()
    baseline: Baseline = None
    by: Sequence[str] = ()
    metric: str | None = None
    """Without one it is `solved` or, on recorded steps, `changes`."""
    margin: float | None = None
    cluster: str | None = None
    is_gate: bool = False


@dataclass(frozen=True)
class Estimate:
    """A question that has been checked against a store, and the SQL that answers it."""

    question: Question
    choice: Choice
    metric: str
    splits: Mapping[str, str]
    """Each `--by` column is here as SQL."""
    cluster: str | None
    """The `--cluster` column is here as SQL."""
    screened: Sequence[str] = ()
    """A design has varied these factors of the question. `choice` has the others."""

    @property
    def effects_sql(self) -> str:
        return self.on_episodes("_attribution", self.choice.as_arguments(), *self._options)

    @property
    def screen_sql(self) -> str:
        return self.on_episodes("_screen", "'_latest_designs'", *self._options)

    @property
    def _options(self) -> list[str]:
        question = self.question
        arguments = [literal(self.metric), str(question.margin or "null")]
        if question.by:
            arguments.append(f"sliced_by := {literal(question.by)}")
        # A behaviour is neither good nor bad, so its gate reads the plain verdicts.
        if question.is_gate and not is_behaviour(self.metric):
            arguments.append("is_gate := true")
        return arguments

    def effects(self, connection: duckdb.DuckDBPyConnection, query: str) -> list[Row]:
        """Read effects, with what it takes to name them: their `--by` values in words, and short levels."""
        rows = fetch(connection, f"select *, split_by::varchar as split_key from ({query})")
        factors = {factor.name: factor for factor in self.choice.factors}
        names = {key: short_names({str(row["split_by"][key]) for row in rows}) for key in self.splits}
        for row in rows:
            row["split"] = (
                ", ".join(f"{key}={own[str(row['split_by'][key])]}" for key, own in names.items()) or None
            )
            if factor := factors.get(row["factor"]):
                row |= {"names": factor.short_names, "earlier_texts": factor.earlier_texts}
        return rows

    def flips_sql(self, estimand: str) -> str:
        arguments = self.choice.as_arguments(), literal(self.metric), literal(estimand)
        return self.on_episodes("_flipped_tasks", *arguments)

    def on_episodes(self, macro: str, *arguments: str) -> str:
        """Call a macro on the episodes, with their slices and clusters."""
        if not (self.splits or self.cluster):
            return f"from {macro}('_unsplit', {', '.join(arguments)})"
        fields = ", ".join(f"{quoted(name)} := {value}" for name, value in self.splits.items())
        split_by = f"struct_pack({fields})" if fields else "0"
        cluster_by = f"map {{{literal(self.question.cluster)}: {self.cluster}}}" if self.cluster else "null"
        episodes = f"select *, {split_by} as split_by, {cluster_by} as cluster_by"
        return f"with split as ({episodes} from trajectories)\nfrom {macro}('split', {', '.join(arguments)})"


def estimate(connection: duckdb.DuckDBPyConnection, question: Question) -> Estimate:
    """Make the view `_attributed`, with the public columns, on the table `_explained`, which has all.

    Both are temporary, so that each cursor of a database can put a question of its own.
    """
    metric = checked(connection, metric_named(question.metric or default_metric(connection)))
    margin = question.margin
    if margin is not None and not 0 < margin < math.inf:
        raise UserError(f"The margin must be a number above 0, such as 0.05, not {margin}.")
    if margin is not None and margin >= 1 and metric not in ("solved", "score"):
        share = (
            "a behaviour is a share of the episodes" if is_behaviour(metric) else "a cost is a share of it"
        )
        raise UserError(f"The margin of {share}, such as 0.05 for 5%, not {margin:g}.")
    keep_to_latest_commits(connection, question.factors)
    hide_steering_episodes(connection)
    # Several steps read the views of these names, which would scan the episodes for each.
    connection.execute("create temp table if not exists _open_groups as from _open_groups")
    connection.execute("create temp table if not exists _settings as from _settings")
    known = stored_factors(connection)
    if "arm" in question.factors and "arm" in known:
        name_by_settings(connection, known["arm"])
    designed = _designed_factors(connection)
    screened = [name for name in question.factors or designed if name in designed]
    plain = [
        name for name in question.factors if name not in designed or (name in known and known[name].varies)
    ]
    is_all_screened = bool(question.factors) and not plain
    choice = Choice() if is_all_screened else choose(known, plain, question.baseline, held=question.by)
    if is_all_screened and question.baseline:
        raise UserError("A design has fixed the baselines of these factors. Leave out --baseline.")
    # Rows are split by environment and model already.
    splits = {
        name: column_sql(connection, name, known) for name in question.by if name not in ("env", "model")
    }
    cluster = question.cluster and cluster_sql(connection, question.cluster, known)
    found = Estimate(question, choice, metric, splits, cluster, screened)
    connection.execute(f"create or replace temp table _explained as {_explained_sql(connection, found)}")
    own = connection.sql("from _explained").columns
    # A task's key may be called as one of these is, such as `level`.
    sliced = [
        f"split_by.{quoted(name)} as {quoted(METADATA + name if name.lower() in own else name)}"
        for name in splits
    ]
    at = own.index("split_by")
    of_parts = own[own.index("tokens") :] if screened else []
    connection.execute(f"""
        create or replace temp view _attributed as
        select {", ".join([*own[:at], *sliced, *own[at + 1 : own.index("details")], *of_parts])}
        from _explained where estimand != 'gap'
    """)
    return found


def outlook(connection: duckdb.DuckDBPyConnection, question: Question) -> list[Row]:
    """Say where each contrast of a run stands, and whether the run should go on for its sake."""
    estimate(connection, question)
    return fetch(connection, "from _outlook('_explained') order by effect_id")


def _designed_factors(connection: duckdb.DuckDBPyConnection) -> list[str]:
    if not fetch(connection, "select 1 from _file_designs limit 1"):
        return []
    connection.execute("create temp table if not exists _latest_designs as from _latest_designs")
    query = "select distinct unnest(contrasts).factor from _latest_designs where confirms is null"
    return [name for (name,) in connection.execute(query).fetchall()]


def _explained_sql(connection: duckdb.DuckDBPyConnection, found: Estimate) -> str:
    """A design is judged whole, however few of its factors were asked for: in the table `_screened`."""
    if not found.screened:
        return found.effects_sql
    connection.execute(f"create or replace temp table _screened as {found.screen_sql}")
    wanted = f"list_contains({literal(found.screened)}, factor)" if found.question.factors else "true"
    query = f"from _screened where {wanted}"
    return f"{query} union all by name ({found.effects_sql})" if found.choice.factors else query


def metric_named(name: str) -> str:
    if (metric := _METRIC_OF_COLUMN.get(name, name)) in METRICS:
        return metric
    if behaviour := behaviour_named(name):
        return behaviour
    raise unknown("metric", name, [*METRICS, CHANGES, *FORMS])
