"""Open a listing of a store as a DuckDB connection with the views of views.sql."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import duckdb

from ..errors import UserError, unknown
from .batches import Batch, whole_of
from .sql import bad_sql, file_pattern, literal, open_database
from .tables import BACKFILLS, TABLES

_EPISODE_TABLES = [table for table, columns in TABLES.items() if "trajectory_id" in columns]


def open_files(batches: list[Batch]) -> duckdb.DuckDBPyConnection:
    """Connect with only a `_file_*` view for each table, which is quicker than a whole snapshot."""
    connection = open_database()
    _declare_files(connection, {table: _scan(batches, table) for table in TABLES})
    return connection


def damaged_origins(batches: list[Batch]) -> set[str]:
    return {origin for batch in batches if batch.damage for origin in batch.own_origins}


def open_snapshot(
    batches: list[Batch], study: str | None, where: str | None, scorer: str | None = None
) -> duckdb.DuckDBPyConnection:
    connection = open_files(batches)
    if study is not None:
        known = connection.execute("select distinct study from _file_runs where study is not null order by 1")
        names = [name for (name,) in known.fetchall()]
        if study not in names:
            raise unknown("study", study, names)
    connection.execute(f"create macro _study() as {literal(study)}::varchar")
    if scorer is not None:
        _check_scorer(connection, scorer)
    connection.execute(f"create macro _scorer() as {literal(scorer)}::varchar")
    connection.execute(f"create macro _filter() as {literal(where or None)}::varchar")
    connection.execute("create macro _is_filtered() as _filter() is not null")
    connection.execute(f"create macro _damaged_origins() as {literal(damaged_origins(batches))}")
    declare(connection, _script("views"))
    _align_levels(connection)
    if _has_rows(connection, "_copies"):
        _hide_copies(connection)
    if scorer is not None or _has_rows(connection, "_file_runs where command = 'rescore'"):
        connection.execute("insert into _rescored by name from _rescorings")
    if any(batch.damage for batch in batches):
        connection.execute("insert into _arms by name from _lost_arms")
    if study is not None:
        connection.execute("insert into _other_studies from _outside_study")
    if where:
        try:
            episodes = connection.table("trajectories")
            kept = episodes.filter(where).select("trajectory_id")
            episodes.select("trajectory_id").except_(kept).insert_into("_filtered_out")
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise bad_sql(f"The filter {where!r}", error) from error
    return connection


def open_executions(batches: list[Batch], start: str) -> duckdb.DuckDBPyConnection:
    """Open enough of a snapshot to read the first two executions whose ids begin with `start`.

    It scans the store's ids once. All else is in each one's own write, but for the scores of a rescoring.
    """
    connection = open_database()
    of_arms = ("runs", "arms", "modules", "designs", "plans")
    _declare_files(connection, {table: _scan(batches, table) for table in of_arms})
    origins = dict(
        connection.execute(f"""
            select trajectory_id, min(origin) from ({_scan(batches, "trajectories")})
            where starts_with(trajectory_id, {literal(start)}) group by all order by all limit 2
        """).fetchall()
    )
    homes = [batch for batch in batches if not batch.origins.isdisjoint(origins.values())]
    wanted, written = _among("trajectory_id", origins), _among("origin", origins.values())
    scans = {table: f"from ({_scan(homes, table)}) where {wanted} and {written}" for table in _EPISODE_TABLES}
    if rescorings := connection.execute("select run_id from _file_runs where command = 'rescore'").fetchall():
        later = _among("run_id", [run_id for (run_id,) in rescorings])
        scans["scores"] += f" union from ({_scan(batches, 'scores')}) where {wanted} and {later}"
    _declare_files(connection, scans)
    connection.execute("create macro _study() as null")
    declare(connection, _script("views"), only=["_arms", "_design_arms", "_steps", "_attempts"])
    _align_levels(connection)
    return connection


def _check_scorer(connection: duckdb.DuckDBPyConnection, scorer: str) -> None:
    gives_outcomes = dict(
        connection.execute("""
            select scorer, count(solved) + count(score) > 0 from _file_scores
            where module_id is null and scorer != 'chance' group by scorer order by scorer
        """).fetchall()
    )
    if scorer not in gives_outcomes:
        raise unknown("scorer", scorer, gives_outcomes)
    if not gives_outcomes[scorer]:
        raise UserError(
            f"The scorer {scorer} only labels episodes. Choose one that gives `solved` or a score."
        )


def _has_rows(connection: duckdb.DuckDBPyConnection, source: str) -> bool:
    return bool(connection.execute(f"select 1 from {source} limit 1").fetchall())


def _among(column: str, values: Iterable[str]) -> str:
    return f"{column} in ({', '.join(map(literal, values)) or 'null'})"


def _script(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sql").read_text(encoding="utf-8")


def _align_levels(connection: duckdb.DuckDBPyConnection) -> None:
    if _has_rows(connection, "_file_arms where cardinality(files) + cardinality(neutral) > 0"):
        declare(connection, _script("levels"))


def _declare_files(connection: duckdb.DuckDBPyConnection, scans: Mapping[str, str]) -> None:
    views = (f"create view _file_{table} with (defer_binding) as {scan};" for table, scan in scans.items())
    connection.execute("".join(views))


def _hide_copies(connection: duckdb.DuckDBPyConnection) -> None:
    for table in _EPISODE_TABLES:
        connection.execute(f"""
            alter view _file_{table} rename to _with_copies_{table};
            create view _file_{table} as
            from _with_copies_{table} anti join _copies using (trajectory_id, origin)
        """)


def declare(connection: duckdb.DuckDBPyConnection, script: str, only: Collection[str] | None = None) -> None:
    """Run a script, or `only` its statements of these names and those that they use.

    Views stay unbound until they are used: binding all takes longer than a query.
    """
    if only is not None:
        wanted, kept = set(only), []
        for statement in reversed(re.split(r"(?m)^(?=create )", script)[1:]):
            if re.split(r"\W", statement, maxsplit=3)[2] in wanted:
                wanted.update(re.findall(r"\w+", re.sub("--.*", "", statement)))
                kept.append(statement)
        script = "".join(reversed(kept))
    connection.execute(re.sub(r"(?m)^create view \w+(?= as\b)", r"\g<0> with (defer_binding)", script))


def _scan(batches: list[Batch], table: str) -> str:
    """Read with the full schema, so that an empty store and an older file have every column."""
    columns = TABLES[table]
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: null}}" for name, kind in columns.items()
    )
    paths_by_duplicates: dict[frozenset[str], list[str]] = defaultdict(list)
    for batch in batches:
        if table in batch.files:
            paths_by_duplicates[batch.duplicate_origins].append(file_pattern(batch.files[table]))
    if not paths_by_duplicates:
        nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in columns.items())
        return f"select {nulls} where false"
    filled = [f"coalesce({name}, {value}) as {name}" for name, value in BACKFILLS.get(table, {}).items()]
    scans = []
    for duplicates, paths in paths_by_duplicates.items():
        scan = f"from read_parquet({literal(paths)}, schema = map {{{schema}}}, hive_partitioning = false)"
        if duplicates:
            scan += f" where not list_contains({literal(duplicates)}, origin)"
        if filled:
            scan = f"select * replace ({', '.join(filled)}) {scan}"
        scans.append(scan)
    return _once(" union all ".join(scans), batches, table)


def _once(scan: str, batches: list[Batch], table: str) -> str:
    """Keep one of each row that several partial copies of a write have in common."""
    copies = [origin for batch in batches for origin in batch.own_origins if "-" in origin]
    n_copies = Counter(whole_of(origin) for origin in copies)
    overlapping = [origin for origin in copies if n_copies[whole_of(origin)] > 1]
    if not overlapping:
        return scan
    same_row = ", ".join(f'"{name}"' for name in TABLES[table] if name != "origin")
    return f"""
        from ({scan}) where not {_among("origin", overlapping)}
        union all
        from ({scan}) where {_among("origin", overlapping)}
        qualify origin = min(origin) over (partition by split_part(origin, '-', 1), {same_row})
    """
