"""Find where a group's arms part, and play them together from there. docs/record.md has the reasons.

New arms are first rehearsed: played from the stored replies alone. Where all arms then have the same replies
and result, the group is done. Otherwise all are played, with the replies in common and then fresh ones.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ...schema import Trajectory
from ...traces.store import KeySet
from ...traces.store.record import UNSTEADY, Execution, Result
from ..boundary.record import FORK, keys_of
from ..messages import changed
from ..study.groups import Group
from ..study.plan import Job, Place
from .episode import Keep

PlayJobs = Callable[[Iterable[Job], Keep], Awaitable[None]]

# An episode that ends otherwise may have asked more than it has replies for.
_TELLING_ENDS = ("finished", "crashed", "step_limit", "tool_errors", "retries_exhausted")


class Course(NamedTuple):
    """What an arm is known to ask, from a stored episode or from its rehearsal."""

    reply_ids: frozenset[str]
    result: Result
    fork: str | None = None
    """The key of the request at which a rehearsal was stopped."""
    is_whole: bool = True

    @classmethod
    def of(cls, episode: Execution, fork: str | None = None) -> "Course":
        return cls(episode.reply_ids, episode.result, fork, episode.end_reason in _TELLING_ENDS)

    def is_repeated(self, common: frozenset[str], episode: Execution) -> bool:
        """Say whether an episode that was offered the `common` replies went as this one, up to its fork."""
        reply_ids = episode.reply_ids
        keys, own = keys_of(reply_ids), self.reply_ids & common
        if keys & keys_of(own - reply_ids):  # A stored reply was refused, as the server had changed.
            return True
        if not own <= reply_ids:
            return False
        if following := keys_of(self.reply_ids - common) | ({self.fork} if self.fork else set()):
            return bool(following & keys)
        return not self.is_whole or (reply_ids == own and episode.result == self.result)


@dataclass
class _Rehearsed:
    group: Group
    episodes: dict[str, Trajectory] = field(default_factory=dict)

    @property
    def executions(self) -> dict[str, Execution]:
        return {key: Execution.of(each) for key, each in self.episodes.items()}


class Rehearsals:
    """Follows the rehearsals of one model's groups, and keeps those of the groups whose arms never part."""

    def __init__(self, keep: Keep, restore: Callable[[list[str]], None]) -> None:
        """`restore` makes stored executions count again, by their ids."""
        self._keep, self._restore = keep, restore
        self.courses: dict[Place, dict[str, Course]] = {}
        self.unparted: set[Place] = set()
        """These groups were kept since all their arms had the same replies and result."""
        self.taken_over: set[Place] = set()
        """These groups were kept since a new arm took over the comparison of a stored one."""
        self.n_one_sided = 0
        """In this many groups of the latest round, one arm has finished where another asks on."""
        self._open: dict[str, _Rehearsed] = {}
        self._failed: dict[str, Job] = {}
        self._whole: list[_Rehearsed] = []
        self._unlike: defaultdict[str, set[str]] = defaultdict(set)
        """For each new arm, the stored arms from which it has differed on some task."""
        self._to_restore: list[str] = []

    async def play(self, groups: Iterable[Group], play: PlayJobs, *, is_unsteady: bool) -> None:
        """Rehearse a round. An error is tried again, as it is no fork and must not cost a group its tails."""
        self.n_one_sided, self._failed = 0, {}
        see = partial(self._see, by_replies=not is_unsteady)
        await play(self._jobs(groups), see)
        if self._failed:
            await play([self._on_record(job) for job in self._failed.values()], see)
        self._take_over()
        self._restore(self._to_restore)
        self._whole, self._to_restore = [], []

    def courses_of(self, group: Group) -> dict[str, Course]:
        stored = {key: Course.of(each[0]) for key, each in group.finished.items() if each}
        return stored | self.courses.get(group.place, {})

    def _jobs(self, groups: Iterable[Group]) -> Iterator[Job]:
        for group in groups:
            rehearsed, record = _Rehearsed(group), group.whole_record(is_rehearsal=True)
            for job in group.missing:
                self._open[job.key] = rehearsed
                yield changed(job, record=record)

    def _on_record(self, job: Job) -> Job:
        return changed(job, record=self._open[job.key].group.whole_record(is_rehearsal=True))

    def _see(self, episode: Trajectory, *, by_replies: bool) -> None:
        if not ends_rehearsal(episode):
            return
        key = episode.episode_key
        if episode.end_reason == "error" and key not in self._failed:
            self._failed[key] = next(job for job in self._open[key].group.missing if job.key == key)
            return
        rehearsed = self._open.pop(key)
        rehearsed.episodes[key] = episode
        group = rehearsed.group
        if len(rehearsed.episodes) < len(group.missing):
            return
        executions = rehearsed.executions
        self.courses[group.place] = {
            key: Course.of(each, rehearsed.episodes[key].metadata.get(FORK))
            for key, each in executions.items()
        }
        self.n_one_sided += _has_one_tail(self.courses_of(group).values())
        stored = [other for other in group.stored if other.has_ended]
        for each in executions.values():
            alike = {other.arm_id for other in stored if other.is_tied_with(each)}
            if each.end_reason != "error":  # An outage tells nothing of an arm.
                self._unlike[each.arm_id] |= {other.arm_id for other in stored} - alike
        if not all(each.has_ended for each in executions.values()):
            return
        if self._settle(rehearsed, by_replies=by_replies):
            self.unparted.add(group.place)
        else:
            self._whole.append(rehearsed)

    def _take_over(self) -> None:
        """An arm that has asked on every task what a stored arm did takes over that arm's comparisons.

        It would be biased to do so task by task, as only the episodes that met a change would be drawn anew.
        """
        for rehearsed in self._whole:
            stored = [each for each in rehearsed.group.stored if each.comparison and each.has_ended]
            for key, own in rehearsed.executions.items():
                twins = (each for each in stored if each.arm_id not in self._unlike[own.arm_id])
                comparison = next((each.comparison for each in twins if each.is_tied_with(own)), None)
                rehearsed.episodes[key] = rehearsed.episodes[key].model_copy(
                    update={"comparison": comparison}
                )
            if self._settle(rehearsed, by_replies=False):
                self.taken_over.add(rehearsed.group.place)

    def _settle(self, rehearsed: _Rehearsed, *, by_replies: bool) -> bool:
        picks = rehearsed.group.together(rehearsed.executions, by_replies=by_replies)
        if picks is None:
            return False
        self._to_restore += rehearsed.group.replaced(picks)
        for episode in rehearsed.episodes.values():
            self._keep(episode)
        return True


