"""The open models, by the role in which they are asked. No model is opened anywhere else."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from ..concurrency import OtherLoop, all_of, task_group
from ..messages import ConstraintKind
from ..models.base import Backend
from ..waiting import waiting_for
from .budget import Budget
from .main_requests import MOST_STARTS, Restart
from .prices import Price, price_of
from .record import Record
from .timing import Speed, Traffic

if TYPE_CHECKING:
    from .proxy import Proxy

T = TypeVar("T")

ModelRole = str
"""`agent`, or the name of another part that a model plays."""


class Model:
    """An open backend, with its queue and its prices."""

    def __init__(
        self, backend: Backend, concurrency: int, prices: Mapping[str, Price], traffic: Traffic
    ) -> None:
        self.backend, self.scheduler = backend, Scheduler(concurrency)
        self.traffic, self.speed = traffic, Speed()
        self.price_of = cache(partial(price_of, backend, prices))
        self.served_by: dict[str, str | None] = {}
        """The model and fingerprint that the server last reported, by the name that it was asked for."""
        self.checking = asyncio.Lock()


class Pool:
    def __init__(self, budget: Budget, prices: Mapping[str, Price], *, concurrency: int | None) -> None:
        """`prices` are by a model's label. With no `concurrency`, each model has its own."""
        self.budget, self._prices, self._concurrency = budget, prices, concurrency
        self.questions = Record()
        """The replies of the models that are asked outside any episode, such as a judge."""
        self._models: dict[ModelRole, Model] = {}
        self._traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        """An agent may queue behind its simulated user, so the models of one server have this in common."""
        self._opening = asyncio.Lock()

    def __getitem__(self, role: ModelRole) -> Model:
        return self._models[role]

    async def play_all(self, jobs: Iterable[T], play: Callable[[T], Awaitable[None]]) -> None:
        """Play episodes on the agent's model, for as long as there is money to finish them."""
        model, budget = self["agent"], self.budget

        async def counted(job: T) -> None:
            try:
                for _ in range(MOST_STARTS):  # One that never settles stays `aborted`.
                    with suppress(Restart):
                        return await play(job)
            finally:
                budget.end_episode()

        await model.scheduler.play_all(jobs, counted, partial(budget.start_episode, model.backend.label))

    @cached_property
    def proxy(self) -> "Proxy":
        """Where outside agents find the models. It starts when the first of them does."""
        from .proxy import Proxy

        return Proxy()

    @property
    def has_outside_agents(self) -> bool:
        return "proxy" in vars(self)

    @cached_property
    def aside(self) -> OtherLoop:
        """Where the user's async agents run."""
        return OtherLoop()

    def concurrency_of(self, backend: Backend) -> int:
        return self._concurrency or backend.concurrency

    async def prepare(self, constraints: Mapping[Backend, Collection[ConstraintKind]]) -> None:
        async def prepare(backend: Backend) -> None:
            with waiting_for(f"{backend.label} to get ready"):
                await backend.prepare(constraints[backend])

        await all_of(map(prepare, constraints))

    async def assign(self, role: ModelRole, backend: Backend) -> Model:
        """Give a role to a prepared backend. A model stays open for as long as it has one."""
        async with self._opening:
            if role in self._models and self._models[role].backend is not backend:
                await self._release(role)
            if already := next((each for each in self._models.values() if each.backend is backend), None):
                return self._models.setdefault(role, already)
            concurrency = self.concurrency_of(backend)
            traffic = self._traffic[getattr(backend, "url", backend.label)]
            model = Model(backend, concurrency, self._prices, traffic)
            try:
                await backend.open(concurrency)
            except BaseException:
                await model.backend.close()
                raise
            return self._models.setdefault(role, model)

    async def aclose(self) -> None:
        for name in ("aside", "proxy"):
            if started := vars(self).pop(name, None):
                await started.aclose()
        for role in list(self._models):
            await self._release(role)

    async def _release(self, role: ModelRole) -> None:
        if (model := self._models.pop(role)) not in self._models.values():
            await model.backend.close()


# An episode that waits for a tool or a shared reply leaves the model idle, so more are open than it serves.
_EPISODES_PER_GENERATION = 8


class Scheduler:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._generations = self._episodes = 0
        self._changed = asyncio.Event()

    async def play_all(
        self,
        jobs: Iterable[T],
        play: Callable[[T], Awaitable[None]],
        may_start: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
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
                if may_start and not await may_start():
                    return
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
