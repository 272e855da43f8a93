"""A group is the episodes of one model, task and sample. They have the same replies until their arms part.

A served model may drift, so from there on a group's arms count only if they were played together.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...schema.base import digest
from ...traces.store.record import Execution
from ..boundary.record import Record, Recorded, by_key, load_replies
from .plan import Job, Place


@dataclass
class Group:
    jobs: list[Job]
    missing: list[Job]
    """The jobs that the store has no finished execution of."""
    stored: list[Execution]
    """The executions of these arms and of any others, the latest first."""
    record_id: str
    is_pinned: bool

    @property
    def place(self) -> Place:
        return self.jobs[0].place

    @cached_property
    def comparison(self) -> str | None:
        """The id under which the arms are played together. None if any stored episode may stand in."""
        if self.is_pinned or len(self.jobs) == 1 or self.jobs[0].problem.skip is not None:
            return None
        return digest(sorted(job.arm.record.arm_id for job in self.jobs))

    @cached_property
    def finished(self) -> dict[str, list[Execution]]:
        """The executions of each job that is not missing, by its key. The first is the one that counts."""
        keys = {job.key for job in self.jobs} - {job.key for job in self.missing}
        ended = [each for each in self.stored if each.has_ended]
        return {key: [each for each in ended if each.episode_key == key] for key in keys}

    @property
    def begun(self) -> dict[str, Execution]:
        """The jobs that have been played in this very comparison."""
        return {
            key: each
            for key, executions in self.finished.items()
            for each in reversed(executions)
            if each.comparison == self.comparison
        }

    @property
    def has_replies(self) -> bool:
        return any(each.replies for each in self.stored)

    @cached_property
    def replies(self) -> dict[str, Recorded]:
        return load_replies(each.replies for each in self.stored)

    def together(self, rehearsed: Mapping[str, Execution], *, by_replies: bool) -> list[Execution] | None:
        """Pick an execution of each job, such that all are of one comparison or all are tied.

        The same replies are no tie if the results differ, since a tool's data may have changed between runs.
        """
        choices = [
            [rehearsed[job.key]] if job.key in rehearsed else self.finished.get(job.key, [])
            for job in self.jobs
        ]
        if not rehearsed and not all(choices):  # Only the tasks whose arms may be apart are looked up.
            return []
        if self.begun:  # Its own tails come first, or a failed gate could be left behind.
            return list(self.begun.values()) if len(self.begun) == len(self.jobs) else None
        for first in choices[0]:
            joint = [[each for each in choice if each.comparison == first.comparison] for choice in choices]
            if first.comparison and all(joint):
                return [choice[0] for choice in joint]
            tied = [[each for each in choice if each.is_tied_with(first)] for choice in choices]
            if by_replies and first.reply_ids and all(tied):
                return [choice[0] for choice in tied]
        return None

    def replaced(self, picks: Iterable[Execution]) -> list[str]:
        """Return the ids of the picks that a later execution has taken the place of."""
        return [each.trajectory_id for each in picks if each in self.finished.get(each.episode_key, [])[1:]]

    def whole_record(self, *, is_rehearsal: bool = False) -> Record:
        """Offer every stored reply. Those of the episodes that the group already has come first."""
        counting = [executions[0] for executions in self.finished.values() if executions]
        stored = [by_key(each.reply_ids, self.replies) for each in (*counting, *self.stored)]
        return Record(stored, is_rehearsal, self._labels)

    def record_up_to(self, common: Collection[str]) -> Record:
        """Offer the replies that the arms have in common, and all that this comparison has had before."""
        own = [each.reply_ids for each in self.stored if each.comparison == self.comparison]
        stored = [by_key(reply_ids, self.replies) for reply_ids in (*own, common)]
        return Record(stored, labels=self._labels | {"comparison": self.comparison})

    def empty_record(self) -> Record:
        return Record(labels=self._labels | {"comparison": self.comparison})

    @property
    def _labels(self) -> dict[str, Any]:
        return {"record_id": self.record_id, "is_pinned": self.is_pinned}
