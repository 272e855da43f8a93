"""The episodes of a plan's shard that a store still lacks."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ...schema import Arm
from ...traces import Store
from ...traces.store.writer import Writer
from ..models.base import Backend
from .identity import explain
from .plan import Job, Plan


class MissingEpisodes:
    """A backend of `None` stands for the controls."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self._finished = store.finished_keys()
        self.planned = 0
        self.to_play: Counter[Backend] = Counter()
        self.begun_arms: set[str] = set()
        """Those that have finished an episode."""
        self._arms_to_play: dict[str, Arm] = {}
        for backend in plan.backends:
            for job in self.jobs(backend):
                self.planned += 1
                if job.key in self._finished:
                    self.begun_arms.add(job.arm.record.arm_id)
                else:
                    self.to_play[backend] += 1
                    if job.is_whole is not False:  # The whole arm speaks for those of its design.
                        self._arms_to_play[job.arm.record.arm_id] = job.arm.record

    def jobs(self, backend: Backend | None, positions: Iterable[int] | None = None) -> Iterator[Job]:
        jobs = self._plan.jobs(backend, positions)
        return (job for job in jobs if job.position in self._plan.shard)

    def of(self, backend: Backend | None, positions: Iterable[int] | None = None) -> Iterator[Job]:
        return (job for job in self.jobs(backend, positions) if job.key not in self._finished)

    def explain(self) -> None:
        """Tell the user of the arms that take the place of stored ones, before anything is paid for."""
        if self._finished and self._arms_to_play:
            explain(
                [*self._arms_to_play.values()], self._store.arms(self._plan.name), self._plan.builder.chosen
            )

    def record_plan(self, writer: Writer) -> None:
        plan = self._plan
        backends = [] if self._finished and self._store.has_plan(plan.plan_id) else [*plan.backends, None]
        planned = (job.planned for backend in backends for job in plan.jobs(backend))
        writer.plan((arm.record for arm in plan.every_arm), planned, plan.designs.values())
