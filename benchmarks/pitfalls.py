"""How often two identical arms get a verdict where the data invite one.

Each study is an environment of one table of outcomes, which `attribute` reads as it would a user's.
docs/statistics.md has the table.
"""

import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from _judging import judge
from calibration import noisy, print_row

from whyloop.analysis import attribute, connect
from whyloop.traces import Store

RUNS = 2000

# Draws that many studies.
Pitfall = Callable[[np.random.Generator, int], pd.DataFrame]


def played(rng: np.random.Generator, arm: str, rates: np.ndarray, samples: int = 1) -> pd.DataFrame:
    """An arm's episodes, from its chance on each task of each study."""
    env, task, sample = (each.ravel() for each in np.indices((*rates.shape, samples)))
    solved = rng.random(len(env)) < rates[env, task]
    columns = {"env": env, "task_id": task, "sample": sample, "solved": solved}
    return pd.DataFrame(columns).assign(scaffold=arm, end_reason="finished")


def failures_as_errors(rng: np.random.Generator, runs: int, tasks: int, samples: int) -> pd.DataFrame:
    rates = rng.random((runs, tasks))
    old, new = (played(rng, arm, rates, samples) for arm in ("old", "new"))
    new.loc[~new.solved & (rng.random(len(new)) < 0.3), "end_reason"] = "error"
    return pd.concat([old, new])


def failures_played_again(rng: np.random.Generator, runs: int, tasks: int, numbered: bool) -> pd.DataFrame:
    """With no sample number, a second failure is a row that the store already has, and an import skips it."""
    rates = rng.random((runs, tasks))
    old, new, again = (played(rng, arm, rates) for arm in ("old", "new", "new"))
    again = again[~new.solved & (again.solved | numbered)]
    return pd.concat([old, new, again.assign(sample=1)])


def grouped(rng: np.random.Generator, runs: int, sizes: list[int]) -> pd.DataFrame:
    """The change suits some groups of tasks and harms others as much."""
    group = np.arange(len(sizes)).repeat(sizes)
    rates, suits = rng.uniform(0.3, 0.7, (runs, len(group))), rng.uniform(-0.3, 0.3, (runs, len(sizes)))
    episodes = pd.concat([played(rng, "old", rates), played(rng, "new", rates + suits[:, group])])
    return episodes.assign(group=group[episodes.task_id])


def reruns_as_replicates(rng: np.random.Generator, runs: int) -> pd.DataFrame:
    rates = rng.random((runs, 40))
    episodes = pd.concat([played(rng, "old", rates, 3), played(rng, "new", 1 - rates, 3)])
    return episodes.rename(columns={"sample": "replicate"})


UNEVEN = [92, 30, 18, 14, 12, 10, 8, 8, 5, 3]

# Each has the column to cluster by.
PITFALLS: dict[str, tuple[Pitfall, str | None]] = {
    **{
        f"30% of one arm's failures are errors, on {tasks} x {samples}": (
            partial(failures_as_errors, tasks=tasks, samples=samples),
            None,
        )
        for tasks, samples in [(100, 1), (50, 5)]
    },
    **{
        f"One arm's failures are played again, on {tasks} tasks{note}": (
            partial(failures_played_again, tasks=tasks, numbered=not note),
            None,
        )
        for note in ("", ", and a second failure is lost")
        for tasks in (40, 200)
    },
    **{
        name + f", with `--cluster {cluster}`" * bool(cluster): (pitfall, cluster)
        for name, pitfall, column in [
            ("10 groups of 20 tasks", partial(grouped, sizes=[20] * 10), "group"),
            ("10 groups of 3 to 92 tasks", partial(grouped, sizes=UNEVEN), "group"),
            ("Three reruns of 40 tasks as replicates", reruns_as_replicates, "task_id"),
        ]
        for cluster in (None, column)
    },
}


def false_verdicts(pitfall: Pitfall, cluster: str | None, runs: int = RUNS) -> float:
    episodes = pitfall(np.random.default_rng(0), runs)
    effects = attribute(episodes, "scaffold", baseline="old", cluster=cluster)
    [(share,)] = effects.aggregate("avg((verdict in ('helps', 'hurts'))::int)").fetchall()
    return share


def main() -> None:
    print("| Two arms with the same mean | False verdicts |\n|---|---|")
    for name, (pitfall, cluster) in PITFALLS.items():
        print_row(name, f"{false_verdicts(pitfall, cluster):.1%}")
    with tempfile.TemporaryDirectory() as empty:
        contrasts = noisy(0)(np.random.default_rng(0), (RUNS * 10, 60), 5).reshape(RUNS, 10, 60)
        verdicts = judge(connect(Store(empty)), contrasts)["verdict"]
        share = np.isin(verdicts, ["helps", "hurts"]).any(axis=1).mean()
        print_row("Ten environments of 60 x 5 in one gate: a verdict on any", f"{share:.1%}")


if __name__ == "__main__":
    main()