class Forks:
    """Says what is left to play of one model's groups, and on which replies."""

    def __init__(self, rehearsals: Rehearsals, *, share: bool, is_unsteady: bool, is_revisited: bool) -> None:
        """Unless the run may go over its groups again, it need not remember each job that has ended."""
        self.rehearsals, self._share, self._is_revisited = rehearsals, share, is_revisited
        self.is_unsteady = is_unsteady
        """An arm has not repeated itself, so it would be biased to keep the groups that chanced to agree."""
        self._is_afresh = False
        """The arms share no stored reply, but only those of this run."""
        self.unsteady_example: tuple[Job, Trajectory] | None = None
        self.ended = KeySet()
        """The keys of the jobs that have been played past their fork, or with none."""
        self._expected: dict[str, tuple[Job, Course, frozenset[str]]] = {}

    def needs_rehearsal(self, group: Group) -> bool:
        if not self._share or self._is_afresh:
            return False
        return bool(group.has_replies and group.comparison and group.missing and not group.begun)

    def start_afresh(self, groups: Iterable[Group]) -> bool:
        """Give up the stored replies if, in most groups, one arm has finished where another asks on.

        An old answer would then be compared with a new one. To draw only those groups anew would be biased.
        """
        if self._is_afresh or not self.rehearsals.n_one_sided:
            return False
        n_groups = sum(1 for group in groups if group.comparison and not group.begun)
        if 2 * self.rehearsals.n_one_sided > n_groups:
            self._is_afresh = self.is_unsteady = True
        return self._is_afresh

    def is_settled(self, job: Job) -> bool:
        """Say whether the rehearsals of a job's group have left nothing of it to play."""
        if job.role != "study":  # A repeat has the place of a group, and is no part of it.
            return False
        if job.place in self.rehearsals.taken_over:
            return True
        return job.place in self.rehearsals.unparted and not self.is_unsteady

    def to_play(self, group: Group) -> list[Job]:
        """List the jobs of a group that are still to be played, once it has been rehearsed."""
        if not group.comparison:
            return [job for job in group.missing if job.key not in self.ended]
        if self.is_settled(group.jobs[0]):
            return []
        if not group.missing and group.together({}, by_replies=not self.is_unsteady) is not None:
            return []
        begun = group.begun
        return [job for job in group.jobs if job.key not in begun and job.key not in self.ended]

    def jobs(self, groups: Iterable[Group]) -> Iterator[Job]:
        for group in groups:
            if not (jobs := self.to_play(group)):
                continue
            if not self._share:
                yield from (changed(job, record=group.empty_record()) for job in jobs)
                continue
            record = group.record_up_to(self._common(group)) if group.comparison else group.whole_record()
            for job in jobs:
                job.record = record
                yield job

    def _common(self, group: Group) -> frozenset[str]:
        """Return the replies before a group's fork, and note what each arm should ask there."""
        # A comparison that has begun needs none, as its own episodes hold them all.
        if self._is_afresh or not group.stored or group.begun:
            return frozenset()
        courses = self.rehearsals.courses_of(group)
        if len(courses) < len(group.jobs):
            return frozenset()
        common = _before_the_fork(courses)
        self._expected |= {job.key: (job, courses[job.key], common) for job in group.jobs}
        return common

    def checked(self, episode: Trajectory) -> Trajectory:
        """Note that an episode has ended, and mark it if its arm did not repeat itself."""
        if self._is_revisited:
            self.ended.add(episode.episode_key)
        if episode.end_reason not in _TELLING_ENDS or episode.episode_key not in self._expected:
            return episode
        job, course, common = self._expected.pop(episode.episode_key)
        if course.is_repeated(common, Execution.of(episode)):
            return episode
        self.unsteady_example = self.unsteady_example or (job, episode)
        return episode.model_copy(update={"metadata": episode.metadata | {UNSTEADY: "true"}})


def ends_rehearsal(episode: Trajectory) -> bool:
    """A rehearsal also hands over a simulated user's questions, and any start that it had to abandon."""
    return episode.role != "ask" and (episode.end_reason != "aborted" or FORK in episode.metadata)


def _has_one_tail(courses: Collection[Course]) -> bool:
    """Say whether an arm gave its answer on just the replies after which another asks for more."""
    finished = {each.reply_ids for each in courses if each.result.end_reason == "finished"}
    return any(each.fork and each.reply_ids in finished for each in courses)


def _before_the_fork(courses: Mapping[str, Course]) -> frozenset[str]:
    """Arms that only stop sooner than the longest, as by a crash, have no tail for a model to drift in."""
    longest = max((each.reply_ids for each in courses.values()), key=len)
    if all(each.is_whole and each.reply_ids <= longest for each in courses.values()):
        return longest
    return frozenset.intersection(*(each.reply_ids for each in courses.values()))
