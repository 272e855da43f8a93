"""Run a query from the browser, in a process that can read the store's files and no others.

It is a process because only that can always be stopped: DuckDB does not interrupt one long function call.
"""

import json
import subprocess
import sys
from decimal import Decimal
from typing import Any

import duckdb

from ...traces import Store, UserError
from ...traces.store.sql import file_pattern, literal
from ..connection import Table
from ..listing import select_only
from ..pages.differences import excerpt

MOST_ROWS = 1000
MOST_SECONDS = 10
_MOST_MEMORY = "2GB"
_LONGEST_CELL = 2000


def run_limited(store: Store, query: str, study: str | None, where: str | None) -> Table:
    """Run a query, and return one row more than `MOST_ROWS` where some were left out."""
    job = json.dumps([str(store.path), query, study, where])
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=job,
            capture_output=True,
            text=True,
            timeout=MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"The query was stopped after {MOST_SECONDS} seconds. Narrow it.") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or "It may have run out of memory."
        raise UserError(f"The query failed. {cause}")
    reply = json.loads(done.stdout)
    if "error" in reply:
        raise UserError(reply["error"])
    return Table(**reply)


def check_condition(store: Store, condition: str) -> None:
    """Refuse a condition from the browser unless the server can run it itself, on an episode's columns."""
    query = f"select count(*) from trajectories where ({condition}\n)"
    with duckdb.connect() as scratch:
        [(tree,)] = scratch.execute("select json_serialize_sql(?::varchar)", [query]).fetchall()
    if tree.count('"SELECT_NODE"') > 1:
        raise UserError("In the viewer, a condition has no subquery. Use an episode's own columns.")
    run_limited(store, query, None, None)


def _answer(folder: str, query: str, study: str | None, where: str | None) -> dict[str, Any]:
    store = Store(folder)

    def restrict(connection: duckdb.DuckDBPyConnection) -> None:
        # The files and not the folder, in which users keep other things too.
        paths = [spelt for path in store.path.glob("*/*.parquet") for spelt in (path, file_pattern(path))]
        connection.execute(f"""
            set memory_limit = '{_MOST_MEMORY}';
            set temp_directory = '';
            set python_enable_replacements = false;
            set allowed_paths = {literal(paths)};
            set enable_external_access = false;
        """)

    try:
        found = select_only(store, query, study=study, where=where, limit=MOST_ROWS + 1, restrict=restrict)
    except UserError as error:
        return {"error": str(error)}
    return {"columns": found.columns, "rows": [list(map(_cell, row)) for row in found.rows]}


def _cell(value: Any) -> Any:
    """A decimal may have more digits than a float holds. It goes as text, in a list to mark it a number."""
    if value is None or isinstance(value, int | float):
        return value
    return [f"{value:f}"] if isinstance(value, Decimal) else excerpt(str(value), _LONGEST_CELL)


if __name__ == "__main__":
    json.dump(_answer(*json.load(sys.stdin)), sys.stdout)
