"""Show a run's progress on stderr, and say how it ended."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ...runners import Progress
from ..app import notice

_LOG_EVERY_S = 30

Show = Callable[[Progress], None]


def showing_progress() -> AbstractContextManager[Show]:
    """A bar in a terminal, and a line now and then in a log."""
    return _bar() if sys.stderr.isatty() else _lines()


@contextmanager
def _bar() -> Iterator[Show]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    bar = bars.Progress("episodes", *columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", visible=False)

    def show(progress: Progress) -> None:
        total = progress.planned - progress.stored_before
        bar.update(task, total=total, completed=total - progress.remaining, visible=True)

    with bar:
        yield show


@contextmanager
def _lines() -> Iterator[Show]:
    logged = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal logged
        if time.monotonic() - logged > _LOG_EVERY_S:
            logged, total = time.monotonic(), progress.planned - progress.stored_before
            notice(f"{total - progress.remaining} of the {total} episodes to play are done.")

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
