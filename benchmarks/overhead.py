"""Playing, solve rates and bytes beside Inspect AI, and what we add to a bare query and a bare command.

Both sides play the study of _library.py, each time into a new store and a new folder of logs. Inspect has a
Python of its own, with pandas and pyarrow: .venv-harbor, or WHYLOOP_HARBOR_VENV. docs/speed.md has the table.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

from _library import run_command, write_pages
from _processes import BIN, HERE, PEER_PYTHON, Cost, bare_rates, bytes_in, measure
from _repository import Model, Repository, serving

TRACES = BIN / "traces"
TEMPERATURES = (0, 0.25, 0.5, 0.75)
READS = 3
STARTS = 60
WORK = """
    select scaffold as arm, count(*) as episodes, sum(solved::int) as solved, sum(n_steps) as turns,
        sum(prompt_tokens + completion_tokens) as tokens
    from trajectories group by arm order by arm
"""


class Contest:
    """A store and a folder of logs, which hold the same episodes."""

    def __init__(self, folder: Path, temperatures: tuple[float, ...]) -> None:
        self._folder, self._temperatures = folder, temperatures
        self._store, self._logs = folder / "store", folder / "logs"
        folder.mkdir()

    def play(self, episodes: int) -> tuple[Cost, Cost]:
        tasks, pages = episodes // len(self._temperatures), self._folder / "pages.json"
        write_pages(pages, READS * tasks)
        return (
            measure(run_command(self._folder, self._store, self._temperatures, tasks=tasks)),
            self._inspect("inspect_library.py", pages, self._logs, tasks, *self._temperatures),
        )

    def rates(self) -> tuple[Cost, Cost]:
        return self._own_rates(), self._inspect("inspect_rates.py", self._logs)

    def rates_and_bare_query(self) -> tuple[Cost, Cost]:
        return self._own_rates(), bare_rates(self._store)

    def check(self, their_rates: Cost) -> int:
        """Return the episodes, once both sides agree on them and on each arm's outcomes, turns and tokens."""
        ours = json.loads(measure([TRACES, "sql", WORK, "--store", self._store, "--format", "json"]).output)
        if ours != (theirs := json.loads(their_rates.output)):
            sys.exit(f"The two sides did different work.\nwhyloop: {ours}\nInspect: {theirs}")
        return sum(arm["episodes"] for arm in ours)

    def sizes(self) -> tuple[int, int]:
        return bytes_in(self._store), bytes_in(self._logs)

    def _own_rates(self) -> Cost:
        return measure([TRACES, "rates", "--store", self._store])

    def _inspect(self, script: str, *args: object) -> Cost:
        # A bare environment, so that no setting or hook of the user's reaches Inspect.
        bare = {"HOME": str(self._folder), "PATH": os.environ["PATH"]}
        return measure([PEER_PYTHON, HERE / "peers" / script, *map(str, args)], env=bare, cwd=self._folder)


def medians(pairs: list[tuple[Cost, Cost]]) -> tuple[float, float]:
    return median(ours.wall_s for ours, _ in pairs), median(theirs.wall_s for _, theirs in pairs)


def time_row(work: str, pairs: list[tuple[Cost, Cost]], target: str) -> str:
    ours, theirs = medians(pairs)
    return f"| {work} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}x | {target} |"


def command_agent_ms(folder: Path) -> tuple[float, float, float]:
    """Time an episode of a Python program that makes one call: bare, in place, and in a workspace."""
    folder.mkdir()
    with serving(Model([1] * (STARTS + 1), steps=1, seed=0)) as url:
        Repository(folder, url, STARTS + 1, steps=1, touched=0)

        def by_us(in_place: str) -> float:
            """Start-up is left out, as the difference from a run of one episode."""
            words = [BIN / "runners", "run", "study.toml", "--concurrency=1", f"--set=in_place={in_place}"]
            one, many = (
                measure([*words, f"--limit={n}", f"--store=../{in_place}-{n}"], cwd=folder).wall_s
                for n in (1, STARTS + 1)
            )
            return 1000 * (many - one) / STARTS

        variables = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "no_proxy": "127.0.0.1"}
        started = time.perf_counter()
        for task in range(STARTS):
            words = [sys.executable, "-S", "agent.py"]
            subprocess.run(
                words, input=b"%d" % task, cwd=folder, env=variables, capture_output=True, check=True
            )
        return 1000 * (time.perf_counter() - started) / STARTS, by_us("on"), by_us("off")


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
    grids = [Contest(folder / f"grid-{repeat}", TEMPERATURES) for repeat in range(repeats)]
    plays, grid = [each.play(episodes) for each in grids], grids[0]
    reads = [grid.rates() for _ in range(3)]
    stored = grid.check(reads[-1][1])
    # Arms that read the same pages compress well together. One arm alone is the worst case.
    alone = Contest(folder / "alone", TEMPERATURES[:1])
    alone.play(episodes // 4)
    stored_alone = alone.check(alone.rates()[1])
    print("| Work | whyloop | Inspect AI | Ratio | Target |\n|---|---|---|---|---|")
    print(time_row(f"Play and store {episodes:,} four-step episodes", plays, "20x"))
    print(time_row(f"Solve rates by arm over {stored:,} episodes", reads, "12x"))
    print(size_row("when four arms read the same pages", grid.sizes(), stored))
    print(size_row("when no page is read twice", alone.sizes(), stored_alone))
    print("\n| Work | whyloop | Bare | Result | Target |\n|---|---|---|---|---|")
    ours, bare = medians([grid.rates_and_bare_query() for _ in range(5)])
    print(
        f"| Solve rates, beside one DuckDB query | {ours:.3f} s | {bare:.3f} s | {ours / bare:.1f}x | 1.6x |"
    )
    bare, in_place, copied = command_agent_ms(folder / "agent")
    for work, ms, target in [("in place", in_place, "30 ms more"), ("with a workspace", copied, "")]:
        figures = f"{ms:.0f} ms | {bare:.0f} ms | {ms - bare:.0f} ms more"
        print(f"| A command's episode, {work} | {figures} | {target} |")
    print(f"\nWhole processes, as medians of {len(plays)} and {len(reads)} alternated repeats. {versions()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2000, help="in each repeat")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if not PEER_PYTHON.exists():
        print(f"Skipped: there is no {PEER_PYTHON}. Install inspect-ai, pandas and pyarrow there.")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.episodes, options.repeats)
