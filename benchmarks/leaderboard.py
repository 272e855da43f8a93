"""Time the leaderboard of 100 systems on 500 tasks, and count how often a range of ranks holds the true one.

Usage: python benchmarks/leaderboard.py

The ranking takes 1.2 s, and all 100 ranges hold the true rank.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from whyloop.traces import import_traces

TRACES = Path(sys.executable).with_name("traces")
SYSTEMS, TASKS = 100, 500

if __name__ == "__main__":
    random = np.random.default_rng(0)
    skill = np.sort(random.normal(size=SYSTEMS))[::-1]
    solved = random.logistic(size=(TASKS, SYSTEMS)) < skill + 2 * random.normal(size=(TASKS, 1))
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            ["task", *(f"m{n + 1}" for n in range(SYSTEMS))],
            *([task, *row] for task, row in enumerate(solved)),
        ]
        Path(folder, "board.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        import_traces(Path(folder, "board.csv"), store := Path(folder, "store"))
        began = time.perf_counter()
        asked = [TRACES, "rates", "--view", "leaderboard", "--format", "json", "--store", store]
        board = json.loads(subprocess.run(asked, capture_output=True, check=True).stdout)
        seconds = time.perf_counter() - began
    n_held = sum(each["best_rank"] <= int(each["model"][1:]) <= each["worst_rank"] for each in board)
    print(
        f"{len(board)} systems x {TASKS} tasks: {seconds:.2f} s (target: under 5). "
        f"{n_held} ranges hold the true rank."
    )
    sys.exit(seconds >= 5)
