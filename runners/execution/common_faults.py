"""Stop a run whose every episode would end in the same error."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from ...schema import Trajectory
from ...traces.errors import UserError
from ..study.plan import Job

FIRST_FEW = 5


@dataclass
class _Start:
    """An arm's first episodes."""

    tasks: dict[str, bool] = field(default_factory=dict)
    """The first to begin, and whether each has ended. Errors come back sooner than answers do."""
    errors: list[str] = field(default_factory=list)


class CommonFaults:
    def __init__(self, working: Collection[str], tasks: int, *, as_one: bool = False) -> None:
        """`working` are the arms that have finished an episode. What is left of them may be hard cases.

        The arms of a design count `as_one`, since each may have a single episode.
        """
        self._name_of: Callable[[str], str] = (lambda _: "") if as_one else str
        self._cleared, self._tasks = set(map(self._name_of, working)), min(tasks, FIRST_FEW)
        self._starts: dict[str, _Start] = {}

    def watching(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if (
                arm_id := self._name_of(job.arm.record.arm_id)
            ) not in self._cleared and job.problem.skip is None:
                start = self._starts.setdefault(arm_id, _Start())
                if len(start.tasks) < self._tasks:
                    start.tasks.setdefault(job.task.task_id, False)
            yield job

    def see(self, episode: Trajectory) -> None:
        arm, arm_id = episode.arm, self._name_of(episode.arm.arm_id)
        if (start := self._starts.get(arm_id)) is None or episode.end_reason in ("skipped", "aborted"):
            return
        # Ids and counts differ from one telling of a fault to the next.
        start.errors.append(re.sub(r"[\w-]*\d[\w-]*", "", episode.error or ""))
        if not (episode.end_reason == "error" or episode.awaits_score) or start.errors[-1] != start.errors[0]:
            self._cleared.add(arm_id)
            del self._starts[arm_id]
            return
        if episode.task.task_id in start.tasks:
            start.tasks[episode.task.task_id] = True
        if len(start.errors) >= FIRST_FEW and sum(start.tasks.values()) == self._tasks:
            raise UserError(
                f"The first {len(start.errors)} episodes of {arm.model} ({arm.scaffold}) all ended in one "
                f"error, so the run has stopped: {(episode.error or '').rstrip('.')}. Mend that, and the "
                "same command goes on. A field that a server refuses is left out by --set request.FIELD=omit."
            )
