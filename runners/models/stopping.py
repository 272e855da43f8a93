"""Collect streamed text up to a stop string, without ever passing on part of one."""

from collections.abc import Sequence

from .base import OnText


class StopStrings:
    def __init__(self, stops: Sequence[str], on_text: OnText | None) -> None:
        self._stops, self._on_text = stops, on_text
        self._longest = max(map(len, stops), default=1)
        self._passed: list[str] = []
        self._held = ""

    def add(self, piece: str) -> bool:
        """Return whether a stop string has been reached."""
        self._held += piece
        if hits := [at for stop in self._stops if (at := self._held.find(stop)) >= 0]:
            self._held = self._held[: min(hits)]
            return True
        self._release(len(self._held) - self._longest + 1)
        return False

    def finish(self) -> str:
        self._release(len(self._held))
        return "".join(self._passed)

    def _release(self, length: int) -> None:
        if length > 0:
            self._passed.append(self._held[:length])
            self._held = self._held[length:]
            if self._on_text:
                self._on_text(self._passed[-1])
