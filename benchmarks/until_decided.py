"""How often stopping early gives a wrong verdict, and what it saves on the graph study.

NumPy draws the studies, and the product's own SQL judges them at the looks that a run takes.
docs/statistics.md has the tables.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
from _judging import MARGIN, judge

from whyloop.analysis import attribute, connect, decided
from whyloop.runners import Study, run
from whyloop.runners.execution.early_stopping import round_ends
from whyloop.traces import Store

RUNS = 4000
TASKS = 1000

# Each contrast's chance of a win and of a loss in one sample, and the samples of a task.
SCENARIOS = {
    "No effect, half the tasks flip": ([(0.25, 0.25)], 1),
    "No effect, a tenth flip": ([(0.05, 0.05)], 1),
    "No effect, five samples": ([(0.25, 0.25)], 5),
    "Three contrasts, no effect": ([(0.25, 0.25)] * 3, 1),
    "Just past the margin: 0.051": ([(0.101, 0.05)], 1),
    "Effect of 0.1": ([(0.2, 0.1)], 1),
    "Effect of 0.3": ([(0.4, 0.1)], 1),
    "Three contrasts: 0, 0.1 and 0.3": ([(0.01, 0.01), (0.2, 0.1), (0.4, 0.1)], 1),
}

# Whether each rule is that for repeated looks, and when it looks.
RULES = {
    "--until-decided": (True, list(round_ends(TASKS))),
    "peeking": (False, list(round_ends(TASKS))),
    "one look": (False, [TASKS]),
}


def simulate(
    connection: duckdb.DuckDBPyConnection, contrasts: np.ndarray, truth: np.ndarray, rule: str
) -> Counter[str]:
    """Stop each run at its first look with no undecided contrast, and count how it stands there."""
    is_watched, looks = RULES[rule]
    counts: Counter[str] = Counter()
    for tasks in looks:
        if not len(contrasts):
            break
        found = judge(connection, contrasts[:, :, :tasks], is_watched=is_watched)
        verdict = found["verdict"]
        is_decided = (verdict != "undecided").all(axis=1)
        stops = is_decided | (tasks == TASKS)
        is_wrong = (
            (verdict == "helps") & (truth <= 0)
            | (verdict == "hurts") & (truth >= 0)
            | (verdict == "no effect") & (abs(truth) > MARGIN)
        )
        covers = (found["ci_low"] <= truth) & (truth <= found["ci_high"])
        counts.update(
            wrong=is_wrong[stops].any(axis=1).sum(),
            covered=covers[stops].mean(axis=1).sum(),
            decided=is_decided.sum(),
            tasks=tasks * stops.sum(),
        )
        contrasts = contrasts[~stops]
    return counts


def error_rates(connection: duckdb.DuckDBPyConnection) -> None:
    print(f"Each cell: {' / '.join(RULES)}\n")
    print(
        "| Truth | Wrong verdict, % | Interval covers, % | Decided, % | Mean tasks |\n|---|---|---|---|---|"
    )
    for number, (name, (chances, samples)) in enumerate(SCENARIOS.items()):
        wins, losses = np.array(chances).T[:, :, None]
        rng, contrasts = np.random.default_rng(number), np.zeros((RUNS, len(chances), TASKS))
        for _ in range(samples):
            draw = rng.random(contrasts.shape)
            contrasts += (draw < wins).astype(float) - (draw >= 1 - losses)
        counts = [simulate(connection, contrasts / samples, (wins - losses).ravel(), rule) for rule in RULES]
        cells = [
            *(
                [f"{100 * each[key] / RUNS:.1f}" for each in counts]
                for key in ("wrong", "covered", "decided")
            ),
            [f"{each['tasks'] / RUNS:,.0f}" for each in counts],
        ]
        print(f"| {name} | {' | '.join(map(' / '.join, cells))} |", flush=True)


def graph_study(store: Store, until: Callable[..., object] | None, seed: int) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    progress = run(Study.load("graph", share=False, seed=seed), store, until=until)
    seconds = f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s CPU"
    verdicts = ", ".join(" ".join(row) for row in attribute(store).select("factor, verdict").fetchall())
    return f"{progress.played} of {progress.planned} episodes in {seconds}: {verdicts}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        error_rates(connect(Store(scratch)))
        run(Study.load("graph", limit=1), Store(Path(scratch, "policies")))
        print(f"\ngraph, plain: {graph_study(Store(Path(scratch, 'plain')), None, 0)}")
        for seed in range(3):
            store = Store(Path(scratch, f"seed-{seed}"))
            print(f"graph, until decided, seed {seed}: {graph_study(store, decided, seed)}")


if __name__ == "__main__":
    main()
