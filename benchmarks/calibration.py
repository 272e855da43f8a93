"""How often intervals cover the truth, and how often a factor gets a verdict, with an effect or none.

NumPy draws the studies, and the product's own SQL judges them, beside scipy's paired t-test.
docs/statistics.md has the tables.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
from _judging import judge
from scipy import stats

from whyloop.analysis import connect
from whyloop.traces import Store

RUNS = 10_000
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
    runs: int = RUNS,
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


def main() -> None:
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
                run = partial(simulate, connection, tasks=tasks, samples=samples)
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
            found = simulate(connection, *setting)
            print_row(name, called(found), covered(found))


if __name__ == "__main__":
    main()
