"""How long the commands take from a cold process."""

import tempfile
from pathlib import Path

from _stores import grid_store, report_cold

for program in ("traces", "runners"):
    report_cold(f"{program} --help", 0.3, program, "--help")

for n_episodes in (720, 10_000):
    with tempfile.TemporaryDirectory() as folder:
        grid_store(Path(folder), n_factors=2, n_episodes=n_episodes, n_steps=4)
        report_cold(f"traces rates, {n_episodes:,} episodes", 1, "traces", "rates", "--store", folder)
