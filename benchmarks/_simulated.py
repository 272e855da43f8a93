"""Store the studies that NumPy drew as a run would, each as an environment, and ask the product."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from whyloop.analysis import connect
from whyloop.schema import Arm
from whyloop.schema.run import Design, Run
from whyloop.traces import Store
from whyloop.traces.store.publish import arrow_schema
from whyloop.traces.store.writer import Writer

ARM = Arm(arm_id="whole", model="simulated")

_EPISODES = """
    select *, row_number() over ()::varchar as episode_key, episode_key as trajectory_id, 'whole' as arm_id,
        'study' as role, 0 as replicate, 'finished' as end_reason, 's' as scorer, $run as run_id,
        not contains(sides, '-') as is_whole
    from drawn
"""


def trials(description: str | None, default: int) -> int:
    """Read a simulation's size from its command line. The default is small enough for `make bench`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--trials", type=int, default=default, help="how many studies to draw for each figure"
    )
    return parser.parse_args().trials


class Played(NamedTuple):
    """A design, and the task, sides and outcome of each of its episodes."""

    design: Design
    tasks: np.ndarray
    sides: np.ndarray
    solved: np.ndarray
    samples: np.ndarray | None = None


@contextmanager
def stored(studies: Sequence[Played]) -> Iterator[duckdb.DuckDBPyConnection]:
    """Store the studies, and connect to them."""
    sizes = [len(each.tasks) for each in studies]
    drawn = pa.table(
        {
            "env": np.repeat([each.design.env for each in studies], sizes),
            "design_id": np.repeat([each.design.design_id for each in studies], sizes),
            "task_id": np.concatenate([each.tasks for each in studies]),
            "sides": np.concatenate([each.sides for each in studies]),
            "sample": np.concatenate(
                [np.zeros(len(each.tasks), int) if each.samples is None else each.samples for each in studies]
            ),
            "solved": np.concatenate([each.solved for each in studies]),
        }
    )
    run, scratch = Run(command="run"), duckdb.connect()
    scratch.register("drawn", drawn)
    episodes = scratch.sql(_EPISODES, params={"run": run.run_id}).to_arrow_table()
    with tempfile.TemporaryDirectory() as folder:
        with Writer(store := Store(folder), run) as writer:
            writer.plan([ARM], [], [each.design for each in studies])
            writer.flush({table: [as_table(episodes, table)] for table in ("plans", "trajectories")})
        with connect(store) as connection:
            connection.execute("set enable_progress_bar = false")
            connection.execute("create or replace macro _family(env) as env")
            yield connection


def as_table(episodes: pa.Table, table: str) -> pa.Table:
    schema = arrow_schema(table)
    columns = [
        episodes[each.name].cast(each.type)
        if each.name in episodes.column_names
        else pa.nulls(len(episodes), each.type)
        for each in schema
    ]
    return pa.table(columns, schema=schema)
