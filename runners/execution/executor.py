"""Where a run's episodes are played: in this process, unless a cluster is named."""

import asyncio
import os
import platform
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from ...schema import Trajectory
from ..backends.base import Backend
from ..boundary.scheduler import Model, Scheduler
from ..common.concurrency import all_of
from ..study.plan import Job, Plan
from ..study.study import Study
from .agent_episode import AgentEpisode
from .episode import episode_of, gold_program, play_job

Keep = Callable[[Trajectory], None]

_CONTROLS_AT_ONCE = 1


class Executor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._models: list[Model] = []
        self._open: Model | None = None
        self._held, self._opening = AsyncExitStack(), asyncio.Lock()

    @property
    def spent_usd(self) -> float:
        return sum(model.spent_usd for model in self._models)

    @property
    def environment(self) -> dict[str, str]:
        return surroundings(self._plan)

    async def prepare(self, backends: Collection[Backend]) -> None:
        arms = self._plan.arms
        await all_of(
            backend.prepare({arm.constraint for arm in arms[backend] if arm.constraint})
            for backend in backends
        )

    async def play_controls(self, jobs: Iterable[Job], keep: Keep) -> None:
        await Scheduler(_CONTROLS_AT_ONCE).play_all(
            jobs, lambda job: play_job(job, episode_of(job, gold_program(job)), keep)
        )

    async def play(self, backend: Backend, jobs: Iterable[Job], keep: Keep) -> None:
        """`jobs` is read only as fast as the model has room, so it can end early."""
        model = await self._model_of(backend)

        async def play(job: Job) -> None:
            if job.arm.agent:
                episode = AgentEpisode(job.arm.agent, job, model)
            else:
                episode = episode_of(job, lambda need: model.ask(need.request, share=job.role == "study"))
            await play_job(job, episode, keep, weights=backend.weights)

        await model.scheduler.play_all(jobs, play)

    async def aclose(self) -> None:
        self._open = None
        await self._held.aclose()

    async def _model_of(self, backend: Backend) -> Model:
        """A model stays open from call to call, until another is asked for."""
        async with self._opening:
            if self._open is None or self._open.backend is not backend:
                await self.aclose()
                self._open = await self._held.enter_async_context(opened(backend, self._plan.study))
                self._models.append(self._open)
            return self._open


@asynccontextmanager
async def opened(backend: Backend, study: Study) -> AsyncIterator[Model]:
    concurrency = study.concurrency or backend.concurrency
    model = Model(backend, concurrency, study.prices.get(backend.label), study.share)
    try:
        await backend.open(concurrency)
        yield model
    finally:
        model.close()
        await backend.close()


def surroundings(plan: Plan) -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "cpus": str(os.cpu_count()),
        **{package: version(package) for package in ("whyloop", "duckdb", "pyarrow")},
        **{name: value for backend in plan.backends for name, value in backend.environment.items()},
    }
