"""An agent's time is its own work and the generating of its replies, but no wait in a queue.

A server does not say how long it kept a request waiting. But a request that was alone there was not queued,
requests that were there together got the server's time between them, and a reply is taken to be generated
no faster than the fastest so far.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class Clock:
    """An episode's time. It stands still during a request, of which only the generating is then counted."""

    def __init__(self) -> None:
        self.left_s = math.inf
        self._on_expiry: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._n_requests = 0
        self._counted_until = 0.0

    @contextmanager
    def running(self, on_expiry: Callable[[], None]) -> Iterator[None]:
        """The turns of a conversation share the limit, and the time between them is not the agent's."""
        self._on_expiry, self._counted_until = on_expiry, time.monotonic()
        self.charge(0)
        try:
            yield
        finally:
            self._on_expiry = None
            self.count(0 if self._n_requests else math.inf)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._n_requests += 1
        if self._n_requests == 1:
            self.count(math.inf)
        try:
            yield
        finally:
            self._n_requests -= 1
            if not self._n_requests:
                self.count(0)

    def count(self, seconds: float) -> None:
        """Count the seconds that have just passed. Those of requests that overlap are counted once."""
        now = time.monotonic()
        seconds, self._counted_until = min(seconds, now - self._counted_until), now
        self.charge(seconds)

    def charge(self, seconds: float) -> None:
        """Take seconds off the time that is left, or with a negative number give them back."""
        self.left_s -= seconds
        if self._timer:
            self._timer.cancel()
        if self._on_expiry and self.left_s <= 0:
            self._on_expiry()
        elif self._on_expiry and not self._n_requests and self.left_s < math.inf:
            self._timer = asyncio.get_running_loop().call_later(self.left_s, self._on_expiry)


@dataclass(eq=False)
class Visit:
    """One request's stay at a model."""

    began: float = field(default_factory=time.monotonic)
    share_s: float = 0.0
    """Its seconds there, each divided among the requests that were there too."""


class Load:
    """The requests that one model is working on, or keeps waiting."""

    def __init__(self) -> None:
        self._visits: set[Visit] = set()
        self._divided_at = 0.0
        self._fastest_s_per_token = math.inf

    @contextmanager
    def visit(self) -> Iterator[Visit]:
        self._divide()
        self._visits.add(visit := Visit())
        try:
            yield visit
        finally:
            self._divide()
            self._visits.remove(visit)

    def share_s(self, visit: Visit) -> float:
        self._divide()
        return visit.share_s

    def generating_s(self, visit: Visit, tokens: int | None) -> float:
        """Return the least time that a reply which has just ended can have taken to generate."""
        tokens = tokens or 1
        self._fastest_s_per_token = min(self._fastest_s_per_token, (time.monotonic() - visit.began) / tokens)
        return max(self.share_s(visit), tokens * self._fastest_s_per_token)

    def _divide(self) -> None:
        now = time.monotonic()
        for visit in self._visits:
            visit.share_s += (now - self._divided_at) / len(self._visits)
        self._divided_at = now
