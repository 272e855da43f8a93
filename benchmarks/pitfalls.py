"""How often a change that does nothing gets a verdict where the data invite one, and a real one is found.

Many studies are imported as one table of outcomes, and `attribution` reads it as it would a user's, with no
option.

With `--trials 2000`, this benchmark draws 2,000 studies of each kind of data that invites a false verdict,
imports them, and asks with no option. An answer is false if any of its rows is `helps` or `hurts`.

    A change with no effect                                                          False verdicts
    30% of one arm's failures are errors, on 100 x 1                                 1.9%
    30% of one arm's failures are errors, on 50 x 5                                  1.2%
    One arm's failures are played again, on 40 tasks                                 1.6%
    One arm's failures are played again, on 200 tasks                                2.4%
    One arm's failures are played again, on 40 tasks, and a second failure is lost   2.1%
    One arm's failures are played again, on 200 tasks, and a second failure is lost  2.4%
    10 repositories of 20 tasks                                                      2.1%
    10 repositories of 3 to 92 tasks                                                 4.3%
    SWE-bench's 500 tasks, where a repository gains or loses up to 0.2               4.6%
    Three reruns of 40 tasks as replicates                                           3.9%
    Five environments of 200                                                         3.0%
    Ten environments of 60                                                           3.1%
    Costs, where 2% of both arms' episodes run away                                  2.4%
    Costs, where 2% of one arm's run away and its others are cheaper                 3.2%
    The same, with costs that otherwise vary by only 10%                             12.8%

The costs are those of 100 tasks. An episode's cost varies by about 50%, and one that runs away costs 20 times
as much. The last row is a rare disaster: one study in eight draws no runaway, and reports a saving that is
real on 98% of episodes, though the geometric mean over all of them is unchanged.

    A real effect                                              Found
    A gain of 0.1 in each of SWE-bench's repositories          67.0%
    A gain of 0 to 0.2, by repository                          39.6%
    A gain of 0.1 in one of five environments of 200           34.7%
    A saving of 20% on 100 tasks                               85.7%
    A saving of 20%, where 2% of both arms' episodes run away  57.6%
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _simulated import trials
from calibration import print_row

from whyloop.analysis import connect
from whyloop.traces import Store, import_traces

BATCH = 1000
UNEVEN = [92, 30, 18, 14, 12, 10, 8, 8, 5, 3]
# The tasks in each repository of SWE-bench Verified.
SWE_BENCH = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]
RUNAWAY = 20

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


def grouped(rng: np.random.Generator, runs: int, sizes: list[int], spread: float = 0.3) -> pd.DataFrame:
    """The change suits some repositories and harms others as much. A column names them."""
    repo = np.arange(len(sizes)).repeat(sizes)
    rates, suits = rng.uniform(0.3, 0.7, (runs, len(repo))), rng.uniform(-spread, spread, (runs, len(sizes)))
    episodes = pd.concat([played(rng, "old", rates), played(rng, "new", rates + suits[:, repo])])
    return episodes.assign(repo=repo[episodes.task_id])


def swe_bench(rng: np.random.Generator, runs: int, gain: float = 0, spread: float = 0) -> pd.DataFrame:
    """Only the tasks' ids name their repositories. In each the gain is within `spread` of its mean."""
    repo = np.arange(len(SWE_BENCH)).repeat(SWE_BENCH)
    rates = rng.uniform(spread, 1 - gain - spread, (runs, len(repo)))
    gains = gain + rng.uniform(-spread, spread, (runs, len(SWE_BENCH)))
    episodes = pd.concat([played(rng, "old", rates), played(rng, "new", rates + gains[:, repo])])
    ids = np.array([f"owner__repo{own}-{task}" for task, own in enumerate(repo)], object)
    return episodes.assign(task_id=ids[episodes.task_id])


def reruns_as_replicates(rng: np.random.Generator, runs: int) -> pd.DataFrame:
    rates = rng.random((runs, 40))
    episodes = pd.concat([played(rng, "old", rates, 3), played(rng, "new", 1 - rates, 3)])
    return episodes.rename(columns={"sample": "replicate"})


def environments(
    rng: np.random.Generator, runs: int, count: int, tasks: int, gain: float = 0
) -> pd.DataFrame:
    """Each study has several environments, and the change has its gain in the first."""
    gains = np.where(np.arange(runs * count) % count == 0, gain, 0)[:, None]
    rates = (1 - gains) * rng.random((runs * count, tasks))
    episodes = pd.concat([played(rng, "old", rates), played(rng, "new", rates + gains)])
    names = np.array([f"{study}/{env}" for study in range(runs) for env in range(count)], object)
    return episodes.assign(env=names[episodes.env])


