"""How often intervals cover the truth, and how often a factor gets a verdict, with an effect or none.

NumPy draws the studies, and the product's own SQL judges them, beside scipy's paired t-test.

With `--trials 10000`, this benchmark draws 10,000 seeded studies for each setting and judges them with the
same SQL. Each cell has two figures, in percent: whyloop / a paired t-test.

    Tasks  Samples  Cover: only      Cover: noisy  False: noisy  False: cancels   Power: 0.1     Power: 0.3
                    helps                                        out
    20     1        93.2 / 63.9      95.6 / 94.1   1.5 / 4.5     2.5 / 5.9        5.0 / 10.4     40.3 / 53.3
    20     5        93.0 / 87.6      96.9 / 94.4   2.0 / 5.0     3.8 / 4.7        24.1 / 35.8    98.7 / 99.4
    33     1        95.3 / 81.4      96.0 / 94.7   2.2 / 3.6     2.9 / 5.5        9.7 / 14.3     68.9 / 76.5
    33     5        95.7 / 91.5      97.1 / 94.8   2.8 / 5.0     4.1 / 4.8        45.0 / 54.6    100.0 / 100.0
    60     1        94.0 / 94.3      95.2 / 94.7   2.8 / 5.2     3.5 / 5.1        18.0 / 25.6    93.4 / 96.0
    60     5        95.9 / 94.0      96.7 / 94.9   3.3 / 5.1     4.8 / 5.2        77.0 / 81.8    100.0 / 100.0
    200    1        94.2 / 92.6      95.3 / 95.2   3.6 / 4.7     4.2 / 5.1        60.0 / 64.5    100.0 / 100.0
    200    5        96.1 / 94.6      95.6 / 94.6   4.3 / 5.0     4.9 / 5.0        100.0 / 100.0  100.0 / 100.0

*Cover* is the share of 95% intervals that hold the true effect, at the worst effect tried. *False* is the
share of studies in which a factor with no mean effect is called `helps` or `hurts`. *Power* is that share for
a true effect of the size given, in the noisy setting.

- *Only helps*: each sample turns from a failure into a success with a fixed chance, and none the other way.
  Seven effects from 0.05 to 0.9 are tried. With one sample, a test computes the coverage exactly at every
  effect in steps of 0.001: the worst is 92.7%, at 20 tasks and an effect near 0.2.
- *Noisy*: tasks are uniform in difficulty and the arms are sampled independently, at effects of 0, 0.1 and
  0.3.
- *Cancels out*: the factor suits some tasks and harms others as much.

The t-test finds somewhat more, and pays for it with intervals that miss far too often when few tasks move.
The same script tries other settings:

    Truth                                                                          Called `helps`  Cover
                                                                                   or `hurts`
    A score gains 0.03, sd 0.05, on 50 tasks                                       97.8 / 98.6     98.2 / 94.7
    The solve rate gains 0.1, on 30 tasks x 10 samples, most of them easy or hard  79.9 / 87.4     97.4 / 95.7
    The same, with tasks uniform in difficulty                                     71.4 / 80.0     97.2 / 94.9
    It gains 0.05 and never loses, on 33 x 5                                       71.2 / 93.8     99.9 / 91.5
    No effect on a score, sd 0.05, on 50 tasks                                     3.3 / 5.3       96.7 / 94.7
    No effect on the solve rate, on 30 x 10                                        2.4 / 5.1       97.6 / 94.9
    No mean effect: 3% of 30 tasks lose 0.97, and the rest gain 0.03               40.4 / 40.4     59.6 / 59.6
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
from _judging import judge
from _simulated import trials
from scipy import stats

from whyloop.analysis import connect
from whyloop.traces import Store

TASKS = (20, 33, 60, 200)
SAMPLES = (1, 5)
EFFECTS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)

# Draws each task's contrast, for an array of (runs, tasks) and a number of samples.
Scenario = Callable[[np.random.Generator, tuple[int, int], int], np.ndarray]


def only_helps(effect: float) -> Scenario:
    """Each sample is turned from a failure into a success with this chance, and none the other way."""
    return lambda rng, shape, samples: rng.binomial(samples, effect, shape) / samples


def noisy(effect: float, evenness: float = 1) -> Scenario:
    """Tasks differ in difficulty, and the arms are sampled independently.

    Difficulty is uniform, and with an `evenness` below 1 most tasks are easy or hard.
    """

    def draw(rng: np.random.Generator, shape: tuple[int, int], samples: int) -> np.ndarray:
        rate = (1 - effect) * rng.beta(evenness, evenness, shape)
        return (rng.binomial(samples, rate + effect) - rng.binomial(samples, rate)) / samples

    return draw


def cancels_out(rng: np.random.Generator, shape: tuple[int, int], samples: int) -> np.ndarray:
    """The factor suits some tasks and harms others as much."""
    rate = rng.uniform(0, 1, shape)
    return (rng.binomial(samples, rate) - rng.binomial(samples, 1 - rate)) / samples


def score_gain(effect: float) -> Scenario:
    return lambda rng, shape, _: rng.normal(effect, 0.05, shape)


def rare_disaster(rng: np.random.Generator, shape: tuple[int, int], _: int) -> np.ndarray:
    return np.where(rng.random(shape) < 0.03, -0.97, 0.03)


# Each has its truth, tasks and samples.
OTHERS = {
    "A score gains 0.03, sd 0.05, on 50 tasks": (score_gain(0.03), 0.03, 50, 1),
    "The solve rate gains 0.1, on 30 tasks x 10 samples, most of them easy or hard": (
        noisy(0.1, 0.5),
        0.1,
        30,
        10,
    ),
    "The same, with tasks uniform in difficulty": (noisy(0.1), 0.1, 30, 10),
    "It gains 0.05 and never loses, on 33 x 5": (only_helps(0.05), 0.05, 33, 5),
    "No effect on a score, sd 0.05, on 50 tasks": (score_gain(0), 0, 50, 1),
    "No effect on the solve rate, on 30 x 10": (noisy(0), 0, 30, 10),
    "No mean effect: 3% of 30 tasks lose 0.97, and the rest gain 0.03": (rare_disaster, 0, 30, 1),
}


class Shares(NamedTuple):
    """Of the runs: those whose interval covers the truth, and those called `helps` or `hurts`."""

    covered: float
    called: float
    t_covered: float
    t_called: float


def simulate(
    connection: duckdb.DuckDBPyConnection,
    scenario: Scenario,
    truth: float,
    tasks: int,
    samples: int,
    runs: int,
) -> Shares:
    contrasts = scenario(np.random.default_rng([tasks, samples]), (runs, tasks), samples)
    ours = judge(connection, contrasts[:, None, :])
    with warnings.catch_warnings(action="ignore"):  # A t-test has no answer where every contrast is 0.
        t_test = stats.ttest_1samp(contrasts, 0, axis=1)
        t_low, t_high = t_test.confidence_interval()
    return Shares(
        np.mean((ours["ci_low"] <= truth) & (truth <= ours["ci_high"])),
        np.mean(np.isin(ours["verdict"], ["helps", "hurts"])),
        np.mean((t_low <= truth) & (truth <= t_high)),
        np.mean(t_test.pvalue < 0.05),
    )


def covered(*found: Shares) -> str:
    return (
        f"{100 * min(each.covered for each in found):.1f} / {100 * min(each.t_covered for each in found):.1f}"
    )


def called(found: Shares) -> str:
    return f"{100 * found.called:.1f} / {100 * found.t_called:.1f}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as empty:
        connection = connect(Store(empty))
        print("Each cell, in %: whyloop / a paired t-test\n")
        print_row(
            *("Tasks", "Samples", "Cover: only helps", "Cover: noisy"),
            *("False: noisy", "False: cancels out", "Power: 0.1", "Power: 0.3"),
        )
        print("|---" * 8 + "|")
        for tasks in TASKS:
            for samples in SAMPLES:
                run = partial(simulate, connection, tasks=tasks, samples=samples, runs=runs)
                null, small, large = (run(noisy(effect), effect) for effect in (0, 0.1, 0.3))
                print_row(
                    tasks,
                    samples,
                    covered(*(run(only_helps(effect), effect) for effect in EFFECTS)),
                    covered(null, small, large),
                    *map(called, [null, run(cancels_out, 0), small, large]),
                )
        print("\n| Truth | Called `helps` or `hurts` | Cover |\n|---|---|---|")
        for name, setting in OTHERS.items():
            found = simulate(connection, *setting, runs)
            print_row(name, called(found), covered(found))


if __name__ == "__main__":
    main(trials(__doc__, default=1000))
