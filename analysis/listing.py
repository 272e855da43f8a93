"""Rows for the commands that list: a user's own query, episodes, and the steps of one or two."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import duckdb

from ..traces import Store, UserError
from ..traces.store.sql import bad_sql, literal
from .attribution.factors import (
    Baseline,
    choose,
    hide_steering_episodes,
    keep_to_latest_commits,
    stored_factors,
)
from .connection import Table, ask, table

if TYPE_CHECKING:
    from ..schema import Trajectory

_WRITES = re.compile(rb"(copy|create|insert|update|delete|merge)\b", re.IGNORECASE)
_SHOW_TABLES = re.compile(r"\s*show\s+tables[\s;]*", re.IGNORECASE)

EPISODE_ORDER = """
    env, replicate, try_cast(task_id as bigint), task_id, model, strategy, scaffold, arm_id, sample,
    trajectory_id
"""


def select_only(
    store: Store,
    query: str,
    *,
    study: str | None,
    where: str | None,
    limit: int | None = None,
    restrict: Callable[[duckdb.DuckDBPyConnection], None] | None = None,
) -> Table:
    """Run a user's query, which can write nothing. `restrict` has the last word on DuckDB's settings."""

    def run(connection: duckdb.DuckDBPyConnection) -> Table:
        kinds = [each.type for each in connection.extract_statements(query)]
        pivot = _as_pivot(query) if kinds == [duckdb.StatementType.MULTI] else None
        if kinds != [duckdb.StatementType.SELECT] and not pivot:
            raise UserError(
                "Only one SELECT, PIVOT, DESCRIBE, SHOW or SUMMARIZE runs here, so that the store is kept. "
                "Save rows with --format csv > FILE. For anything else, use whyloop.analysis.connect."
            )
        if restrict:
            restrict(connection)
        # A SELECT can still hold a COPY, which `query` refuses, or turn on a log file, which the lock does.
        connection.execute("set lock_configuration = true")
        public = "where name[1] != '_'" if _SHOW_TABLES.fullmatch(query) else ""
        return table(connection, f"from {pivot or f'query({literal(query)})'} {public} {_limit(limit)}")

    try:
        return ask(store, run, study=study, where=where)
    except duckdb.ParserException as error:
        raise bad_sql("The query", error) from error
    except duckdb.Error as error:
        error.args = (str(error).partition("\n\nLINE ")[0],)  # That line would quote our wrapper.
        raise bad_sql("The query", error) from error


def _as_pivot(query: str) -> str | None:
    """A PIVOT with no IN list is several statements, which `query` does not take, so it runs as a subquery.

    Return None if the query holds a statement that writes.
    """
    encoded, tokens = query.encode(), duckdb.tokenize(query)
    starts = [
        start for start, kind in tokens if kind in (duckdb.token_type.keyword, duckdb.token_type.identifier)
    ]
    if any(_WRITES.match(encoded, start) for start in starts):
        return None
    ends = (
        start for start, kind in tokens if kind == duckdb.token_type.operator and encoded[start] == ord(";")
    )
    return f"(\n{encoded[: next(ends, None)].decode()}\n)"


def episodes(connection: duckdb.DuckDBPyConnection, limit: int | None) -> Table:
    return table(connection, f"from trajectories order by {EPISODE_ORDER} {_limit(limit)}")


def flipped(
    connection: duckdb.DuckDBPyConnection, factors: Sequence[str], baseline: Baseline, limit: int | None
) -> Table:
    keep_to_latest_commits(connection, factors)
    hide_steering_episodes(connection)
    choice = choose(stored_factors(connection), factors, baseline)
    return table(connection, f"from _flips({choice.as_arguments()}) {_limit(limit)}")


def steps(connection: duckdb.DuckDBPyConnection, trajectory_id: str) -> Table:
    """List the steps of an execution of any role."""
    return table(connection, f"from _steps where trajectory_id = {literal(trajectory_id)} order by step")


def differences(connection: duckdb.DuckDBPyConnection, first_id: str, second_id: str) -> Table:
    """List each field of each step in which two executions differ, from where they diverge."""
    query = f"""
        with pair as (select {literal(first_id)} as baseline_id, {literal(second_id)} as level_id)
        select step, field, first, second from _step_differences('pair') order by step, place
    """
    return table(connection, query)


def request_of(episode: "Trajectory", step: int, attempt: int | None) -> dict[str, Any]:
    if not 0 <= step < len(episode.steps):
        raise UserError(f"There is no step {step}: the episode has {len(episode.steps)}, numbered from 0.")
    count = len(episode.steps[step].attempts)
    if attempt is not None and not 0 <= attempt < count:
        raise UserError(f"There is no attempt {attempt}: step {step} has {count}, numbered from 0.")
    if (request := episode.request(step, -1 if attempt is None else attempt)) is None:
        raise UserError(
            f"No request was recorded at step {step}. Choose a step of the model in a run of ours."
        )
    return request


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"limit {limit:d}"
