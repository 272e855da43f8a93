"""Run an agent that we cannot step, and stop it when its episode ends or reaches a limit."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ..concurrency import in_thread
from ..envs.base import Outcome
from ..models.hosting import NoReply
from ..models.served.failures import ServerError
from .budget import LimitReached, Uncounted
from .timing import Clock

T = TypeVar("T")

DEFAULT_MAX_REQUESTS = 500

_CLEAN_UP_S = 5
# An agent's time stands still while its server fails, so one that never gives up is stopped after these.
_LONGEST_OUTAGE_S = 600
_MOST_FAILURES_IN_A_ROW = 100


class EpisodeOver(BaseException):
    """Raised in an agent that goes on after its episode has ended. `except Exception` lets it through."""


@dataclass
class _Outage:
    """The server has failed every request since `began`."""

    began: float
    error: ServerError
    last_failed_at: float = 0.0
    n_failures: int = 0


class Supervisor:
    def __init__(self, clock: Clock | None = None, max_requests: int | None = None) -> None:
        self.outcome: Outcome | None = None
        """Set when the episode ends before the agent does."""
        self.error: Exception | None = None
        """Set when the episode was ended for a reason that is not the agent's, so it has no outcome."""
        self._clock, self._max_requests = clock or Clock(), max_requests
        self._n_generations = self._n_in_flight = 0
        self._outage: _Outage | None = None
        self._ended: asyncio.Future[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._has_returned = False

    async def run(self, agent: Callable[[], Any], *, is_async: bool) -> Any:
        """Return what the agent does, or None if it was stopped. A thread that hangs is left behind."""

        def blocking() -> Any:
            try:
                return agent()
            finally:
                self._has_returned = True

        async def play() -> Any:
            try:
                return await (agent() if is_async else in_thread(blocking))
            finally:
                self._has_returned |= is_async

        self._loop = asyncio.get_running_loop()
        self._ended, self._has_returned = self._loop.create_future(), False
        self._tasks.add(playing := asyncio.create_task(play()))
        try:
            with self._clock.running(self._run_out):
                await asyncio.wait([playing, self._ended], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.end(Outcome("aborted"))
            raise
        finally:
            if stopping := [task for task in self._tasks if task.cancelling()]:
                await asyncio.wait(stopping, timeout=_CLEAN_UP_S)
        if self.outcome is None:
            return playing.result()
        with suppress(asyncio.CancelledError, asyncio.InvalidStateError):
            playing.exception()  # How it took being stopped does not count.
        return None

    def end(self, outcome: Outcome) -> None:
        """Stop the agent, and the generations and calls that it has under way."""
        if self.outcome is None and self._ended:
            self.outcome = outcome
            self._ended.set_result(None)
            for task in self._tasks:
                task.cancel()

    @contextmanager
    def requesting(self, *, is_generation: bool = True) -> Iterator[None]:
        """Wrap each of the agent's requests in this. It raises `CancelledError` if that ends the episode."""
        if is_generation and self._n_generations == self._max_requests:
            self.end(Outcome("step_limit"))
            raise asyncio.CancelledError
        began = time.monotonic()
        backed_off_s = 0.0
        if self._outage and not self._n_in_flight:  # The agent has waited, as it must after a rate limit.
            backed_off_s = began - self._outage.last_failed_at
            self._outage.last_failed_at = began
        self._n_generations += is_generation
        self._n_in_flight += 1
        try:
            with self._clock.paused():
                self._clock.charge(-backed_off_s)
                yield
        except (LimitReached, Uncounted) as error:
            self.interrupt(error)
            raise asyncio.CancelledError from None
        except NoReply as refused:
            if isinstance(refused.meaning, ServerError):
                self._n_generations -= is_generation
                self._note_failure(refused.meaning, began)
            raise
        else:
            self._outage = None
        finally:
            self._n_in_flight -= 1

    def _note_failure(self, error: ServerError, began: float) -> None:
        outage = self._outage = self._outage or _Outage(began, error)
        outage.error, outage.last_failed_at = error, time.monotonic()
        outage.n_failures += 1
        is_long = outage.last_failed_at - outage.began > _LONGEST_OUTAGE_S
        if is_long or outage.n_failures >= _MOST_FAILURES_IN_A_ROW:
            self.interrupt(error)

    def _run_out(self) -> None:
        if self._outage and not self._n_in_flight:  # It may be waiting to try again.
            self.interrupt(self._outage.error)
        else:
            self.end(Outcome("budget"))  # As an end reason, `budget` is the time limit.

    def interrupt(self, error: Exception) -> None:
        if self.outcome is None:
            self.error = error
            self.end(Outcome("aborted"))

    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """Do something for the agent, on the episode's event loop. Any thread may call this."""

        async def tracked() -> T:
            self.check()
            task = asyncio.current_task()
            assert task
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await work()

        self.check()
        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def wait(self, future: Future[T]) -> T:
        try:
            return future.result()
        except CancelledError:
            raise EpisodeOver from None

    def check(self) -> None:
        # Once the agent has returned, a client that it keeps for later episodes goes on working.
        if self.outcome and not self._has_returned:
            raise EpisodeOver
