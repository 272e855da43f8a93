"""Run an agent that we cannot step, and stop it when its episode ends or its time is up."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

from ..concurrency import in_thread
from ..envs.base import Outcome

T = TypeVar("T")

_CLEAN_UP_S = 5


class EpisodeOver(BaseException):
    """Raised in an agent that goes on after its episode has ended. `except Exception` lets it through."""


class Supervisor:
    def __init__(self, time_limit: float | None = None) -> None:
        self.outcome: Outcome | None = None
        """Set when the episode ends before the agent does."""
        self._time_limit = time_limit
        self._clock: asyncio.Timeout | None = None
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
            async with asyncio.timeout(self._time_limit) as self._clock:
                await asyncio.wait([playing, self._ended], return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            self.end(Outcome("budget"))
        except asyncio.CancelledError:
            self.end(Outcome("aborted"))
            raise
        finally:
            if self._clock and (
                deadline := self._clock.when()
            ):  # The turns of a conversation share the limit.
                self._time_limit = deadline - self._loop.time()
            self._clock = None
            if stopping := [task for task in self._tasks if task.cancelling()]:
                await asyncio.wait(stopping, timeout=_CLEAN_UP_S)
        if self.outcome is None:
            return playing.result()
        with suppress(asyncio.CancelledError, asyncio.InvalidStateError):
            playing.exception()  # How it took being stopped does not count.
        return None

    def end(self, outcome: Outcome) -> None:
        """Stop the agent, and the generations and calls that it has under way."""
        if self.outcome is None:
            self.outcome = outcome
            self._ended.set_result(None)
            for task in self._tasks:
                task.cancel()

    def charge(self, seconds: float) -> None:
        """Count time that the agent was spared, so that its limit does not depend on the other arms."""
        if self._clock and (deadline := self._clock.when()) and not self._clock.expired():
            self._clock.reschedule(deadline - seconds)
            if deadline - seconds <= self._loop.time():
                self.end(Outcome("budget"))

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
