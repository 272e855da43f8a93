"""DuckDB, set up the one way that whyloop uses it."""

import glob
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import duckdb

from ..errors import UserError

_SETTINGS = {
    # A query must never download or load an extension behind the user's back.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # The files are local, and threads that read ahead add a tenth to a scan's time.
    "async_threads": 0,
    # This pass takes a fifth of the time in which an attribution is planned, and makes it no faster.
    "disabled_optimizers": "projection_pullup",
}


def open_database(**settings: int) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**_SETTINGS, **settings})


def literal(value: str | Path | Iterable[str | Path] | None) -> str:
    """Quote text, or a list of texts, for SQL. Views take no bound parameters, and binding imports pandas."""
    if value is None:
        return "null"
    if isinstance(value, str | Path):
        return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    return "[" + ", ".join(map(literal, value)) + "]::varchar[]"


def file_pattern(path: Path) -> str:
    """Escape a path, since DuckDB takes every path for a glob."""
    return glob.escape(str(path))


def rows_of(query: str) -> Callable[[duckdb.DuckDBPyConnection], list[Any]]:
    """Make a query into a function for `Store.query` that returns its rows."""
    return lambda connection: connection.execute(query).fetchall()


def bad_sql(what: str, error: duckdb.Error) -> UserError:
    return UserError(
        f"{what} failed. {str(error).strip()}\n"
        'List the views with: traces sql "show tables", and the columns of one with: '
        'traces sql "describe trajectories"'
    )
