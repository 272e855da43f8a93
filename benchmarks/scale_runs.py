"""How a run, a resume with nothing to do, and a compaction grow with the episodes, in time and memory.

The aims: ten times the episodes take at most 12x the time, a run stays under 500 MB, and at a million
episodes the resume takes under 20 s. A million take many minutes: --sizes 100000 1000000 --steps 1
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from _library import run_command, write_pages
from _processes import Cost, measure

from whyloop.traces import Store
from whyloop.traces.store.batches import list_batches
from whyloop.traces.store.publish import Manifest, publish
from whyloop.traces.store.sql import rows_of

# Arms, and samples of each task.
SHAPES = {"tasks": (4, 1), "arms": (20, 10)}


def scatter(store: Path, copy: Path) -> None:
    """Copy a store as its writes left it before any compaction: a batch for each."""
    for batch in list_batches(store).live:
        tables = {name: pq.read_table(path) for name, path in batch.files.items()}
        for origin in sorted(batch.origins):
            written = {name: rows.filter(pc.field("origin") == origin) for name, rows in tables.items()}
            publish(copy, Manifest([origin]), {name: pieces(rows) for name, rows in written.items()})


def pieces(rows: pa.Table) -> list[pa.Table]:
    return [rows.slice(start, 1000) for start in range(0, rows.num_rows, 1000)]


def check(store: Path, episodes: int) -> None:
    count = "select count(*), count(distinct episode_key), count(solved) from _file_trajectories"
    if (found := Store(store).query(rows_of(count))) != [(episodes,) * 3]:
        sys.exit(f"{store} should hold {episodes} scored episodes, each once. It has: {found}")


def apart(function: Callable[..., None], *args: object) -> None:
    """A command's peak memory counts that of the process that started it, so this one has to stay small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, *args).result()


def costs(folder: Path, shape: str, episodes: int, steps: int) -> dict[str, Cost]:
    arms, samples = SHAPES[shape]
    tasks, store, scattered = episodes // (arms * samples), folder / "store", folder / "scattered"
    write_pages(folder / "pages.json", 3000)
    temperatures = [arm / arms for arm in range(arms)]
    run = run_command(folder, store, temperatures, f"--samples={samples}", tasks=tasks, reads=steps - 1)
    found = {"run": measure(run), "resume": sorted(measure(run) for _ in range(3))[1]}
    apart(scatter, store, scattered)
    found["compact"] = measure([Path(sys.executable).with_name("traces"), "compact", "--store", scattered])
    for each in (store, scattered):
        apart(check, each, tasks * arms * samples)
    return found


def report(shape: str, sizes: list[int], steps: int) -> None:
    before: dict[str, Cost] = {}
    for episodes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            found = costs(Path(folder), shape, episodes, steps)
        for work, cost in found.items():
            growth = f"{cost.cpu_s / before[work].cpu_s:.1f}x" if before else ""
            cells = [f"{cost.wall_s:.1f}", f"{cost.cpu_s:.1f}", growth, f"{cost.peak_mb:.0f}"]
            print(
                f"| {SHAPES[shape][0]} x {SHAPES[shape][1]} | {episodes:,} | {work} | {' | '.join(cells)} |",
                flush=True,
            )
        before = found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument(
        "--shapes", choices=SHAPES, nargs="+", default=list(SHAPES), help="what there are many of"
    )
    parser.add_argument("--steps", type=int, default=4, help="in each episode")
    options = parser.parse_args()
    print("| Arms x samples | Episodes | Work | Wall s | CPU s | CPU growth | Peak MB |\n" + "|---" * 7 + "|")
    for name in options.shapes:
        report(name, options.sizes, options.steps)
