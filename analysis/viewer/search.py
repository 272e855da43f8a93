"""Find episodes by their labels, outcome and text. The browser's words only ever become literals."""

from collections.abc import Mapping

import duckdb

from ...schema.display import OUTCOMES
from ...traces import UserError
from ...traces.store.sql import literal
from ..connection import Row, fetch
from ..reading import EPISODE_ORDER

MENUS = ("env", "model", "strategy", "scaffold", "end_reason")

_OUTCOME = f"if(solved is null, '{OUTCOMES[None]}', if(solved, '{OUTCOMES[True]}', '{OUTCOMES[False]}'))"

# Each filter's condition on `trajectories`, with {0} for its value.
FILTERS = {
    **{name: f"{name} = {{0}}" for name in (*MENUS, "arm_id", "task_id")},
    "outcome": f"{_OUTCOME} = {{0}}",
    "arms": "list_contains(string_split({0}, ','), arm_id)",
    "cause": "trajectory_id in (select trajectory_id from causes where kind = {0})",
    "symptom": """trajectory_id in (
        select trajectory_id from _failures where aspect = 'symptom' and kind = {0}
    )""",
    "rejected": """trajectory_id in (
        select trajectory_id from _rejections where was_retried and {0} in (verdict, 'any')
    )""",
    "q": """(
        contains(lower(concat_ws(chr(10), task_id, input, answer, error)), lower({0}))
        or starts_with(trajectory_id, {0})
        or first_hit is not null
    )""",
}


def search(connection: duckdb.DuckDBPyConnection, given: Mapping[str, str], window: str) -> list[Row]:
    """The matching episodes in `window`, each with how many match in all, and its first step that does."""
    wanted = {name: literal(value) for name, value in given.items() if name in FILTERS and value}
    conditions = [FILTERS[name].format(value) for name, value in wanted.items()]
    hits = "select null::varchar as trajectory_id, null::bigint as first_hit"
    if text := wanted.get("q"):
        hits = f"""
            select trajectory_id, min(step) as first_hit
            from (
                select trajectory_id, step, concat_ws(chr(10), thought, action, observation, shown) as text
                from _file_steps
                union all select trajectory_id, step, reply from _attempts where verdict != 'accepted'
                union all select trajectory_id, step, concat(name, '(', arguments, ')') from _file_tool_calls
            )
            where contains(lower(text), lower({text}))
            group by trajectory_id
        """
    return fetch(
        connection,
        f"""
        select
            trajectory_id, env, replicate, task_id, sample, model, strategy, scaffold, {_OUTCOME} as outcome,
            end_reason, n_steps, left(input, 200) as input, first_hit, count(*) over () as n_found
        from trajectories left join ({hits}) using (trajectory_id)
        where {" and ".join(conditions) or "true"}
        order by {EPISODE_ORDER} {window}
        """,
    )


def menus(connection: duckdb.DuckDBPyConnection) -> dict[str, list[str]]:
    """The values that each filter can take."""
    lists = ", ".join(f"list(distinct {name}) filter ({name} is not null) as {name}" for name in MENUS)
    [found] = fetch(connection, f"select {lists} from trajectories")
    return {name: sorted(values or []) for name, values in found.items()} | {
        "outcome": list(OUTCOMES.values())
    }


def whole_id(connection: duckdb.DuckDBPyConnection, start: str) -> str:
    query = f"""
        select trajectory_id from _file_trajectories where starts_with(trajectory_id, {literal(start)})
        order by trajectory_id limit 2
    """
    found = [row["trajectory_id"] for row in fetch(connection, query)]
    if start not in found and len(found) != 1:
        how_many = "Several episodes have" if found else "No episode has"
        raise UserError(f"{how_many} an id that starts with {start!r}. Find it under Episodes.")
    return found[0]


def siblings(connection: duckdb.DuckDBPyConnection, task: Row, most: int) -> list[Row]:
    """The executions of one task, of any role but a blind guess."""
    return fetch(
        connection,
        f"""
        select trajectory_id, role, model, strategy, scaffold, sample, {_OUTCOME} as outcome, n_steps
        from _current
        where env = {literal(task["env"])} and task_id = {literal(task["task_id"])}
            and replicate = {task["replicate"]:d} and role != 'chance'
        order by role != 'study', {EPISODE_ORDER} limit {most:d}
        """,
    )
