"""Harness overhead, solve rates from a cold process, and bytes on disk, each beside Inspect AI.

Both play the study of _library.py. Each repeat adds new tasks to one store and one folder of logs, and the
solve rates are read from what has gathered there. Inspect has a Python of its own, with pandas and pyarrow:
.venv-harbor, or WHYLOOP_HARBOR_VENV.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import median

from _library import run_command, write_pages
from _processes import HERE, PEER_PYTHON, Cost, bytes_in, measure

TRACES = Path(sys.executable).with_name("traces")
TEMPERATURES = (0, 0.25, 0.5, 0.75)
READS = 3
WORK = """
    select scaffold as arm, count(*) as episodes, sum(solved::int) as solved, sum(n_steps) as turns,
        sum(prompt_tokens + completion_tokens) as tokens
    from trajectories group by arm order by arm
"""


class Contest:
    """A store and a folder of logs, which hold the same episodes."""

    def __init__(self, folder: Path, temperatures: tuple[float, ...]) -> None:
        self._folder, self._temperatures, self._tasks = folder, temperatures, 0
        self._store, self._logs = folder / "store", folder / "logs"
        folder.mkdir()

    def play(self, episodes: int) -> tuple[Cost, Cost]:
        first, tasks, pages = self._tasks, episodes // len(self._temperatures), self._folder / "pages.json"
        self._tasks += tasks
        write_pages(pages, READS * tasks, seed=first)
        return (
            measure(run_command(self._folder, self._store, self._temperatures, first=first, tasks=tasks)),
            self._inspect("inspect_library.py", pages, self._logs, first, tasks, *self._temperatures),
        )

    def rates(self) -> tuple[Cost, Cost]:
        return measure([TRACES, "rates", "--store", self._store]), self._inspect(
            "inspect_rates.py", self._logs
        )

    def check(self, their_rates: Cost) -> int:
        """Return the episodes, once both sides agree on them and on each arm's outcomes, turns and tokens."""
        ours = json.loads(measure([TRACES, "sql", WORK, "--store", self._store, "--format", "json"]).output)
        if ours != (theirs := json.loads(their_rates.output)):
            sys.exit(f"The two sides did different work.\nwhyloop: {ours}\nInspect: {theirs}")
        return sum(arm["episodes"] for arm in ours)

    def sizes(self) -> tuple[int, int]:
        return bytes_in(self._store), bytes_in(self._logs)

    def _inspect(self, script: str, *args: object) -> Cost:
        # A bare environment, so that no setting or hook of the user's reaches Inspect.
        bare = {"HOME": str(self._folder), "PATH": os.environ["PATH"]}
        return measure([PEER_PYTHON, HERE / "peers" / script, *map(str, args)], env=bare, cwd=self._folder)


def time_row(work: str, pairs: list[tuple[Cost, Cost]], target: str) -> str:
    sides = list(zip(*pairs, strict=True))
    wall = [median(cost.wall_s for cost in side) for side in sides]
    cpu = [median(cost.cpu_s for cost in side) for side in sides]
    ours, theirs = (f"{wall_s:.2f} s ({cpu_s:.2f} s CPU)" for wall_s, cpu_s in zip(wall, cpu, strict=True))
    return (
        f"| {work} | {ours} | {theirs} | {wall[1] / wall[0]:.1f}x ({cpu[1] / cpu[0]:.1f}x CPU) | {target} |"
    )


def size_row(case: str, sizes: tuple[int, int], episodes: int) -> str:
    ours, theirs = (size / episodes for size in sizes)
    return f"| Bytes an episode, {case} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0%} | 25% |"


def versions() -> str:
    ask = "import importlib.metadata as m, platform as p; print(m.version('inspect-ai'), p.python_version())"
    inspect, python = measure([PEER_PYTHON, "-c", ask]).output.split()
    ours = ", ".join(f"{name} {version(name)}" for name in ("whyloop", "duckdb", "pyarrow", "pydantic"))
    return (
        f"{ours} on Python {platform.python_version()}; inspect-ai {inspect} on Python {python}; "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs."
    )


def main(folder: Path, episodes: int, repeats: int) -> None:
    grid = Contest(folder / "grid", TEMPERATURES)
    plays = [grid.play(episodes) for _ in range(repeats)]
    reads = [grid.rates() for _ in range(3)]
    stored = grid.check(reads[-1][1])
    # Arms that read the same pages compress well together. One arm alone is the worst case.
    alone = Contest(folder / "alone", TEMPERATURES[:1])
    alone.play(episodes // 4)
    stored_alone = alone.check(alone.rates()[1])
    print("| Work | whyloop | Inspect AI | Ratio | Target |\n|---|---|---|---|---|")
    print(time_row(f"Play and store {episodes:,} four-step episodes", plays, "30x"))
    print(time_row(f"Solve rates by arm over {stored:,} episodes", reads, "12x"))
    print(size_row("when four arms read the same pages", grid.sizes(), stored))
    print(size_row("when no page is read twice", alone.sizes(), stored_alone))
    print(f"\nWhole processes, as medians of {len(plays)} and {len(reads)} alternated repeats. {versions()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2000, help="in each repeat")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if not PEER_PYTHON.exists():
        print(f"Skipped: there is no {PEER_PYTHON}. Install inspect-ai, pandas and pyarrow there.")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.episodes, options.repeats)
