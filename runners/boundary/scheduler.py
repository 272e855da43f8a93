"""Keep one model busy: play as many episodes at once as it can batch."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from ..concurrency import task_group

T = TypeVar("T")

# An episode that waits for a tool or a shared reply leaves the model idle, so more are open than it serves.
_EPISODES_PER_GENERATION = 8


class Scheduler:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._generations = self._episodes = 0
        self._changed = asyncio.Event()

    async def play_all(self, jobs: Iterable[T], play: Callable[[T], Awaitable[None]]) -> None:
        """An episode starts only when the model has room, so that open ones finish, and keep their caches."""
        limit = _EPISODES_PER_GENERATION * self._concurrency

        async def counted(job: T) -> None:
            try:
                await play(job)
            finally:
                self._episodes -= 1
                self._changed.set()

        async with task_group() as group:
            for job in jobs:
                self._episodes += 1
                group.create_task(counted(job))
                await asyncio.sleep(0)
                while self._generations >= self._concurrency or self._episodes >= limit:
                    self._changed.clear()
                    await self._changed.wait()

    async def in_turn(self, generate: Callable[[], Awaitable[T]]) -> T:
        self._generations += 1
        try:
            async with self._slots:
                return await generate()
        finally:
            self._generations -= 1
            self._changed.set()
