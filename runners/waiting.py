"""Say what a run is waiting for, once it has finished nothing for a while."""

import threading
import time
from typing import Self

from ..traces.errors import log

QUIET_S = 60.0


class waiting_for:
    """A context manager. It is a class since every request and call enters one, and a generator is slower."""

    def __init__(self, what: str, *, is_outer: bool = False) -> None:
        """An outer wait, such as for an agent, is told only when nothing inside any is known."""
        self.what, self.is_outer = what, is_outer

    def __enter__(self) -> None:
        _began[self] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        del _began[self]


_began: dict[waiting_for, float] = {}


class Watch:
    """Reports the waits from a thread of its own, since what hangs may be blocking the event loop."""

    def __init__(self) -> None:
        self._moved_at = time.monotonic()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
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
    waits = _began.copy()
    inner = [wait for wait in waits if not wait.is_outer]
    seconds: dict[str, list[float]] = {}
    for wait in inner or waits:
        seconds.setdefault(wait.what, []).append(now - waits[wait])
    phrases = []
    for what, each in seconds.items():
        several = f"{len(each)} at once, the longest " if len(each) > 1 else ""
        phrases.append(f"{what} ({several}for {max(each):.0f} s)")
    return "; ".join(phrases)
