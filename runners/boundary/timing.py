"""An agent's time is its own work and the generating of its replies, but no wait in a queue.

A server does not say how long it kept a request waiting. But it takes one from its queue only when it ends
another, so a reply was being generated at least since the last one ended. Beyond that, a reply is presumed to
have taken as long as it would at the model's best speed so far.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from ..messages import Reply

# A reply's work is in generated tokens. Reading is faster than writing, and every request has an overhead.
_READ_PER_WRITTEN = 20
_OVERHEAD_TOKENS = 50
# Once this share of an episode's time rests on the presumed speed, that is measured with no queue.
_MOST_PRESUMED = 0.2


class Clock:
    """An episode's time. It stands still during a request, of which only the generating is then counted."""

    def __init__(self) -> None:
        self.left_s = math.inf
        self._on_expiry: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._n_requests = 0
        self._counted_until = 0.0
        self._presumed: list[tuple[Visit, float]] = []
        """Replies, each with the seconds that it was counted for beyond what is certain."""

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

    @property
    def is_in_doubt(self) -> bool:
        presumed_s = sum(seconds for _, seconds in self._presumed)
        return presumed_s > _MOST_PRESUMED * (presumed_s + self.left_s)

    def count_reply(self, visit: "Visit") -> None:
        """Count a reply that has just ended, and give back what a better speed shows to be queueing."""
        for index, (earlier, counted_s) in enumerate(self._presumed):
            presumed_s = min(counted_s, earlier.generating_s - earlier.certain_s)
            self._presumed[index] = earlier, presumed_s
            self.left_s += counted_s - presumed_s
        counted_s = self.count(visit.generating_s)
        if counted_s > visit.certain_s:
            self._presumed.append((visit, counted_s - visit.certain_s))

    def count(self, seconds: float) -> float:
        """Count the seconds that have just passed. Those of requests that overlap are counted once."""
        now = time.monotonic()
        seconds, self._counted_until = min(seconds, now - self._counted_until), now
        self.charge(seconds)
        return seconds

    def charge(self, seconds: float) -> None:
        """Take seconds off the time that is left, or with a negative number give them back."""
        self.left_s -= seconds
        if self._timer:
            self._timer.cancel()
        if self._on_expiry and self.left_s <= 0:
            self._on_expiry()
        elif self._on_expiry and not self._n_requests and self.left_s < math.inf:
            self._timer = asyncio.get_running_loop().call_later(self.left_s, self._on_expiry)


@dataclass
class Speed:
    """The best that one model has shown."""

    s_per_token: float = math.inf


@dataclass(eq=False)
class Visit:
    """One request's stay at a server."""

    speed: Speed
    began: float = field(default_factory=time.monotonic)
    elapsed_s: float = 0.0
    certain_s: float = 0.0
    """For this long it was not in the queue."""
    tokens: float = 0.0

    def answered(self, reply: Reply) -> None:
        read = max(0, (reply.prompt_tokens or 0) - (reply.reused_tokens or 0))
        self.tokens = (reply.completion_tokens or 0) + read / _READ_PER_WRITTEN + _OVERHEAD_TOKENS
        self.speed.s_per_token = min(self.speed.s_per_token, self.elapsed_s / self.tokens)

    @property
    def generating_s(self) -> float:
        return max(self.certain_s, self.tokens * self.speed.s_per_token)


class Traffic:
    """The requests that one server is working on, or keeps waiting."""

    def __init__(self) -> None:
        self._visits: list[Visit] = []
        self._last_ended_at = 0.0
        self._has_measured = False
        self._is_open, self._is_empty = asyncio.Event(), asyncio.Event()
        self._is_open.set()

    @asynccontextmanager
    async def visit(self, speed: Speed, *, is_in_doubt: bool = False) -> AsyncIterator[Visit]:
        """The first request of an episode that is in doubt has the server to itself, to measure its speed."""
        while not self._is_open.is_set():
            await self._is_open.wait()
        is_alone = is_in_doubt and not self._has_measured
        if is_alone:
            self._is_open.clear()
        try:
            while is_alone and self._visits:
                self._is_empty.clear()
                await self._is_empty.wait()
            with self._counted(Visit(speed)) as visit:
                yield visit
            self._has_measured |= is_alone
        finally:
            if is_alone:
                self._is_open.set()

    def certain_s(self, visit: Visit) -> float:
        if visit is not self._visits[0]:  # An earlier one may have ended, with its reply still on the way.
            return 0.0
        return time.monotonic() - max(visit.began, self._last_ended_at)

    @contextmanager
    def _counted(self, visit: Visit) -> Iterator[Visit]:
        self._visits.append(visit)
        try:
            yield visit
        finally:
            visit.certain_s = self.certain_s(visit)
            self._last_ended_at = time.monotonic()
            visit.elapsed_s = self._last_ended_at - visit.began
            self._visits.remove(visit)
            if not self._visits:
                self._is_empty.set()
