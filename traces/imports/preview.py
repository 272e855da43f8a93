"""What a dry run shows: would the arms of these files pair, with each other and with the store's?"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import duckdb
import pyarrow as pa

from ..errors import log
from ..store import Store
from ..store.publish import arrow_schema

_EXAMPLES = 5

_EPISODES = """
create temp table _both as
select env, replicate, task_id, arm_id, model, scaffold, components, solved,
    md5_number(input) as input_hash, true as is_new
from _new left join _new_arms using (arm_id)
union all
select env, replicate, task_id, arm_id, model, scaffold, components, solved, md5_number(input), false
from trajectories where env in (select env from _new);

create temp table _tasks as
select env, replicate, task_id, count(distinct arm_id) as n_arms, count(distinct input_hash) as n_inputs
from _both group by all;
"""
_ARMS = """
select
    env, any_value(model) as model, any_value(scaffold) as scaffold, any_value(components) as components,
    count(*) filter (is_new) as n_new,
    count(*) filter (not is_new) as n_stored,
    count(*) filter (solved) as n_solved,
    count(distinct (replicate, task_id)) as n_tasks,
    count(distinct (replicate, task_id)) filter (n_arms > 1) as n_shared,
    count(distinct (replicate, task_id)) filter (n_arms = env_arms) as n_in_all_arms,
    count(distinct (replicate, task_id)) filter (n_inputs > 1) as n_input_differs
from _both
join _tasks using (env, replicate, task_id)
join (select env, count(distinct arm_id) as env_arms from _both group by env) using (env)
group by env, arm_id
order by env, model, scaffold, arm_id
"""
_CONFLICTS = f"""
select env, count(*), list(task_id order by task_id)[:{_EXAMPLES}]
from _tasks where n_inputs > 1 group by env order by env
"""


def preview(store: Store, staged: Mapping[str, Iterator[pa.Table]]) -> list[dict[str, Any]]:
    def staged_columns(table: str, *names: str) -> pa.Table:
        pieces = chain([arrow_schema(table).empty_table()], staged.get(table, ()))
        return pa.concat_tables(piece.select(names) for piece in pieces)

    episodes = staged_columns(
        "trajectories", "env", "replicate", "task_id", "arm_id", "model", "scaffold", "solved", "input"
    )
    arms = staged_columns("arms", "arm_id", "components")

    def summarise(connection: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
        connection.register("_new", episodes)
        connection.register("_new_arms", arms)
        connection.execute(_EPISODES)
        for env, count, examples in connection.execute(_CONFLICTS).fetchall():
            log.warning(
                f"In {env}, {count} task id(s) stand for different inputs, "
                f"such as {', '.join(map(repr, examples))}. They would be paired all the same. "
                "If they are different tasks, part them with --set env=NAME."
            )
        rows = connection.execute(_ARMS).fetchall()
        return [dict(zip([column[0] for column in connection.description], row, strict=True)) for row in rows]

    return store.query(summarise)
