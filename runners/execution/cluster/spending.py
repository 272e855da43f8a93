"""Under a limit, a worker asks the driver before each paid request, so that one budget decides."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

from ray.exceptions import RayError

from ...boundary.budget import Budget, LimitReached, Payment, Uncounted


class WorkerBudget(Budget):
    """A worker's stand-in for the driver's budget."""

    def __init__(self, max_cost: float | None) -> None:
        super().__init__(max_cost)
        self.wanted: asyncio.Queue[tuple[int, str, int]] = asyncio.Queue()
        """Each request that waits has a ticket, its model and its size here."""
        self._tickets = count()
        self._open: dict[int, tuple[asyncio.Future[Exception | None], asyncio.Future[Payment]]] = {}

    @property
    def is_limited(self) -> bool:
        return True

    async def start_episode(self, model: str) -> bool:
        """The driver sends only the episodes that may start."""
        return True

    @asynccontextmanager
    async def paying(self, model: str, size: int) -> AsyncIterator[Payment]:
        loop, ticket, payment = asyncio.get_running_loop(), next(self._tickets), Payment()
        answered, paid = self._open[ticket] = loop.create_future(), loop.create_future()
        self.wanted.put_nowait((ticket, model, size))
        try:
            if refusal := await answered:
                raise refusal
            yield payment
        finally:
            paid.set_result(payment)

    async def answer(self, ticket: int, refusal: Exception | None) -> Payment:
        """Let a request go or refuse it, and return its payment once it has ended."""
        answered, paid = self._open.pop(ticket)
        if not answered.done():
            answered.set_result(refusal)
        return await paid


class Teller:
    """Answers the workers' requests for money, on the driver."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._listening: list[asyncio.Task[None]] = []
        self._paying: set[asyncio.Task[None]] = set()

    def serve(self, worker: Any) -> None:
        self._listening.append(asyncio.create_task(self._listen(worker)))

    async def settle(self) -> None:
        """Wait until the requests that have ended are all counted."""
        await asyncio.gather(*self._paying)

    def close(self) -> None:
        for task in [*self._listening, *self._paying]:
            task.cancel()

    async def _listen(self, worker: Any) -> None:
        with suppress(RayError):  # The executor replaces a worker that has died.
            while True:
                task = asyncio.create_task(self._pay(worker, *await worker.next_wanted.remote()))
                self._paying.add(task)
                task.add_done_callback(self._paying.discard)

    async def _pay(self, worker: Any, ticket: int, model: str, size: int) -> None:
        with suppress(RayError):
            try:
                async with self._budget.paying(model, size) as payment:
                    payment.was_cut_off = True  # It stays so if the worker dies.
                    made = await worker.answer.remote(ticket, None)
                    payment.usd, payment.was_cut_off = made.usd, made.was_cut_off
            except (LimitReached, Uncounted) as refusal:
                await worker.answer.remote(ticket, refusal)
