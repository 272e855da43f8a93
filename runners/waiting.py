"""Say what a run is waiting for, once it has finished nothing for a while."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..traces.errors import log

QUIET_S = 60.0

_waits: dict[object, tuple[str, float, bool]] = {}


@contextmanager
def waiting_for(what: str, *, is_outer: bool = False) -> Iterator[None]:
    """An outer wait, such as for an agent, is told only when nothing inside any is known."""
    _waits[key := object()] = what, time.monotonic(), is_outer
    try:
        yield
    finally:
        del _waits[key]


class Watch:
    """It has a thread of its own, since what hangs may be blocking the event loop."""

    def __init__(self) -> None:
        self._moved_at, self._closing = time.monotonic(), threading.Event()

    def __enter__(self) -> "Watch":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()

    def moved(self) -> None:
        self._moved_at = time.monotonic()

    def _watch(self) -> None:
        told_at = 0.0
        while not self._closing.wait(QUIET_S / 20):
            now = time.monotonic()
            if now - max(self._moved_at, told_at) >= QUIET_S and (waits := _described(now)):
                told_at = now
                log.info(f"No episode has finished for {now - self._moved_at:.0f} s. Waiting for {waits}.")


def _described(now: float) -> str:
    waits, since = [*_waits.copy().values()], dict[str, list[float]]()
    for what, began, _ in [each for each in waits if not each[2]] or waits:
        since.setdefault(what, []).append(began)
    return "; ".join(
        f"{what} ({f'{len(times)} at once, the longest ' * (len(times) > 1)}for {now - min(times):.0f} s)"
        for what, times in since.items()
    )
