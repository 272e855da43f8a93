"""How often the intervals cover the truth, and how often a factor with no effect gets a verdict.

NumPy draws the studies, and the product's own SQL judges them. docs/statistics.md has the table.
"""

import tempfile
from collections.abc import Callable
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa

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


def noisy(effect: float) -> Scenario:
    """Tasks differ in difficulty, and the arms are sampled independently."""

    def draw(rng: np.random.Generator, shape: tuple[int, int], samples: int) -> np.ndarray:
        rate = rng.uniform(0, 1 - effect, shape)
        return (rng.binomial(samples, rate + effect) - rng.binomial(samples, rate)) / samples

    return draw


def cancels_out(rng: np.random.Generator, shape: tuple[int, int], samples: int) -> np.ndarray:
    """The factor suits some tasks and harms others as much."""
    rate = rng.uniform(0, 1, shape)
    return (rng.binomial(samples, rate) - rng.binomial(samples, 1 - rate)) / samples


def simulate(
    connection: duckdb.DuckDBPyConnection, scenario: Scenario, truth: float, *, tasks: int, samples: int
) -> tuple[float, float]:
    """The share of runs whose interval covers `truth`, and the share called `helps` or `hurts`."""
    contrasts = scenario(np.random.default_rng([tasks, samples]), (RUNS, tasks), samples)
    drawn = pa.table({"effect_id": np.arange(RUNS).repeat(tasks), "contrast": contrasts.ravel()})
    connection.register("drawn", drawn)
    [shares] = connection.execute(f"""
        with
            bounded as (select *, 1 as bound from drawn),
            estimated as (
                select *, effect_id as family, 0.05 as margin, 1 as better, true as is_sound
                from _estimates('bounded')
            )
        select avg(({truth} between ci_low and ci_high)::int), avg((verdict in ('helps', 'hurts'))::int)
        from _verdicts('estimated')
    """).fetchall()
    return shares


def main() -> None:
    print("| Tasks | Samples | Cover: only helps | Cover: noisy | False: noisy | False: cancels out |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as empty:
        connection = connect(Store(empty))
        for tasks in TASKS:
            for samples in SAMPLES:
                run = partial(simulate, connection, tasks=tasks, samples=samples)
                shares = [
                    min(run(only_helps(effect), effect)[0] for effect in EFFECTS),
                    min(run(noisy(effect), effect)[0] for effect in (0, 0.1, 0.3)),
                    run(noisy(0), 0)[1],
                    run(cancels_out, 0)[1],
                ]
                print(f"| {tasks} | {samples} | " + " | ".join(f"{share:.1%}" for share in shares) + " |")


if __name__ == "__main__":
    main()
