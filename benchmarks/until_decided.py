"""What stopping early saves beside a fixed run of equal power, and how often it errs.

NumPy draws the studies, and the product's own SQL judges them at the looks that a run takes.

With `--trials 4000`, this benchmark draws 4,000 studies for each row. Their cap is planned for a loss of 0.1,
and the fixed run has as many tasks as give it the same power at that loss.

    Agent   Loss  Wrong verdict  `hurts`  Mean tasks  Fixed run  Saving
    noisy   0     3.8%           2.2%     212 of 300  275        1.30x
    noisy   0.1   0.0%           81.8%    204 of 300  275        1.35x
    noisy   0.2   0.0%           100.0%   103 of 300  275        2.68x
    noisy   0.3   0.0%           100.0%   68 of 300   275        4.05x
    steady  0     3.3%           1.8%     145 of 200  180        1.24x
    steady  0.1   0.0%           77.7%    142 of 200  180        1.27x
    steady  0.2   0.0%           99.9%    82 of 200   180        2.19x
    steady  0.3   0.0%           100.0%   57 of 200   180        3.15x
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from _growing import at_each_look, changed, difficulties, is_wrong, mean_of, played
from _simulated import trials

from whyloop.analysis import attribute, decided
from whyloop.runners import Study, run
from whyloop.runners.execution.early_stopping import round_ends
from whyloop.traces import Store

PLANNED_LOSS = 0.1
# With about so many tasks, each agent's planned loss is found in four studies of five.
CAPS = {"noisy": 300, "steady": 200}


def drawn(agent: str, loss: float, seed: int, runs: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    old = difficulties(rng, agent, runs, CAPS[agent])
    return played(rng, old, changed(old, -loss, mean_of(agent)))


def stopped(solved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each study's last verdict, and the tasks that it played."""
    return at_each_look(solved, list(round_ends(solved.shape[2])), until_decided=True)


def fixed_size(solved: np.ndarray, power: float) -> float:
    """Find the tasks with which a plain run of the same studies has this power."""
    sizes = [solved.shape[2] * tenths // 10 for tenths in (7, 8, 9, 10)]
    powers = [np.mean(at_each_look(solved, [size])[0] == "hurts") for size in sizes]
    assert powers[0] <= power <= powers[-1]
    return float(np.interp(power, powers, sizes))


def savings(runs: int) -> None:
    print("| Agent | Loss | Wrong verdict | `hurts` | Mean tasks | Fixed run | Saving |\n" + "|---" * 7 + "|")
    for seed, agent in enumerate(CAPS):
        results = {loss: stopped(drawn(agent, loss, seed, runs)) for loss in (0, PLANNED_LOSS, 0.2, 0.3)}
        power = np.mean(results[PLANNED_LOSS][0] == "hurts")
        fixed = fixed_size(drawn(agent, PLANNED_LOSS, seed, runs), power)
        for loss, (verdicts, tasks) in results.items():
            rates = f"{is_wrong(verdicts, -loss).mean():.1%} | {np.mean(verdicts == 'hurts'):.1%}"
            sizes = f"{tasks.mean():.0f} of {CAPS[agent]} | {fixed:.0f} | {fixed / tasks.mean():.2f}x"
            print(f"| {agent} | {loss} | {rates} | {sizes} |", flush=True)


def graph_study(store: Store, until: Callable[..., object] | None, seed: int) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    progress = run(Study.load("graph", share=False, seed=seed), store, until=until)
    seconds = f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s CPU"
    verdicts = ", ".join(" ".join(row) for row in attribute(store).select("factor, verdict").fetchall())
    return f"{progress.played} of {progress.planned} episodes in {seconds}: {verdicts}"


def main(runs: int) -> None:
    savings(runs)
    with tempfile.TemporaryDirectory() as scratch:
        run(Study.load("graph", limit=1), Store(Path(scratch, "policies")))
        print(f"\ngraph, plain: {graph_study(Store(Path(scratch, 'plain')), None, 0)}")
        for seed in range(3):
            store = Store(Path(scratch, f"seed-{seed}"))
            print(f"graph, until decided, seed {seed}: {graph_study(store, decided, seed)}")


if __name__ == "__main__":
    main(trials(__doc__, default=1000))
