"""Read stored episodes back as records."""

from collections import defaultdict
from collections.abc import Iterator

import duckdb

from ..schema import Arm, Trajectory
from .rows import Row, arm_from, trajectory_from

_EPISODES_AT_ONCE = 2_000

# Each part of an episode: where its rows are, and their order.
_PARTS = {
    "steps": ("_steps", "step"),
    "tool_calls": ("_tool_calls", "step, call_index"),
    "attempts": ("_attempts", "step, attempt"),
    "scores": ("_file_scores", "origin, score_index"),
}


def read_trajectories(connection: duckdb.DuckDBPyConnection, selection: str) -> Iterator[Trajectory]:
    """Yield the executions whose `trajectory_id` the query `selection` returns, in bounded memory."""
    cursor = connection.cursor()
    cursor.execute(f"""
        create temp table _selected as
        select trajectory_id, (row_number() over (order by origin, started_at, trajectory_id) - 1) as place
        from _file_trajectories semi join ({selection}) using (trajectory_id)
    """)
    modules = _grouped(
        cursor, "from _file_modules semi join _arms using (arm_id, run_id)", "module_index", "arm_id"
    )
    arms = {row["arm_id"]: arm_from(row, modules[row["arm_id"]]) for row in _rows(cursor, "from _arms")}
    [(count,)] = cursor.execute("select count(*) from _selected").fetchall()
    for start in range(0, count, _EPISODES_AT_ONCE):
        chunk = f"(from _selected where place >= {start} and place < {start + _EPISODES_AT_ONCE})"
        parts = {
            name: _grouped(
                cursor, f"from {view} semi join {chunk} using (trajectory_id)", order, "trajectory_id"
            )
            for name, (view, order) in _PARTS.items()
        }
        for row in _rows(cursor, f"from _executions join {chunk} using (trajectory_id) order by place"):
            arm: Arm = arms.get(row["arm_id"]) or arm_from(row, [])  # Its arms file may be damaged.
            yield trajectory_from(
                row, arm, {name: rows[row["trajectory_id"]] for name, rows in parts.items()}
            )


def _grouped(cursor: duckdb.DuckDBPyConnection, query: str, order: str, key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in _rows(cursor, f"{query} order by {order}"):
        groups[row[key]].append(row)
    return groups


def _rows(cursor: duckdb.DuckDBPyConnection, query: str) -> list[Row]:
    cursor.execute(query)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]
