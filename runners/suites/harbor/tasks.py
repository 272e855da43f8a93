"""Read a folder of Harbor tasks, and turn a task's solution into calls of our tools."""

import base64
import shlex
from collections.abc import Iterator
from pathlib import Path

from harbor.models.task.config import TaskOS
from harbor.models.task.task import Task
from harbor.publisher.packager import Packager

from ....traces.errors import UserError
from ...envs.base import Problem
from ...messages import Action, Call

# A solution's files are stored in its episode.
_SOLUTION_BYTES = 5_000_000


def read_tasks(data: Path) -> list[Task]:
    """`data` is a task, or a folder of them."""
    folders = [data] if _is_task(data) else sorted(filter(_is_task, data.glob("[!.]*")))
    if not folders:
        raise UserError(
            f"{data} holds no Harbor task. Give --data a folder with task.toml in it, or a folder of those."
        )
    return [*map(_read, folders)]


def _is_task(folder: Path) -> bool:
    """Half a task counts too, so that it is reported and not passed over."""
    return any((folder / name).is_file() for name in ("task.toml", "instruction.md"))


def _read(folder: Path) -> Task:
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
    """None if there is none, or if it would put the host's variables or too many bytes into the store."""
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
    calls = [
        call
        for file in files
        for call in _writing(
            f"{home}/{file.relative_to(task.paths.solution_dir).as_posix()}", file.read_bytes()
        )
    ]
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
