"""Run the user's code away from the scheduler, so that a call that hangs holds up nothing else."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from ...concurrency import Background, settle, start_thread

T = TypeVar("T")

_GRACE_S = 0.2


class ToolThread:
    """One thread for call after call, since some state, such as an SQLite connection, is tied to one."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        start_thread(self._work)

    async def run(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((function, future))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for function, future in iter(self._jobs.get, None):
            settle(future, function)


class SideLoop:
    """One event loop for coroutine after coroutine, since their clients are tied to one."""

    def __init__(self) -> None:
        self._loop: Background[Any] | None = None

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self.start(coroutine))

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        self._loop = self._loop or Background(asyncio.Event().wait())
        return self._loop.start(coroutine)

    async def leave_if_blocked(self) -> None:
        """A coroutine that blocks cannot be cancelled. Later ones get a new loop."""
        if loop := self._loop:
            answer = loop.start(asyncio.sleep(0))
            await asyncio.sleep(_GRACE_S)
            if not answer.done() and self._loop is loop:
                self._loop = None
