"""What scores a study's episodes. It is no part of an arm, so a change to it plays nothing again."""

import inspect
import threading
from collections.abc import Callable
from typing import TypeVar

from ...schema.base import digest
from ..agents.command import FOLDER
from ..concurrency import in_thread
from ..envs.base import Environment
from ..waiting import waiting_for
from .sources import source_hashes
from .study import Study

T = TypeVar("T")

AT_ONCE = 16


class Scoring:
    def __init__(self, study: Study, env: Environment) -> None:
        scorer = env.make_scorer()
        parts = [source_hashes(scorer.code), scorer.settings]
        self.identity = digest(parts) if any(parts) else None
        """None where the environment has only its own way to score."""
        self.needs_folder = scorer.runs_command and (
            FOLDER in study.set or any(problem.folder for problem in env.problems(0))
        )
        """It reads the files that an episode left, which are not kept. So it is part of the arm after all."""
        self.can_wait = not (self.needs_folder or scorer.needs_session)
        """A stored episode can be scored later."""
        self.at_once = (study.concurrency or AT_ONCE) if study.concurrent_scoring else 1
        self._slots = threading.Semaphore(self.at_once)
        waits = scorer.runs_command or inspect.iscoroutinefunction(env.score)
        self._has_threads = waits or bool(scorer.code and study.concurrent_scoring)

    async def call(self, score: Callable[[], T]) -> T:
        """Our own scorers are quicker than a thread is to start."""

        def in_turn() -> T:
            with self._slots:
                return score()

        with waiting_for("the scorer"):
            return await in_thread(in_turn) if self._has_threads else score()
