"""Work out what a store lacks of a plan."""

import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice

from ...schema import Arm
from ...schema.base import digest
from ...traces import Store
from ...traces.store.batches import commit_marks
from ...traces.store.record import StoredRecord
from ...traces.store.writer import Writer
from ..models.base import Backend
from ..sources import Bindings, source_hashes
from .groups import Group
from .identity import explain
from .plan import Job, Plan


class MissingEpisodes:
    """The episodes of a plan's shard that a store lacks. A backend of `None` stands for the controls."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan = plan
        self.store = store
        self._finished = store.finished_keys(retry_crashes=plan.study.retry_crashes)
        self.store_has_episodes = bool(self._finished)
        self.planned = 0
        self.to_play: Counter[Backend] = Counter()
        self.keys = bytearray()
        """The keys of the episodes that may be played, a line each."""
        self.begun_arms: set[str] = set()
        """The arms that have finished an episode."""
        self.to_restore: list[str] = []
        """The executions that were played for this comparison, and that another has since replaced."""
        self.records: dict[Backend, StoredRecord] = {}
        self.unsteady: set[Backend] = set()
        """The models on which an arm has been seen not to repeat itself."""
        self._apart: set[str] = set()
        self._arms_to_play: dict[str, Arm] = {}
        self._is_open: dict[Backend, bytes] = {}
        """For each position, whether its task lacks an episode or may have arms that were played apart."""
        self._record_ids = {each: _record_id(each, plan) for each in plan.backends}
        for backend in plan.backends:
            self._look_up(backend)

    def _look_up(self, backend: Backend) -> None:
        arms, task_ids = self.plan.arms[backend], self._count(backend)
        may_be_apart = len(arms) > 1 and not backend.is_pinned
        compared = [arm.record.arm_id for arm in arms] if may_be_apart else []
        if (task_ids or may_be_apart) and commit_marks(self.store.path):
            record = self.stored_record(backend, task_ids, compared)
            if recorded := record.task_ids:
                self.records[backend] = record
                task_ids |= recorded
                if record.unsteady_arms.intersection(compared):
                    self.unsteady.add(backend)
        problems = self.plan.tasks[backend.replicate].problems
        self._is_open[backend] = bytes(problem.id in task_ids for problem in problems)
        if may_be_apart and backend in self.records:
            self._find_apart(backend)

    def _count(self, backend: Backend) -> set[str]:
        """Return the ids of the tasks that lack an episode."""
        task_ids = set()
        for job in self.jobs(backend):
            self.planned += 1
            key = job.key
            if key in self._finished:
                self.begun_arms.add(job.arm.record.arm_id)
                continue
            self.to_play[backend] += 1
            self.keys += f"{key}\n".encode()
            task_ids.add(job.task.task_id)
            if job.is_whole is not False:  # The whole arm speaks for those of its design.
                self._arms_to_play[job.arm.record.arm_id] = job.arm.record
        return task_ids

    def _find_apart(self, backend: Backend) -> None:
        """Stored arms are played again where they part, unless they were played together."""
        for group in self.groups(backend):
            if not group.comparison:
                continue
            picks = None if group.missing else group.together({}, by_replies=backend not in self.unsteady)
            if picks is not None:
                self.to_restore += group.replaced(picks)
                continue
            begun = group.begun
            self.to_restore += group.replaced(begun.values())
            again = group.finished.keys() - begun.keys()
            self.keys += "".join(f"{key}\n" for key in again).encode()
            if again and (begun or not group.missing):
                self._apart |= again
                self.to_play[backend] += len(again)

    def stored_record(self, backend: Backend, task_ids: Collection[str], compared: list[str]) -> StoredRecord:
        plan = self.plan
        return StoredRecord(
            self.store, self._record_ids[backend], plan.env.name, plan.study.seed, task_ids, compared
        )

    def jobs(self, backend: Backend | None, positions: Iterable[int] | None = None) -> Iterator[Job]:
        jobs = self.plan.jobs(backend, positions)
        if backend in self.plan.standings:  # Earlier rounds of a screen have been tried in this run.
            jobs = islice(jobs, self.plan.standings[backend].n_earlier, None)
        return (job for job in jobs if job.position in self.plan.shard)

    def of(self, backend: Backend | None) -> Iterator[Job]:
        jobs = self.open_jobs(backend) if backend else self.jobs(None)
        return (job for job in jobs if job.key in self)

    def __contains__(self, key: str) -> bool:
        return key not in self._finished or key in self._apart

    def open_jobs(self, backend: Backend, positions: Iterable[int] | None = None) -> Iterator[Job]:
        """Pass over the tasks that the store has whole, so that a few more cost little in a large study."""
        is_open = self._is_open[backend]
        among = range(len(is_open)) if positions is None else positions
        return self.jobs(backend, [position for position in among if is_open[position]])

    def groups(self, backend: Backend, jobs: Iterable[Job] | None = None) -> Iterator[Group]:
        """Group some jobs, or else the open ones, with the executions that were looked up for this run."""
        jobs = self.open_jobs(backend) if jobs is None else jobs
        return self.grouped(backend, jobs, self.records.get(backend))

    def grouped(self, backend: Backend, jobs: Iterable[Job], record: StoredRecord | None) -> Iterator[Group]:
        """A repeat measures the noise, so it is in a group of its own, with no stored reply."""
        for (_, sample, role), together in groupby(jobs, lambda job: (job.position, job.sample, job.role)):
            own = list(together)
            missing = [job for job in own if job.key not in self._finished] if self._finished else own
            stored = record.of(own[0].task, sample) if record is not None and role == "study" else []
            yield Group(own, missing, stored, self._record_ids[backend], backend.is_pinned)

    def explain(self) -> None:
        """Tell the user of the arms that take the place of stored ones, before anything is paid for."""
        if self._finished and self._arms_to_play:
            stored = self.store.arms(self.plan.name)
            explain(list(self._arms_to_play.values()), stored, self.plan.builder.chosen)

    def record_plan(self, writer: Writer) -> None:
        plan = self.plan
        backends = [] if self._finished and self.store.has_plan(plan.plan_id) else [*plan.backends, None]
        planned = (job.planned for backend in backends for job in plan.jobs(backend))
        writer.plan((arm.record for arm in plan.every_arm), planned, plan.designs.values())


def _record_id(backend: Backend, plan: Plan) -> str:
    """Tags stand for what we cannot see, so no reply passes from one set of them to another."""
    bound = [Bindings(each).hash for each in backend.code if inspect.isfunction(each)]
    code = source_hashes([backend, *backend.code])
    return digest(backend.name, backend.identity, code, bound, plan.study.tags)
