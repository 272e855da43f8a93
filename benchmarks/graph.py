"""The graph study from a cold cache, and again into a new store with only its policies cached.

On an idle two-core AMD EPYC the study takes 68 s, and 5.7 s once its policies are cached.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(folder: Path, store: str) -> float:
    command = [Path(sys.executable).with_name("runners"), "run", "graph", "--store", folder / store]
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(folder)}, check=True, capture_output=True)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch:
    cold = seconds(Path(scratch), "cold")
    cached = seconds(Path(scratch), "cached")
print(f"graph study: {cold:.1f} s cold, {cached:.1f} s with cached policies ({cold / cached:.1f}x)")
