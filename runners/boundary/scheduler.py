"""Keep one model busy: play as many episodes at once as it can batch."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from ...schema import Attempt
from ..backends.base import Backend, OnText
from ..common.concurrency import task_group
from ..messages import Reply, Request
from .budget import Price
from .sharing import Sharing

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


class Model:
    """An open backend, with its queue, its shared replies and its bill."""

    def __init__(self, backend: Backend, concurrency: int, price: Price | None, share: bool) -> None:
        self.backend, self.scheduler, self.spent_usd = backend, Scheduler(concurrency), 0.0
        self._price = price
        self._sharing = Sharing(backend) if share else None

    async def ask(self, request: Request, *, share: bool = True, on_text: OnText | None = None) -> Reply:
        def generate(request: Request) -> Awaitable[Reply]:
            return self.scheduler.in_turn(lambda: self.backend.generate(request, on_text))

        reply = await (
            self._sharing.once(request, generate) if self._sharing and share else generate(request)
        )
        cost = self._cost(reply)
        self.spent_usd += 0 if reply.shared or cost is None else cost
        return reply if cost == reply.cost_usd else replace(reply, cost_usd=cost)

    def priced(self, attempt: Attempt) -> Attempt:
        return attempt.model_copy(update={"cost_usd": self._cost(attempt)})

    def _cost(self, usage: Reply | Attempt) -> float | None:
        if self._price is None or usage.prompt_tokens is None or usage.completion_tokens is None:
            return usage.cost_usd
        return self._price.of(usage.prompt_tokens, usage.reused_tokens or 0, usage.completion_tokens)

    def close(self) -> None:
        if self._sharing:
            self._sharing.close()
