"""How often asking recorded steps again finds a change, and how often one that is not there.

NumPy draws the studies, and the product's own SQL judges them.

With `--trials 1000`, this benchmark simulates 1,000 studies for each row, and has whyloop's own SQL judge
them. Unless a row says otherwise, a study asks each arm 3 steps of 216 conversations once. The context
explains about a quarter of the variance of a noisy model's action, and three quarters of a steady one's.

    The share of steps that call a tool             Metric          Calls  `more`  `less`
    15% to 10%, a noisy model                       `calls:refund`  1,296  0.0%    86.2%
    15% to 10%, a steady model                      `calls:refund`  1,296  0.0%    100.0%
    15% to 10%, a noisy model, two samples          `calls:refund`  1,296  0.0%    82.7%
    15% to 10%, a noisy model, the defaults         `calls:refund`  3,600  0.0%    99.9%
    no change, a noisy model                        `calls:refund`  1,296  2.8%    2.0%
    no change, a steady model                       `calls:refund`  1,296  1.4%    2.4%
    no change on average, but in each conversation  `calls:refund`  1,296  2.3%    2.3%
    the same, with 20 steps of 30 conversations     `calls:refund`  1,200  0.9%    1.0%
    no change, a noisy model, two samples           `changes`       1,296  1.1%    0.0%
    15% to 40%, a noisy model, two samples          `changes`       1,296  96.3%   0.0%

Where nothing changes, `more` and `less` together are the false verdicts. The row with the defaults has 300
conversations and two samples, and the other rows with two samples have 108 conversations.
"""

import tempfile
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from _simulated import as_table, trials
from scipy.optimize import brentq
from scipy.special import expit

from whyloop.analysis import connect
from whyloop.schema import Arm
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

_RUNS_AT_ONCE = 250
_ARMS = [Arm(arm_id=name, model="simulated", scaffold=name) for name in ("old", "new")]

_EPISODES = """
    select study::varchar as env, if(arm = 0, 'old', 'new') as arm_id, sample,
        concat_ws(':', study, conversation, step) as task_id,
        map {'conversation_id': concat_ws(':', study, conversation)} as metadata,
        row_number() over ()::varchar as episode_key, episode_key as trajectory_id, 'study' as role,
        0 as replicate, 'finished' as end_reason, $run as run_id,
        0 as step, 'model' as source, 0 as call_index, if(refunds, 'refund', 'lookup') as name
    from drawn
"""


class World(NamedTuple):
    """The log-odds of a refund add up from the conversation, the step and the arm."""

    old: float = 0.15
    new: float = 0.15
    spread: float = 1.5
    """The standard deviation of the steps' own log-odds. The larger it is, the less noise the model has."""
    taste: float = 0
    """The standard deviation of what each arm adds in each conversation."""
    conversations: int = 216
    steps: int = 3
    samples: int = 1

    @property
    def calls(self) -> int:
        return 2 * self.conversations * self.steps * self.samples


def drawn(world: World, runs: int, rng: np.random.Generator) -> pa.Table:
    shape = (runs, world.conversations, world.steps, 2, world.samples)
    of_conversation = rng.normal(0, world.spread / 2, (*shape[:2], 1, 1, 1))
    of_step = rng.normal(0, world.spread, (*shape[:3], 1, 1))
    odds = of_conversation + of_step + rng.normal(0, world.taste, (*shape[:2], 1, 2, 1))
    pool = rng.normal(0, np.hypot(world.spread * 1.25**0.5, world.taste), 400_000)

    def level(rate: float) -> float:
        return brentq(lambda shift: expit(pool + shift).mean() - rate, -50, 50)

    refunds = rng.random(shape) < expit(odds + np.array([[level(world.old)], [level(world.new)]]))
    places = dict(zip(["study", "conversation", "step", "arm", "sample"], np.indices(shape), strict=True))
    return pa.table({name: each.ravel() for name, each in (places | {"refunds": refunds}).items()})


def judged(studies: pa.Table, metric: str) -> list[str]:
    run, scratch = Run(command="run"), duckdb.connect()
    scratch.register("drawn", studies)
    episodes = scratch.sql(_EPISODES, params={"run": run.run_id}).to_arrow_table()
    with tempfile.TemporaryDirectory() as folder:
        with Writer(store := Store(folder), run) as writer:
            writer.plan(_ARMS, [], [])
            writer.flush(
                {name: [as_table(episodes, name)] for name in ("trajectories", "steps", "tool_calls")}
            )
        with connect(store) as connection:
            connection.execute("set enable_progress_bar = false")
            connection.execute("create or replace macro _family(env) as env")
            connection.execute("create or replace macro _is_steps(env) as true")
            query = f"select verdict from attribution('scaffold', 'old', metric := '{metric}')"
            return [verdict for (verdict,) in connection.execute(query).fetchall()]


def verdicts(world: World, metric: str, seed: int, runs: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    sizes = [min(_RUNS_AT_ONCE, runs - start) for start in range(0, runs, _RUNS_AT_ONCE)]
    return np.concatenate([judged(drawn(world, size, rng), metric) for size in sizes])


WORLDS = {
    "15% to 10%, a noisy model": (World(new=0.1), "calls:refund"),
    "15% to 10%, a steady model": (World(new=0.1, spread=6), "calls:refund"),
    "15% to 10%, a noisy model, two samples": (World(new=0.1, conversations=108, samples=2), "calls:refund"),
    "15% to 10%, a noisy model, the defaults": (World(new=0.1, conversations=300, samples=2), "calls:refund"),
    "no change, a noisy model": (World(), "calls:refund"),
    "no change, a steady model": (World(spread=6), "calls:refund"),
    "no change on average, but in each conversation": (World(taste=1), "calls:refund"),
    "the same, with 20 steps of 30 conversations": (
        World(taste=1, conversations=30, steps=20),
        "calls:refund",
    ),
    "no change, a noisy model, two samples": (World(conversations=108, samples=2), "changes"),
    "15% to 40%, a noisy model, two samples": (World(new=0.4, conversations=108, samples=2), "changes"),
}


def main(runs: int) -> None:
    print("| The share of steps that call a tool | Metric | Calls | `more` | `less` |\n|---|---|---|---|---|")
    for seed, (name, (world, metric)) in enumerate(WORLDS.items()):
        found = verdicts(world, metric, seed, runs)
        more, less = (np.mean(found == verdict) for verdict in ("more", "less"))
        print(f"| {name} | `{metric}` | {world.calls:,} | {more:.1%} | {less:.1%} |", flush=True)


if __name__ == "__main__":
    main(trials(__doc__, default=50))
