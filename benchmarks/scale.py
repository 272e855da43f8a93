"""How the time and the memory of a run, a resume and the queries grow, up to a million episodes.

Four arms play one-step episodes on an instant model. The aims: ten times the episodes take at most twelve
times as long, and a run stays under 500 MB. docs/speed.md has the table.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from _library import run_command, write_pages
from _processes import BIN, Cost, bare_rates, measure

TEMPERATURES = (0, 0.25, 0.5, 0.75)
_COUNT = """
    select count(*) as episodes, count(distinct episode_key) as keys, count(solved) as scored,
        min(trajectory_id) as some_id
    from _file_trajectories
"""


def costs(folder: Path, episodes: int) -> dict[str, Cost]:
    """A command's peak memory counts that of the process that starts it, so this one opens no store."""
    store = folder / "store"

    def traces(*arguments: str) -> Cost:
        return measure([BIN / "traces", *arguments, "--store", store])

    write_pages(folder / "pages.json", 1)
    run = run_command(folder, store, TEMPERATURES, tasks=episodes // len(TEMPERATURES), reads=0)
    found = {"Playing and writing": measure(run), "A resume with nothing to do": measure(run)}
    [counts] = json.loads(traces("sql", _COUNT, "--format", "json").output)
    if not counts["episodes"] == counts["keys"] == counts["scored"] == episodes:
        sys.exit(f"The store should hold {episodes} scored episodes, each once. It has: {counts}")
    return found | {
        "`traces rates`": traces("rates"),
        "A bare DuckDB query": bare_rates(store),
        "`traces attribute`": traces("attribute"),
        "`traces show`": traces("show", counts["some_id"]),
    }


def main(sizes: list[int]) -> None:
    print("| Episodes | Work | Seconds | Seconds of CPU | Growth of CPU | Peak MB |\n" + "|---" * 6 + "|")
    before: dict[str, Cost] = {}
    for episodes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            found = costs(Path(folder), episodes)
        for work, cost in found.items():
            growth = f"{cost.cpu_s / before[work].cpu_s:.1f}x" if before else ""
            cells = f"{cost.wall_s:.1f} | {cost.cpu_s:.1f} | {growth} | {cost.peak_mb:.0f}"
            print(f"| {episodes:,} | {work} | {cells} |", flush=True)
        before = found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    main(parser.parse_args().sizes)
