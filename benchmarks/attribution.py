"""Contrasts, shares and interactions of five factors over 100,000 episodes."""

import statistics
import tempfile
import timeit
from pathlib import Path

from _stores import grid_store, report_cold

from whyloop.analysis import attribute

with tempfile.TemporaryDirectory() as folder:
    store = grid_store(Path(folder), n_factors=5, n_episodes=100_000, n_steps=0)
    assert len(attribute(store)) == 5 + 5 + 10
    report_cold("traces attribute, 100,000 episodes", 2, "traces", "attribute", "--store", folder)
    seconds = statistics.median(timeit.repeat(lambda: attribute(store), number=1, repeat=5))
    print(f"{'attribute(), in a running process':44} {seconds:5.2f} s")
