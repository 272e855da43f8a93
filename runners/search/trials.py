"""What every method needs: episodes to learn from, and a race that finds the best candidate so far.

The fitness here only steers a search. It is never reported, since the best of several tries flatters itself.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

from ...schema import Candidate, Trajectory
from ...traces import Store
from ...traces.errors import UserError, log
from .search import Search

_FIRST_LAP = 10
# A candidate that is only level with the leader is dropped once it has had this many failures to mend.
_CHANCES = 10
_MOST_BATCHES = 8


class Evidence(Protocol):
    """The questions that a search puts to SQL. The module `whyloop.analysis.evidence` answers them."""

    def solved_episodes(self, store: Store, search: str, seen: Sequence[str]) -> list[str]: ...

    def briefing(
        self, store: Store, search: str, seen: Sequence[str], own: Sequence[str], shown: Sequence[str]
    ) -> str: ...

    def effects(
        self, store: Store, comparison: Mapping[str, Any], aim: str, margin: float, *, in_words: bool = False
    ) -> list[dict[str, Any]]: ...


def score_of(episode: Trajectory) -> float:
    """A search needs a number even for an episode that ended in an error."""
    if (outcome := episode.outcome) is None:
        return 0.0
    return float(bool(outcome.solved)) if outcome.score is None else outcome.score


def _are_solved(samples: Sequence[Trajectory]) -> bool:
    return all(each.solved for each in samples)


def _tokens(episode: Trajectory) -> int:
    return (episode.prompt_tokens or 0) + (episode.completion_tokens or 0)


class Trials:
    def __init__(self, search: Search, evidence: Evidence, *, saving_weight: float = 0.0) -> None:
        """With a `saving_weight` it aims at cost: to use no tokens at all is worth that much of a score."""
        self.search, self.evidence, self._saving_weight = search, evidence, saving_weight
        self.train = search.tasks("train")
        self.validation = search.tasks("validation") or self.train
        self.leader = search.seed
        self._episodes: defaultdict[str, dict[str, list[Trajectory]]] = defaultdict(dict)
        self._explored: list[Trajectory] = []
        self._times_shown: Counter[str] = Counter()
        first = [each for task in self.episodes([search.seed], next(self._laps()))[0] for each in task]
        if not any(each.outcome for each in first):
            raise UserError("The episodes have no score to improve. Give the tasks answers, or add a judge.")
        self._usual_tokens = fmean(map(_tokens, first))
        if self.aims_at_cost and not self._usual_tokens:
            raise UserError("The model does not tell how many tokens it uses, so leave out --aim cost.")

    @property
    def aims_at_cost(self) -> bool:
        return self._saving_weight > 0

    def rounds(self, count: int) -> Iterator[int]:
        """Count the rounds, and end early if the leader leaves nothing to gain."""
        for number in range(1, count + 1):
            laps = (self.episodes([self.leader], lap)[0] for lap in self._laps())
            is_perfect = all(each.solved for lap in laps for task in lap for each in task)
            if is_perfect and not self.aims_at_cost:
                log.info("The best version so far solves every validation task, so the search ends here.")
                return
            log.info(f"Round {number} of {count}.")
            yield number

    def episodes(self, candidates: Sequence[Candidate], tasks: Sequence[str]) -> list[list[list[Trajectory]]]:
        """Return each candidate's episodes on each task, and play those that it has not had."""
        known = [self._episodes[each.candidate_id] for each in candidates]
        lacking = [each for each, own in zip(candidates, known, strict=True) if set(tasks) - own.keys()]
        missing = [task for task in tasks if any(task not in own for own in known)]
        for candidate, played in zip(lacking, self.search.evaluate_all(lacking, missing), strict=True):
            for task in missing:
                samples = [each for each in played if each.task.task_id == task]
                self._episodes[candidate.candidate_id][task] = samples
        return [[own[task] for task in tasks] for own in known]

    def fitness(self, candidates: Sequence[Candidate], tasks: Sequence[str]) -> list[list[float]]:
        return [[self._fitness_of(each) for each in own] for own in self.episodes(candidates, tasks)]

    def known_fitness(self, candidate: Candidate) -> list[float]:
        """Give a fitness for every validation task, with no more play. One that nobody has played has 0."""
        known = self._inherited(candidate)
        return [self._fitness_of(known[task]) if task in known else 0.0 for task in self.validation]

    def race(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Play candidates against the leader, until one is left that is ahead. That one takes the lead.

        Return those that were never behind.
        """
        entered = {each.candidate_id: each for each in candidates if each != self.leader}
        ahead, behind = self._outrun(self.leader, list(entered.values()), errors=0)
        self.leader = ahead or self.leader
        for key, candidate in entered.items():
            fate = "takes the lead" if candidate == ahead else "is dropped"
            count = len(self._episodes[key].keys() & set(self.validation))
            log.info(f"  {key} ({candidate.change}) {fate} after {count} validation tasks.")
        return [each for key, each in entered.items() if key not in behind]

    def winner(self) -> Candidate:
        """A lead on a few tasks may be luck, so the leader races the seed before it gets a held-out test."""
        seed = self.search.seed
        if winner := self._outrun(seed, [self.leader], errors=2)[0]:
            return winner
        if self.leader != seed:
            log.info(f"{self.leader.candidate_id} does not keep its lead on more validation tasks.")
        return self._ahead_with_training() or seed

    def _ahead_with_training(self) -> Candidate | None:
        """Validation may lack the kind of task that a candidate mends, so the best one gets all tasks."""
        if self.aims_at_cost:
            return None
        seed = self.search.seed
        theirs = self._episodes[seed.candidate_id]
        leads = {
            key: sum(
                self._fitness_of(own[task]) - self._fitness_of(theirs[task]) for task in own if task in theirs
            )
            for key, own in self._episodes.items()
        }
        best = self.search.candidate(max(leads, key=leads.__getitem__))
        if leads[best.candidate_id] <= 0:
            return None
        before, after = self.fitness([seed, best], list(dict.fromkeys(self.train + self.validation)))
        gains = [mine - other for mine, other in zip(after, before, strict=True)]
        if sum(gains) <= math.hypot(*gains):  # One standard error
            return None
        log.info(f"{best.candidate_id} is ahead once the training tasks count too.")
        return best

    def _outrun(
        self, rival: Candidate, running: list[Candidate], errors: float
    ) -> tuple[Candidate | None, set[str]]:
        """Return the candidate that beat the rival, if any, and the ids of those that fell behind it.

        Each lap has twice the tasks and half the candidates. The last one may stop once it leads by so many
        standard `errors`, but a saving has to show on every task what it breaks.
        """
        running, behind = [each for each in running if each != rival], set[str]()
        for tasks in self._laps():
            if not running:
                break
            theirs, *ours = self.fitness([rival, *running], tasks)
            gains = {
                each.candidate_id: [mine - other for mine, other in zip(own, theirs, strict=True)]
                for each, own in zip(running, ours, strict=True)
            }
            lead = {key: round(sum(own), 9) for key, own in gains.items()}
            behind |= {
                each.candidate_id
                for each in running
                if lead[each.candidate_id] < 0
                or self._saves_nothing(each, tasks)
                or self._breaks(each, tasks)
            }
            running = [each for each in running if each.candidate_id not in behind]
            if len(tasks) == len(self.validation) or sum(value < 1 for value in theirs) >= _CHANCES:
                running = [each for each in running if lead[each.candidate_id] > 0]
            running = sorted(running, key=lambda each: -lead[each.candidate_id])[: math.ceil(len(lead) / 2)]
            if len(running) == 1 and not self.aims_at_cost:
                key = running[0].candidate_id
                if lead[key] > errors * math.hypot(*gains[key]):
                    break
        return next(iter(running), None), behind

    def telling_tasks(self, candidate: Candidate, count: int) -> list[str]:
        """Play training tasks until `count` have failed. Solved ones make up for any that lack.

        Those that an ancestor solved come last, and of the rest those that were shown least come first.
        """
        known = self._inherited(candidate)
        order = sorted(
            self.train, key=lambda task: (task in known and _are_solved(known[task]), self._times_shown[task])
        )
        if self.aims_at_cost:
            order = sorted(self.train, key=self._times_shown.__getitem__)[:count]
        failed, solved = [], []
        for start in range(0, min(len(order), _MOST_BATCHES * count), count):
            batch = order[start : start + count]
            for task, samples in zip(batch, self.episodes([candidate], batch)[0], strict=True):
                (solved if _are_solved(samples) else failed).append(task)
            if len(failed) >= count:
                break
        tasks = (failed + solved)[:count]
        self._times_shown.update(tasks)
        return tasks

    def _inherited(self, candidate: Candidate) -> dict[str, list[Trajectory]]:
        """Gather a candidate's episodes by task, with its nearest ancestor's where it has none."""
        older = self._inherited(self.search.candidate(candidate.parent_id)) if candidate.parent_id else {}
        return older | self._episodes[candidate.candidate_id]

    def shown(self, candidate: Candidate, tasks: Sequence[str]) -> list[Trajectory]:
        """Pick the worst sample of each task, to show to the reflector."""
        return [min(samples, key=score_of) for samples in self.episodes([candidate], tasks)[0]]

    def briefing(self, candidate: Candidate, tasks: Sequence[str]) -> str:
        shown = [each.trajectory_id for each in self.shown(candidate, tasks)]
        own = self._in_training(candidate.candidate_id)
        return self.evidence.briefing(self.search.store, self.search.name, self._seen(), own, shown)

    def explore(self, draw: int) -> None:
        self._explored += self.search.explore(self.train, draw)

    def solved(self) -> list[Trajectory]:
        """Return the solved episodes of the training tasks that have been played, whoever solved them."""
        search = self.search
        ids = self.evidence.solved_episodes(search.store, search.name, self._seen())
        return search.store.read(f"trajectory_id in {ids}") if ids else []

    def _seen(self) -> list[str]:
        played = [each for key in self._episodes for each in self._in_training(key)]
        return played + [each.trajectory_id for each in self._explored]

    def _in_training(self, candidate_id: str) -> list[str]:
        own = self._episodes[candidate_id]
        return [each.trajectory_id for task in self.train for each in own.get(task, ())]

    def _laps(self) -> Iterator[list[str]]:
        size = _FIRST_LAP
        while 1.5 * size <= len(self.validation):
            yield self.validation[:size]
            size *= 2
        yield self.validation

    def _fitness_of(self, samples: Sequence[Trajectory]) -> float:
        fitness = fmean(map(score_of, samples))
        if self.aims_at_cost:
            usual = self._usual_tokens
            fitness += 2 * self._saving_weight * usual / (usual + fmean(map(_tokens, samples)))
        return fitness

    def _breaks(self, candidate: Candidate, tasks: Sequence[str]) -> bool:
        """One that cannot be played is not level with one that fails, or a method would build on it."""
        [own] = self.episodes([candidate], tasks)
        return all(each.end_reason in ("error", "crashed") for samples in own for each in samples)

    def _saves_nothing(self, candidate: Candidate, tasks: Sequence[str]) -> bool:
        if not self.aims_at_cost:
            return False
        before, after = (
            sum(_tokens(each) for samples in own for each in samples)
            for own in self.episodes([self.search.seed, candidate], tasks)
        )
        return after >= before
