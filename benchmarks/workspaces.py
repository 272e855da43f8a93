"""What a workspace of 5,000 files with a 1 GB node_modules adds to an episode. The target is under 0.5 s.

On two cores, it adds 0.21 s, and 1.5 s to the first episode.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from whyloop.runners import Study, run

EPISODES = 8
TARGET_S = 0.5


def make_project(folder: Path) -> None:
    for top, count, size in (("src", 5_000, 4_000), ("node_modules", 10_000, 100_000)):
        content = os.urandom(size)
        for number in range(count):
            path = folder / top / f"package{number // 25}" / f"file{number}.js"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"%d" % number + content)
    (folder / ".gitignore").write_text("node_modules\n")
    (folder / "tasks.csv").write_text("input,gold\n" + "".join(f"{n},file0.js\n" for n in range(EPISODES)))
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    os.sync()


def processor_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(store: Path, **settings: str) -> tuple[float, float, float]:
    """Return the seconds until the first episode ends, and the seconds and CPU seconds of a later one."""
    clocks: dict[int, tuple[float, float]] = {}
    agent = "cmd:sh -c 'cd node_modules/package0 && ls file0.js'"
    study = Study(env="qa", data=Path("tasks.csv"), agent=agent, set=settings, concurrency=1)
    started = time.perf_counter()
    progress = run(study, store, on_progress=lambda now: note(clocks, now.played))
    assert progress.played == EPISODES
    steps = list(pairwise(clocks[played] for played in range(1, EPISODES + 1)))
    wall, processor = (median(later[kind] - earlier[kind] for earlier, later in steps) for kind in (0, 1))
    return clocks[1][0] - started, wall, processor


def note(clocks: dict[int, tuple[float, float]], played: int) -> None:
    clocks.setdefault(played, (time.perf_counter(), processor_seconds()))


with tempfile.TemporaryDirectory() as scratch:
    make_project(Path(scratch, "project"))
    os.chdir(Path(scratch, "project"))
    in_place = measure(Path(scratch, "in-place"), in_place="on")
    copied = measure(Path(scratch, "copied"))
    os.chdir(scratch)
first, wall, processor = (ours - theirs for ours, theirs in zip(copied, in_place, strict=True))
print(
    f"A workspace adds {wall:.2f} s to an episode ({processor:.2f} s of CPU), and {first:.1f} s to the first."
)
sys.exit(wall >= TARGET_S)
