"""A Ray actor that plays the chunks it is sent, with one model open for all of them."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ....schema import Role, Trajectory
from ...boundary.budget import Budget
from ...study.plan import Job
from ..executor import Executor
from .bundle import StudyBundle, is_trained


class JobIndex(NamedTuple):
    """A job, by its place in the plan."""

    arm: int
    position: int
    sample: int
    seed: int
    role: Role


@dataclass
class Report:
    """What has happened since the last one."""

    trajectories: list[Trajectory] = field(default_factory=list)
    spent_usd: float = 0.0
    has_room: bool = False
    """The chunk's last episode has started, and the model can take more."""


class Worker:
    def __init__(self) -> None:
        self._held = AsyncExitStack()
        self._playing: set[asyncio.Task[None]] = set()
        self._unreported = Budget()

    async def start(self, bundle: StudyBundle, models: list[int]) -> dict[str, str]:
        root = self._held.enter_context(TemporaryDirectory(prefix="whyloop-", ignore_cleanup_errors=True))
        self._plan = plan = bundle.unpack(Path(root))
        self._held.callback(plan.env.close)
        self._executor = Executor(plan, self._unreported)
        self._held.push_async_callback(self._executor.aclose)
        backends = [plan.backends[index] for index in models]
        await self._executor.prepare([backend for backend in backends if not is_trained(backend)])
        return self._executor.environment

    async def play(self, model: int, indexes: list[JobIndex]) -> AsyncIterator[Report]:
        backend = self._plan.backends[model]
        arms, tasks = self._plan.arms[backend], self._plan.tasks[backend.replicate]
        report, news = Report(), asyncio.Event()

        def jobs() -> Iterator[Job]:
            for arm, position, sample, seed, role in indexes:
                problem, task = tasks[position]
                yield Job(arms[arm], problem, task, position, sample, seed, role)
            report.has_room = True
            news.set()

        def keep(trajectory: Trajectory) -> None:
            report.trajectories.append(trajectory)
            news.set()

        playing = asyncio.create_task(self._executor.play(backend, jobs(), keep))
        self._playing.add(playing)
        playing.add_done_callback(self._playing.discard)
        playing.add_done_callback(lambda _: news.set())
        is_over = False
        while not is_over:
            await news.wait()
            news.clear()
            is_over, ready, report = playing.done(), report, Report()
            ready.spent_usd, self._unreported.spent_usd = self._unreported.spent_usd, 0
            yield ready
        await playing

    async def stop(self) -> None:
        """Let sessions and the environment clean up: they may hold processes and sandboxes."""
        for playing in self._playing:
            playing.cancel()
        await asyncio.gather(*self._playing, return_exceptions=True)
        await self._held.aclose()