def costs(
    rng: np.random.Generator,
    runs: int,
    ratio: float = 1,
    runaways: tuple[float, float] = (0, 0),
    noise: float = 0.5,
) -> pd.DataFrame:
    """On 100 tasks, the new arm's usual cost is `ratio` times the old one's.

    `runaways` has each arm's share of episodes that cost `RUNAWAY` times as much, and `noise` is the
    standard deviation of an episode's logarithm.
    """
    sizes, arms = rng.lognormal(0, 1, (runs, 100)), []
    for arm, usual, share in zip(("old", "new"), (sizes, ratio * sizes), runaways, strict=True):
        dollars = usual * rng.lognormal(0, noise, sizes.shape)
        dollars[rng.random(sizes.shape) < share] *= RUNAWAY
        arms.append(played(rng, arm, np.ones(sizes.shape)).assign(cost_usd=dollars.ravel()))
    return pd.concat(arms)


FALSE: dict[str, Pitfall] = {
    "30% of one arm's failures are errors, on 100 x 1": partial(failures_as_errors, tasks=100, samples=1),
    "30% of one arm's failures are errors, on 50 x 5": partial(failures_as_errors, tasks=50, samples=5),
    **{
        f"One arm's failures are played again, on {tasks} tasks{note}": partial(
            failures_played_again, tasks=tasks, numbered=not note
        )
        for note in ("", ", and a second failure is lost")
        for tasks in (40, 200)
    },
    "10 repositories of 20 tasks": partial(grouped, sizes=[20] * 10),
    "10 repositories of 3 to 92 tasks": partial(grouped, sizes=UNEVEN),
    "SWE-bench's 500 tasks, where a repository gains or loses up to 0.2": partial(swe_bench, spread=0.2),
    "Three reruns of 40 tasks as replicates": reruns_as_replicates,
    "Five environments of 200": partial(environments, count=5, tasks=200),
    "Ten environments of 60": partial(environments, count=10, tasks=60),
    "Costs, where 2% of both arms' episodes run away": partial(costs, runaways=(0.02, 0.02)),
    "Costs, where 2% of one arm's run away and its others are cheaper": partial(
        costs, ratio=RUNAWAY**-0.02, runaways=(0, 0.02)
    ),
    "The same, with costs that otherwise vary by only 10%": partial(
        costs, ratio=RUNAWAY**-0.02, runaways=(0, 0.02), noise=0.1
    ),
}
TRUE: dict[str, Pitfall] = {
    "A gain of 0.1 in each of SWE-bench's repositories": partial(swe_bench, gain=0.1),
    "A gain of 0 to 0.2, by repository": partial(swe_bench, gain=0.1, spread=0.1),
    "A gain of 0.1 in one of five environments of 200": partial(environments, count=5, tasks=200, gain=0.1),
    "A saving of 20% on 100 tasks": partial(costs, ratio=0.8),
    "A saving of 20%, where 2% of both arms' episodes run away": partial(
        costs, ratio=0.8, runaways=(0.02, 0.02)
    ),
}


def share_of_studies(episodes: pd.DataFrame, condition: str) -> float:
    """Import studies, and give the share of their answers in which some row meets a SQL condition."""
    metric = "dollars" if "cost_usd" in episodes else "solved"
    with tempfile.TemporaryDirectory() as folder:
        episodes.to_parquet(table := Path(folder, "episodes.parquet"), index=False)
        import_traces(table, store := Store(Path(folder, "store")))
        with connect(store) as connection:
            connection.execute("set enable_progress_bar = false")
            connection.execute("create or replace macro _family(env) as split_part(env, '/', 1)")
            [(share,)] = connection.execute(f"""
                select avg(is_met::int) from (
                    select bool_or({condition}) as is_met from attribution('scaffold', 'old', '{metric}')
                    group by _family(env)
                )
            """).fetchall()
    return share


def simulate(pitfall: Pitfall, condition: str, runs: int) -> float:
    rng, batch = np.random.default_rng(0), min(runs, BATCH)
    return float(np.mean([share_of_studies(pitfall(rng, batch), condition) for _ in range(runs // batch)]))


def false_verdicts(name: str, runs: int) -> float:
    return simulate(FALSE[name], "verdict in ('helps', 'hurts')", runs)


def found(name: str, runs: int) -> float:
    """Only a study's first environment has the effect."""
    return simulate(TRUE[name], "verdict = 'helps' and split_part(env, '/', 2) in ('', '0')", runs)


def main(runs: int) -> None:
    for heading, names, measure in [("False verdicts", FALSE, false_verdicts), ("Found", TRUE, found)]:
        print(f"\n| Study | {heading} |\n|---|---|")
        for name in names:
            print_row(name, f"{measure(name, runs):.1%}")


if __name__ == "__main__":
    main(trials(__doc__, default=100))
