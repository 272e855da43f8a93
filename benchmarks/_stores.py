"""Stores of made-up episodes."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from whyloop.schema import Arm
from whyloop.schema.base import digest
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.publish import Manifest, arrow_schema, publish
from whyloop.traces.store.writer import Writer

# About the episodes in a compacted batch, and in one write of a fast run.
_IN_A_BATCH, _IN_A_WRITE = 32_000, 1000
_FIXED_COMPONENTS = {f"c{index}": "on" for index in range(7)}
_FINGERPRINTS = dict.fromkeys(["environment", "model", "prompts", "source", "tools", "versions"], digest())

# Ids are random and arms take turns on each task, as in a run.
_EPISODES = """
    select
        *, md5('id' || n)[:20] as trajectory_id, md5('key' || n)[:24] as episode_key,
        printf('%022x', n // {in_a_write}) as origin, '{run_id}' as run_id, 'plan' as plan_id,
        'e' as env, (n // {n_arms})::varchar as task_id, md5(task_id)[:24] as task_hash,
        0 as replicate, 0 as sample, 0 as seed, 'study' as role, 'test' as split, md5('w')[:24] as weights,
        'm' as model, 'llama' as backend, 'react' as strategy,
        'What is known of ' || task_hash || '?' as input, task_hash[:6] as gold, 'finished' as end_reason,
        hash(n) % 100 < 30 + 10 * bit_count(arm) as solved, solved::double as score,
        's' as scorer, '1' as version, if(solved, gold, 'none') as answer,
        {n_steps} as n_steps, to_timestamp(1.7e9 + n / 7) as started_at,
        hash(n, 1) % 4000 as prompt_tokens, hash(n, 2) % 200 as completion_tokens,
        hash(n) / 1e19 as duration_s
    from (select range as n, n % {n_arms} as arm from range({first}, {end})) join arms using (arm)
    order by n
"""
_STEPS = """
    select
        n, trajectory_id, origin, started_at, unnest(range(n_steps)) as step, 0 as segment, 'model' as source,
        'react' as module_id, 'Look further.' as thought, 'Search[' || gold || ']' as action,
        input || repeat(' A sentence.', 10) as observation, true as shown_whole, duration_s / 4 as model_s,
        prompt_tokens // 4 as prompt_tokens, completion_tokens // 4 as completion_tokens
    from episodes
"""
# One reply in 20 is rejected and asked for again, and one episode in 1,000 first ended in an error.
_TABLES = {
    "steps": "from steps",
    "tool_calls": """
        select *, 0 as call_index, 'Search' as name, '{"query": "x"}' as arguments, 1 as result_start,
            len(observation) as result_length, false as is_error
        from steps
    """,
    "attempts": """
        select *, if(attempt + 1 < n_attempts, 'malformed', 'accepted') as verdict,
            thought || action as reply, '0:{"prompt": "' || action || '"}' as request_edit,
            false as shared
        from (
            select *, if(hash(n, step) % 20 = 0, 2, 1) as n_attempts, unnest(range(n_attempts)) as attempt
            from steps
        )
    """,
    "scores": "select *, 0 as score_index from episodes",
    "trajectories": """
        from episodes
        union all by name
        select * exclude (solved, score, scorer, version)
            replace (reverse(trajectory_id) as trajectory_id, 'error' as end_reason, 0 as n_steps)
        from episodes where n % 1000 = 0
        order by n
    """,
}


def grid_store(path: Path, *, n_factors: int, n_episodes: int, n_steps: int) -> Store:
    """What a run leaves of a full grid of the switches f0, f1, ..., with one sample of each task."""
    store, run = Store(path), Run(command="run", study="grid", plan_id="plan")
    arms = [_arm(cell) for cell in itertools.product(["off", "on"], repeat=n_factors)]
    with Writer(store, run) as writer:
        writer.plan(arms, [])
    connection = duckdb.connect()
    rows = ", ".join(str((index, arm.arm_id, arm.scaffold)) for index, arm in enumerate(arms))
    connection.execute(f"create table arms as from (values {rows}) as arms(arm, arm_id, scaffold)")
    sizes = {"in_a_write": _IN_A_WRITE, "n_arms": len(arms), "n_steps": n_steps}
    episodes = partial(_EPISODES.format, run_id=run.run_id, **sizes)
    plan = f"select * replace ('0' as origin) from ({episodes(first=0, end=n_episodes)})"
    publish(store.path, Manifest(["0"]), {"plans": _pieces(connection, "plans", plan)})
    for first in range(0, n_episodes, _IN_A_BATCH):
        batch = episodes(first=first, end=min(first + _IN_A_BATCH, n_episodes))
        connection.execute(f"create or replace table episodes as {batch}")
        connection.execute(f"create or replace table steps as {_STEPS}")
        origins = [each for (each,) in connection.execute("select distinct origin from episodes").fetchall()]
        publish(
            store.path,
            Manifest(origins),
            {table: _pieces(connection, table, query) for table, query in _TABLES.items()},
        )
    return store


def _arm(cell: tuple[str, ...]) -> Arm:
    varied = {f"f{index}": value for index, value in enumerate(cell)}
    return Arm(
        arm_id=digest(cell),
        model="m",
        backend="llama",
        strategy="react",
        scaffold=",".join(map("=".join, varied.items())),
        components=varied | _FIXED_COMPONENTS,
        fingerprints=_FINGERPRINTS,
    )


def _pieces(connection: duckdb.DuckDBPyConnection, table: str, query: str) -> Iterator[pa.Table]:
    schema = arrow_schema(table)
    for piece in connection.cursor().sql(query).to_arrow_reader(10_000):
        columns = [
            piece[name] if name in piece.column_names else pa.nulls(len(piece)) for name in schema.names
        ]
        yield pa.table(columns, schema.names).cast(schema)
