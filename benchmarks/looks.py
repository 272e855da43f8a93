"""How often a study that grows while it is `undecided` ends in a wrong verdict, or finds a true effect.

NumPy draws the studies, and the product's own SQL judges them at each look.

With `--trials 10000`, this benchmark draws 10,000 studies for each row, and adds tasks until each has a
verdict. The four looks are at 50, 100, 200 and 400 tasks, and the 19 at every 20 from 40 to 400. The noisy
agent is fitted to gpt-4o on tau-bench, and the steady one to SWE-bench's leaderboard.

    Study                                            Wrong verdict  `helps` or `hurts`
    4 looks, noisy agent, no effect                  2.8%           2.8%
    4 looks, noisy agent, a gain of 0.1              0.0%           69.3%
    4 looks, uniform tasks, a gain of 0.1            0.0%           66.2%
    4 looks, steady agent, a loss of 0.051           0.1%           28.2%
    4 looks, 3 samples, gains and losses cancel out  4.6%           4.6%
    19 looks, noisy agent, no effect                 2.8%           2.8%
"""

from typing import NamedTuple

import numpy as np
from _growing import at_each_look, changed, difficulties, is_wrong, mean_of, played
from _simulated import trials

DOUBLING = [50, 100, 200, 400]
BY_TWENTY = list(range(40, 401, 20))


class Habit(NamedTuple):
    looks: list[int]
    agent: str
    effect: float
    samples: int = 1
    reshuffles: bool = False
    """The change suits some tasks and harms others as much."""


HABITS = {
    "4 looks, noisy agent, no effect": Habit(DOUBLING, "noisy", 0),
    "4 looks, noisy agent, a gain of 0.1": Habit(DOUBLING, "noisy", 0.1),
    "4 looks, uniform tasks, a gain of 0.1": Habit(DOUBLING, "uniform", 0.1),
    "4 looks, steady agent, a loss of 0.051": Habit(DOUBLING, "steady", -0.051),
    "4 looks, 3 samples, gains and losses cancel out": Habit(DOUBLING, "noisy", 0, 3, reshuffles=True),
    "19 looks, noisy agent, no effect": Habit(BY_TWENTY, "noisy", 0),
}


def verdicts(habit: Habit, seed: int, runs: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    old, other = (difficulties(rng, habit.agent, runs, habit.looks[-1]) for _ in range(2))
    new = other if habit.reshuffles else changed(old, habit.effect, mean_of(habit.agent))
    return at_each_look(played(rng, old, new, habit.samples), habit.looks)[0]


def main(runs: int) -> None:
    print("| Study | Wrong verdict | `helps` or `hurts` |\n|---|---|---|")
    for seed, (name, habit) in enumerate(HABITS.items()):
        found = verdicts(habit, seed, runs)
        shown = np.isin(found, ["helps", "hurts"])
        print(f"| {name} | {is_wrong(found, habit.effect).mean():.1%} | {shown.mean():.1%} |", flush=True)


if __name__ == "__main__":
    main(trials(__doc__, default=1000))
