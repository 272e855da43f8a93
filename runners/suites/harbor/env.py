"""The study's environment: Harbor's tasks, a trial for each segment, and each task's own verifier."""

import asyncio
import base64
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from pathlib import Path

from harbor.models.task.config import TaskOS
from harbor.models.task.task import Task
from harbor.publisher.packager import Packager

from ....schema import Score
from ....traces.errors import UserError
from ....traces.formats.harbor import scores_of
from ...envs.base import Outcome, Problem, Scorer, Session
from ...messages import Action, Call, Result
from .terminal import Shell, Terminal
from .trials import HeldTrial, Sandbox, TrialError, Verification, check_sandbox, held_trial

# A verifier judges a sandbox, which no record holds. An episode is played and scored in one asyncio task,
# so its session leaves the result here for `score`.
_verification: ContextVar[Verification] = ContextVar("verification")

# A solution's files are stored in its episode.
_SOLUTION_BYTES = 5_000_000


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
        self._tasks = {task.name: task for task in tasks}
        self._problems = [problem_of(task) for task in tasks]
        self._sandbox, self._open_sandboxes = sandbox, open_sandboxes
        self.settings = {**self.settings, "sandbox": sandbox.__name__}
        self.code = [] if sandbox.__module__.startswith("harbor.") else [sandbox]
        self._room: asyncio.Semaphore | None = None

    def problems(self, replicate: int) -> list[Problem]:
        return self._problems

    async def open(self, problem: Problem) -> Session:
        task = self._tasks[problem.id]
        if self._room is None:  # Not sooner: a dry run needs no sandbox.
            check_sandbox(self._sandbox)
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


def read_tasks(data: Path) -> list[Task]:
    """`data` is a task, or a folder of them."""
    folders = [data] if _is_task(data) else sorted(filter(_is_task, data.glob("[!.]*")))
    if not folders:
        raise UserError(
            f"{data} holds no Harbor task. Give --data a folder with task.toml in it, or a folder of those."
        )
    return [_read_task(folder) for folder in folders]


def _is_task(folder: Path) -> bool:
    """Half a task counts too, so that it is reported and not passed over."""
    return any((folder / name).is_file() for name in ("task.toml", "instruction.md"))


def _read_task(folder: Path) -> Task:
    try:
        return Task(folder)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"Harbor cannot read the task {folder}. Mend it or move it away: {error}") from None


def problem_of(task: Task) -> Problem:
    needs = task.config.environment
    unsupported = {
        "several steps": task.has_steps,
        "Windows": needs.os == TaskOS.WINDOWS,
        "MCP servers": needs.mcp_servers,
        "skills": needs.skills_dir,
    }
    lacking = ", ".join(name for name, needed in unsupported.items() if needed)
    return Problem(
        task.name,
        task.instruction.strip(),
        data=Packager.compute_content_hash(task.task_dir)[0],
        skip=f"The harbor study plays no task with {lacking}." if lacking else None,
    )


def solution(task: Task) -> Iterator[Action] | None:
    """Turn a task's solution into calls, unless it would store the host's variables or too many bytes."""
    folder = task.paths.solution_dir
    files = [each for each in Packager.collect_files(task.task_dir) if each.is_relative_to(folder)]
    if (
        task.paths.solve_path not in files
        or any("${" in value for value in task.config.solution.env.values())
        or sum(each.stat().st_size for each in files) > _SOLUTION_BYTES
    ):
        return None
    return _write_and_run(task, files)


def _write_and_run(task: Task, files: list[Path]) -> Iterator[Action]:
    home = "/solution" if task.config.agent.user in (None, "root", 0) else "/tmp/solution"
    calls = []
    for file in files:
        name = file.relative_to(task.paths.solution_dir).as_posix()
        calls += _writing(f"{home}/{name}", file.read_bytes())
    variables = {"DEBIAN_FRONTEND": "noninteractive", **task.config.solution.env}
    solve = shlex.join(["env", *map("=".join, variables.items()), f"{home}/solve.sh"])
    yield Action([*calls, Call("shell", {"command": f"chmod -R +x {home} && {solve}"})])
    yield Action(answer="Done.")


def _writing(path: str, content: bytes) -> list[Call]:
    try:
        return [Call("write_file", {"path": path, "content": content.decode()})]
    except UnicodeDecodeError:
        decode = f"base64 -d {shlex.quote(f'{path}.b64')} >{shlex.quote(path)}"
        return [*_writing(f"{path}.b64", base64.b64encode(content)), Call("shell", {"command": decode})]
