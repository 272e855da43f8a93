"""How often `--fail-on worse` passes a harmless change, and one that loses just the margin on the suite.

NumPy draws the studies, and the product's own SQL judges them.

With `--trials 4000`, this benchmark draws 4,000 gates for each cell. An episode that a change does not touch
has the same outcome in both arms. The last column is for the harmless change.

    Suite                                                    A harmless        A loss of 0.05     Mean samples
                                                             change passes     passes
    50 noisy tasks, 24 samples                               89.8%             2.1%               24
    50 noisy tasks, until decided within 24 samples          83.0%             2.0%               14.3
    50 steady tasks, 12 samples                              87.8%             2.5%               12
    200 steady tasks, 1 sample, a tenth of episodes touched  97.7%             1.3%               1
    50 noisy tasks, 8 samples, 30% of episodes touched       90.3%             2.5%               8
"""

from typing import NamedTuple

import numpy as np
from _growing import at_each_look, changed, difficulties, played
from _simulated import trials

from whyloop.runners.execution.early_stopping import round_ends

MARGIN = 0.05


class Suite(NamedTuple):
    agent: str
    tasks: int
    samples: int
    until_decided: bool = False
    touched: float = 1
    """The share of episodes that the change reaches. In the others, both arms have the same outcome."""


SUITES = {
    "50 noisy tasks, 24 samples": Suite("noisy", 50, 24),
    "50 noisy tasks, until decided within 24 samples": Suite("noisy", 50, 24, until_decided=True),
    "50 steady tasks, 12 samples": Suite("steady", 50, 12),
    "200 steady tasks, 1 sample, a tenth of episodes touched": Suite("steady", 200, 1, touched=0.1),
    "50 noisy tasks, 8 samples, 30% of episodes touched": Suite("noisy", 50, 8, touched=0.3),
}


def passes(suite: Suite, loss: float, seed: int, runs: int) -> tuple[float, float]:
    """Return the share of gates that pass, and their mean samples of a task."""
    rng = np.random.default_rng(seed)
    old = difficulties(rng, suite.agent, runs, suite.tasks)
    new = changed(old, -loss / suite.touched, old.mean(axis=1, keepdims=True))
    solved = played(rng, old, new, suite.samples)
    is_touched = rng.random(solved[:, 0].shape) < suite.touched
    solved[:, 1] = np.where(is_touched, solved[:, 1], solved[:, 0])
    ends = list(round_ends(suite.samples, smallest=1)) if suite.until_decided else [suite.samples]
    standings, samples = at_each_look(solved, ends, until_decided=suite.until_decided, is_gate=True)
    return np.mean(standings == "passes"), samples.mean()


def main(runs: int) -> None:
    print("| Suite | A harmless change passes | A loss of 0.05 passes | Mean samples |\n|---|---|---|---|")
    for seed, (name, suite) in enumerate(SUITES.items()):
        harmless, samples = passes(suite, 0, seed, runs)
        harmful, _ = passes(suite, MARGIN, seed, runs)
        print(f"| {name} | {harmless:.1%} | {harmful:.1%} | {samples:.3g} |", flush=True)


if __name__ == "__main__":
    main(trials(__doc__, default=400))
