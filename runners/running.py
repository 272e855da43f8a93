"""Run a study: play the episodes that its store lacks."""

import os
import platform
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import chain, takewhile

from ..schema import Run, Trajectory
from ..traces import Store
from ..traces.errors import UserError
from ..traces.sql import literal, rows_of
from ..traces.writer import Writer
from .agent_episode import AgentEpisode
from .backends.base import Backend
from .concurrency import all_of, complete
from .jobs import episode_of, gold_program, play_job
from .plan import Job, Plan
from .scheduler import Model, Scheduler
from .study import Study
from .watch import ServerWatch

_CONTROLS_AT_ONCE = 1


@dataclass
class Progress:
    """A run's episodes so far, without its controls."""

    plan_id: str
    """Its rows in the SQL view `plans`."""
    planned: int = 0
    stored_before: int = 0
    played: int = 0
    skipped: int = 0
    errors: int = 0
    spent_usd: float = 0.0
    last_error: str | None = field(default=None, repr=False)

    @property
    def remaining(self) -> int:
        return self.planned - self.stored_before - self.played - self.skipped - self.errors


def run(study: Study, store: Store, *, on_progress: Callable[[Progress], None] | None = None) -> Progress:
    """Play what is missing. Interrupt it at any moment: the same call goes on from there."""
    plan = Plan(study)
    try:
        return complete(Running(plan, store, on_progress).play())
    finally:
        plan.env.close()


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


class Running:
    def __init__(
        self, plan: Plan, store: Store, on_progress: Callable[[Progress], None] | None = None
    ) -> None:
        self._plan, self._store, self._on_progress = plan, store, on_progress or (lambda _: None)
        self._finished = store.finished_keys()
        self._watch = ServerWatch(store)
        self.progress = Progress(plan.plan_id)
        self._unfinished: list[Backend] = []
        for backend in plan.backends:
            stored = [job.key in self._finished for job in self.in_shard(backend)]
            self.progress.planned += len(stored)
            self.progress.stored_before += sum(stored)
            if not all(stored):
                self._unfinished.append(backend)

    def missing(self, backend: Backend | None) -> Iterator[Job]:
        return (job for job in self.in_shard(backend) if job.key not in self._finished)

    async def play(self) -> Progress:
        plan, study = self._plan, self._plan.study
        self._store.create()  # Before models train or load, which takes long and may be interrupted.
        await all_of(
            backend.prepare({arm.constraint for arm in plan.arms[backend] if arm.constraint})
            for backend in self._unfinished
        )
        record = Run(
            study=study.name or plan.env.name,
            command="run",
            plan_id=plan.plan_id,
            config=study.config(),
            environment=surroundings(plan),
        )
        with self._store.writer(record) as writer:
            jobs = (
                ()
                if self._finished and self._is_stored(plan.plan_id)
                else chain(*map(plan.jobs, [*plan.backends, None]))
            )
            writer.plan((arm.record for arm in plan.every_arm), (job.planned for job in jobs))
            self._on_progress(self.progress)
            await Scheduler(_CONTROLS_AT_ONCE).play_all(
                self.missing(None),
                lambda job: play_job(job, episode_of(job, gold_program(job)), writer.write),
            )
            for backend in takewhile(self._within_budget, self._unfinished):
                await self._play_model(backend, writer)
        return self.progress

    async def _play_model(self, backend: Backend, writer: Writer) -> None:
        study, spent_before = self._plan.study, self.progress.spent_usd
        must_cost = study.max_cost is not None and backend.label in study.prices

        def keep(trajectory: Trajectory) -> None:
            writer.write(trajectory)
            self.progress.spent_usd = spent_before + model.spent_usd
            self._count(trajectory)
            self._watch.see(trajectory)
            if must_cost and trajectory.cost_usd is None and any(step.attempts for step in trajectory.steps):
                raise UserError(
                    f"{backend.label} reports no token usage, so --max-cost cannot hold. Leave it out."
                )

        async def play(job: Job) -> None:
            if job.arm.agent:
                episode = AgentEpisode(job.arm.agent, job, model)
            else:
                episode = episode_of(job, lambda need: model.ask(need.request, share=job.role == "study"))
            await play_job(job, episode, keep, weights=backend.weights)

        def affordable(job: Job) -> bool:
            self.progress.spent_usd = spent_before + model.spent_usd
            return self._within_budget(job)

        async with opened(backend, study) as model:
            await model.scheduler.play_all(takewhile(affordable, self.missing(backend)), play)

    def in_shard(self, backend: Backend | None) -> Iterator[Job]:
        return (job for job in self._plan.jobs(backend) if self._plan.study.in_shard(job.position))

    def _within_budget(self, _: object) -> bool:
        limit = self._plan.study.max_cost
        return limit is None or self.progress.spent_usd < limit

    def _count(self, trajectory: Trajectory) -> None:
        if trajectory.end_reason == "error":
            self.progress.errors += 1
            self.progress.last_error = trajectory.error
        elif trajectory.end_reason == "skipped":
            self.progress.skipped += 1
        elif trajectory.end_reason != "aborted":
            self.progress.played += 1
        self._on_progress(self.progress)

    def _is_stored(self, plan_id: str) -> bool:
        query = f"select 1 from _file_plans where plan_id = {literal(plan_id)} limit 1"
        return bool(self._store.query(rows_of(query)))
