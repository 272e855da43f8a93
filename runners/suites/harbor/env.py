"""The study's environment: a trial for each segment, scored by the task's own verifier."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar

from harbor.models.task.task import Task

from ....schema import Score
from ....traces.errors import UserError
from ....traces.formats.harbor import scores_of
from ...envs.base import Outcome, Problem, Scorer, Session
from ...messages import Action, Call, Result
from .sandboxes import Sandbox, check
from .tasks import problem_of, solution
from .terminal import Shell, Terminal
from .trials import HeldTrial, TrialError, Verification, held_trial

# A verifier judges a sandbox, which no record holds. An episode is played and scored in one asyncio task,
# so its session leaves the result here for `score`.
_verification: ContextVar[Verification] = ContextVar("verification")


class Verified(Session):
    def __init__(self, shell: Shell, trial: HeldTrial, held: AsyncExitStack) -> None:
        self._shell, self._trial, self._held = shell, trial, held

    async def call(self, call: Call) -> Result:
        return await self._shell.call(call)

    async def close(self) -> None:
        async with self._held:
            if (episode := asyncio.current_task()) and not episode.cancelling():
                _verification.set(await self._trial.verify())


class Harbor(Terminal):
    def __init__(
        self, tasks: Sequence[Task], sandbox: Sandbox, command_timeout: int, open_sandboxes: int
    ) -> None:
        super().__init__(command_timeout)
        self._tasks, self._problems = {task.name: task for task in tasks}, [*map(problem_of, tasks)]
        self._sandbox, self._open_sandboxes = sandbox, open_sandboxes
        self.settings = {**self.settings, "sandbox": sandbox.__name__}
        self.code = [] if sandbox.__module__.startswith("harbor.") else [sandbox]
        self._room: asyncio.Semaphore | None = None

    def problems(self, replicate: int) -> list[Problem]:
        return self._problems

    async def open(self, problem: Problem) -> Session:
        task = self._tasks[problem.id]
        if self._room is None:  # Not sooner: a dry run needs no sandbox.
            check(self._sandbox)
            self._room = asyncio.Semaphore(self._open_sandboxes)
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._room)
            trial = await held.enter_async_context(held_trial(task.task_dir, self._sandbox))
            shell = Shell(await trial.sandbox(), self.command_timeout, task.config.agent.timeout_sec)
            return Verified(shell, trial, held.pop_all())

    def gold(self, problem: Problem) -> Iterator[Action] | None:
        return solution(self._tasks[problem.id])

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        if (verified := _verification.get(None)) is None:
            raise UserError(
                "A Harbor task is judged once, in the sandbox that it was played in. Use a strategy of "
                "one segment, such as react, and leave these episodes out of a rescore with --where."
            )
        if verified.failure or not verified.rewards:
            printed = verified.output and f" It printed: {verified.output}"
            raise TrialError(
                f"The verifier gave no verdict. {verified.failure or 'It has no reward.'}{printed}"
            )
        return [
            Score(**fields, version=self.version, feedback=verified.output or None, uses_gold=True)
            for fields in scores_of(verified.rewards)
        ]

    def make_scorer(self) -> Scorer:
        return Scorer(self.score, needs_session=True)

    def close(self) -> None:
        self._room = None
