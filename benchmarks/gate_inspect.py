"""The same gates in whyloop, and in Inspect AI with its cache on, after a model has drifted.

Both record the base, and then gate harmless changes. Inspect keeps the base's log and plays only the
change, and `traces attribute` judges both sides. The published figures take `--trials 10`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from _growing import difficulties
from _processes import HERE, PEER_PYTHON, Cost, measure
from _repository import Model, judged, repository, serving
from _simulated import trials

from whyloop.traces import Store, import_traces

TASKS, STEPS, TOUCHED = 120, 4, 0.5
DRIFT = 0.15
"""Ten gates are too few to show the false alarms of a smaller drift, which gate_drift.py counts."""


class Gates(NamedTuple):
    calls: int
    costs: list[Cost]
    false_alarms: int


def new_model() -> Model:
    return Model(difficulties(np.random.default_rng(0), "steady", 1, TASKS)[0].tolist(), STEPS, seed=0)


def ourselves(wordings: list[str]) -> Gates:
    model = new_model()
    with repository(model, TASKS, STEPS, TOUCHED) as repo:
        repo.record()
        model.drift, model.calls = DRIFT, 0
        rows = [repo.gate(wording, "hurts") for wording in wordings]
        return Gates(model.calls, repo.costs[1:], sum(not row["passed"] for row in rows))


def inspect(wordings: list[str]) -> Gates:
    model = new_model()
    with tempfile.TemporaryDirectory() as scratch, serving(model) as url:

        def play(wording: str) -> Cost:
            sizes = [str(size) for size in (TASKS, STEPS, round(10 * TOUCHED))]
            home = {"HOME": scratch, "INSPECT_CACHE_DIR": f"{scratch}/cache", "PATH": os.environ["PATH"]}
            script = HERE / "peers" / "inspect_gate.py"
            return measure([PEER_PYTHON, script, url, f"{scratch}/logs", wording, *sizes], env=home)

        base = json.loads(play("Found.").output)
        model.drift, model.calls = DRIFT, 0
        changes = [play(wording) for wording in wordings]
    alarms = sum(not passes(base, json.loads(change.output)) for change in changes)
    return Gates(model.calls, changes, alarms)


def passes(base: dict[str, bool], change: dict[str, bool]) -> bool:
    sides = {"base": base, "change": change}
    rows = [f"qa,m,{name},{task},{solved}" for name, own in sides.items() for task, solved in own.items()]
    with tempfile.TemporaryDirectory() as folder:
        table, store = Path(folder, "outcomes.csv"), Store(Path(folder, "store"))
        table.write_text("\n".join(["env,model,scaffold,task_id,solved", *rows]))
        import_traces(table, store)
        return judged(store.path, "hurts", "--baseline", "base")["passed"]


def main(gates: int) -> None:
    if not PEER_PYTHON.exists():
        sys.exit("This needs Inspect AI. Run .ci/run, and then: make bench")
    print("| Side | Calls in a gate | Seconds | Seconds of CPU | False alarms |\n|---|---|---|---|---|")
    for name, side in {"Inspect AI, with its cache": inspect, "whyloop": ourselves}.items():
        calls, costs, alarms = side([f"Found, in wording {gate}." for gate in range(gates)])
        wall_s, cpu_s = np.median([(cost.wall_s, cost.cpu_s) for cost in costs], axis=0)
        print(
            f"| {name} | {calls / gates:,.0f} | {wall_s:.1f} | {cpu_s:.1f} | {alarms} of {gates} |",
            flush=True,
        )


if __name__ == "__main__":
    main(trials(__doc__, default=1))
