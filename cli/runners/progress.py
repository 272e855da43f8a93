"""Show a run's progress on stderr, and say how it ended."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as bars
from rich.console import Console

from ...runners import Progress
from ..app import notice

_LOG_EVERY_S = 30


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """A bar in a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    logged = time.monotonic()
    bar = bars.Progress("episodes", *columns, console=console, transient=True)
    task = bar.add_task("", visible=False)

    def show(progress: Progress) -> None:
        nonlocal logged
        total = progress.planned - progress.stored_before
        bar.update(task, total=total, completed=total - progress.remaining, visible=True)
        if not console.is_terminal and time.monotonic() - logged > _LOG_EVERY_S:
            logged = time.monotonic()
            notice(f"{total - progress.remaining}/{total} episodes")

    with bar if console.is_terminal else nullcontext():
        yield show


def summary(progress: Progress) -> Iterator[str]:
    counts = {
        "skipped": progress.skipped,
        "already stored": progress.stored_before,
        "not needed": progress.saved,
    }
    others = "".join(f", {count} {what}" for what, count in counts.items() if count)
    cost = f", for ${progress.spent_usd:.4f}" if progress.spent_usd else ""
    yield f"{progress.planned} episodes: {progress.played} played{others}{cost}."
    again = "The same command tries them again."
    if progress.crashes:
        yield f"In {progress.crashes} the agent crashed, and they count as failures. {again}"
    if unscored := progress.errors - progress.crashes:
        yield f"{unscored} ended in an error and have no score. {again}"
    if progress.scored:
        yield f"{progress.scored} stored episodes got a new score."
    if progress.unscored:
        yield f"{progress.unscored} could not be scored. The same command scores them, and plays none again."
    if progress.errors or progress.unscored:
        yield f"The last error: {progress.last_error}"
    if progress.remaining:
        yield f"Stopped at --max-cost with {progress.remaining} to go. The same command goes on from here."
