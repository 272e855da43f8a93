"""Have an environment score an episode, as it ends or from its record."""

import inspect
import threading
from collections.abc import Mapping

from ...schema import Score, Step, Trajectory
from ...schema.base import digest
from ..agents.command import is_command
from ..concurrency import awaited, in_thread
from ..envs.base import Environment, Outcome, Problem
from ..sources import source_hashes
from ..waiting import waiting_for
from .study import Study

AT_ONCE = 16


class Scoring:
    """An environment's scorer, as one study uses it."""

    def __init__(self, study: Study, env: Environment) -> None:
        self._env = env
        scorer = env.make_scorer()
        self.identity = scorer.name and digest(scorer.name, scorer.version, source_hashes(scorer.code))
        """None where the environment has only its own way to score."""
        self.needs_folder = scorer.runs_command and (
            is_command(study.agent) or any(problem.folder for problem in env.problems(0))
        )
        """The scorer reads the files that an episode left. They are not kept, so it is part of the arm."""
        self.can_wait = not (self.needs_folder or scorer.needs_session)
        """A stored episode can be scored later."""
        self.at_once = (study.concurrency or AT_ONCE) if study.concurrent_scoring else 1
        self._slots = threading.Semaphore(self.at_once)
        # Our own scorers take less time than starting a thread does.
        waits = scorer.runs_command or inspect.iscoroutinefunction(scorer.score)
        self._has_threads = waits or bool(scorer.code and study.concurrent_scoring)

    async def score(self, problem: Problem, outcome: Outcome, parts: Mapping[str, Outcome]) -> list[Score]:
        """Score a whole episode, and the modules whose outcomes are in `parts`."""

        def in_turn() -> list[Score]:
            with self._slots:
                return self._scores(problem, outcome, parts)

        with waiting_for("the scorer"):
            return await in_thread(in_turn) if self._has_threads else in_turn()

    async def score_stored(self, problem: Problem, episode: Trajectory) -> list[Score]:
        if episode.role == "chance":
            return [Score(scorer="chance", score=self._env.for_task(problem).chance(problem))]
        return await self.score(problem, outcome_of(episode), self._parts_of(episode, problem))

    def _scores(self, problem: Problem, outcome: Outcome, parts: Mapping[str, Outcome]) -> list[Score]:
        score = self._env.for_task(problem).make_scorer().score
        whole = awaited(score(problem, outcome))
        # What the scorer itself says of a module stands.
        scored = {each.module_id for each in whole}
        of_modules = [
            each.model_copy(update={"module_id": module})
            for module, part in parts.items()
            if module not in scored
            for each in awaited(score(problem, part))
            if each.module_id is None
        ]
        return of_modules + whole  # The last score is the episode's outcome.

    def _parts_of(self, episode: Trajectory, problem: Problem) -> dict[str, Outcome]:
        """Find the scored modules that answered. Why another ended is not stored, so it keeps its score."""
        parts = {}
        for module in dict.fromkeys(score.module_id for score in episode.scores if score.module_id):
            steps = [step for step in episode.steps if step.module_id == module]
            answer = _answer_in(steps[-1], self._env.for_task(problem)) if steps else None
            if answer is not None:
                parts[module] = Outcome("finished", answer, steps)
        return parts


def outcome_of(episode: Trajectory) -> Outcome:
    return Outcome(episode.end_reason, episode.answer, episode.steps, trajectory=episode)


def _answer_in(step: Step, env: Environment) -> str | None:
    if step.observation is not None or not step.attempts or step.attempts[-1].verdict != "accepted":
        return None
    match step.tool_calls:
        case [call] if isinstance(call.arguments, dict):
            is_final = any(tool.final and tool.name == call.name for tool in env.tools)
            return str(next(iter(call.arguments.values()), "")) if is_final else None
        case []:
            is_only_thought = step.thought and step.thought in (step.action or "")
            return None if is_only_thought else step.action
