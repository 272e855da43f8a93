"""Open a listing of a store as a DuckDB connection with the views of views.sql."""

import re
from pathlib import Path

import duckdb

from .batches import Batch
from .errors import unknown
from .sql import bad_sql, file_pattern, literal, open_database
from .tables import TABLES


def open_snapshot(batches: list[Batch], study: str | None, where: str | None) -> duckdb.DuckDBPyConnection:
    connection = open_database()
    for table in TABLES:
        connection.execute(f"create view _file_{table} with (defer_binding) as {_scan(batches, table)}")
    if study is not None:
        known = connection.execute("select distinct study from _file_runs where study is not null order by 1")
        if study not in (names := [name for (name,) in known.fetchall()]):
            raise unknown("study", study, names)
    connection.execute(f"create macro _study() as {literal(study)}::varchar")
    connection.execute(f"create macro _is_filtered() as {bool(where)}")
    damaged = {origin for batch in batches if batch.damage for origin in batch.origins - batch.ceded}
    connection.execute(f"create macro _damaged_origins() as {literal(damaged)}")
    declare(connection, Path(__file__).with_name("views.sql").read_text(encoding="utf-8"))
    if connection.execute("from _copies limit 1").fetchall():
        _hide_copies(connection)
    if any(batch.damage for batch in batches):
        connection.execute("insert into _arms by name from _lost_arms")
    if study is not None:
        connection.execute("insert into _other_studies from _outside_study")
    if where:
        try:
            kept = connection.table("trajectories").filter(where).select("trajectory_id")
            connection.table("trajectories").select("trajectory_id").except_(kept).insert_into(
                "_filtered_out"
            )
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise bad_sql(f"The filter {where!r}", error) from error
    return connection


def _hide_copies(connection: duckdb.DuckDBPyConnection) -> None:
    for table in (table for table, columns in TABLES.items() if "trajectory_id" in columns):
        connection.execute(f"""
            alter view _file_{table} rename to _with_copies_{table};
            create view _file_{table} as
            from _with_copies_{table} anti join _copies using (trajectory_id, origin)
        """)
    connection.execute("create or replace table _superseded as from _outranked")


def declare(connection: duckdb.DuckDBPyConnection, script: str) -> None:
    """Run a script, leaving its views unbound until they are used: binding all takes longer than a query."""
    connection.execute(re.sub(r"(?m)^create view \w+(?= as\b)", r"\g<0> with (defer_binding)", script))


def _scan(batches: list[Batch], table: str) -> str:
    """Read with the full schema, so that an empty store and an older file have every column."""
    columns = TABLES[table]
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: null}}" for name, kind in columns.items()
    )
    paths_by_ceded: dict[frozenset[str], list[str]] = {}
    for batch in batches:
        if table in batch.files:
            paths_by_ceded.setdefault(batch.ceded, []).append(file_pattern(batch.files[table]))
    scans = [
        f"from read_parquet({literal(paths)}, schema = map {{{schema}}}, hive_partitioning = false)"
        + (f" where not list_contains({literal(ceded)}, origin)" if ceded else "")
        for ceded, paths in paths_by_ceded.items()
    ]
    nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in columns.items())
    return " union all ".join(scans) or f"select {nulls} where false"
