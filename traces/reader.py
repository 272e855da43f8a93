"""Read stored episodes back as records."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import duckdb

from ..schema import Arm, Trajectory
from ..schema.base import new_id
from .rows import Row, arm_from, trajectory_from

# Each part of an episode: where its rows are, and their order.
_PARTS = {
    "steps": ("_steps", "step"),
    "tool_calls": ("_tool_calls", "step, call_index"),
    "attempts": ("_attempts", "step, attempt"),
    "scores": ("_file_scores", "origin, score_index"),
}


def read_trajectories(connection: duckdb.DuckDBPyConnection, selection: str) -> Iterator[Trajectory]:
    """Yield the executions whose `trajectory_id` the query `selection` returns, one in memory at a time."""
    selected = f"_selected_{new_id()}"
    connection.cursor().execute(f"""
        create table {selected} as
        select trajectory_id, row_number() over (order by origin, started_at, trajectory_id) as place
        from _file_trajectories semi join ({selection}) using (trajectory_id)
    """)
    modules = defaultdict(list)
    for row in _rows(
        connection, "from _file_modules semi join _arms using (arm_id, run_id) order by module_index"
    ):
        modules[row["arm_id"]].append(row)
    arms = {row["arm_id"]: arm_from(row, modules[row["arm_id"]]) for row in _rows(connection, "from _arms")}
    # Each table is sorted once, and all are read in step.
    parts = {
        name: _by_place(
            _rows(connection, f"from {view} join {selected} using (trajectory_id) order by place, {order}")
        )
        for name, (view, order) in _PARTS.items()
    }
    for row in _rows(connection, f"from _executions join {selected} using (trajectory_id) order by place"):
        arm: Arm = arms.get(row["arm_id"]) or arm_from(row, [])  # Its arms file may be damaged.
        yield trajectory_from(row, arm, {name: next(rows, []) for name, rows in parts.items()})
    connection.cursor().execute(f"drop table {selected}")


def _by_place(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """The rows of the first episode, the second, and so on, with an empty list for one that has none."""
    done = 0
    for place, group in groupby(rows, key=itemgetter("place")):
        yield from ([] for _ in range(done + 1, place))
        yield list(group)
        done = place


def _rows(connection: duckdb.DuckDBPyConnection, query: str) -> Iterator[Row]:
    cursor = connection.cursor().execute(query)
    names = [column[0] for column in cursor.description]
    for rows in iter(lambda: cursor.fetchmany(100), []):
        yield from (dict(zip(names, values, strict=True)) for values in rows)
