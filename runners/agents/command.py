"""Any program as the agent, as in `cmd:python my_agent.py`. It finds the proxy through its environment."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from ...traces.errors import UserError, log
from ...traces.redaction import redact
from ..boundary.boundary import Boundary
from ..commands.command import PREFIX, Command, task_variables
from ..commands.folders import copy_folder
from ..commands.process import MOST_OUTPUT, Process
from ..envs.base import Environment, Outcome, Problem, Session
from ..files import locate
from ..models.base import Backend
from .base import Crash
from .outside import NO_KEY, AgentError, OutsideAgent, OutsideEpisode

if TYPE_CHECKING:
    from ..boundary.proxy import Route

FOLDER = "folder"
COPY_PREFIX = "whyloop-episode-"

_MOST_LISTED = 8
_NOT_STARTED = "Cannot start "
_USUAL_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


def is_command(given: object) -> bool:
    return isinstance(given, str) and given.startswith(PREFIX)


class CommandAgent(OutsideAgent):
    def __init__(self, given: str, beside: Path, folder: str | None, time_limit: float | None) -> None:
        self.command = Command.load(given, beside)
        super().__init__(str(self.command), time_limit)
        self.folder = None if folder is None else locate(beside, folder).absolute()
        """An episode runs in a copy of this, unless its task has a folder of its own."""
        if self.folder and not self.folder.is_dir():
            raise UserError(f"There is no folder {folder}. Check the path given as --set {FOLDER}.")
        self.files = [*self.command.files.values(), *([self.folder] if self.folder else [])]
        self.code = self.files
        self.replaced: Mapping[str, str] = {}
        """These texts take the place of files in that copy, by their paths within it."""
        self.key_variables: set[str] = set()
        """The command does not get to see the key of any of the study's models."""

    def for_arm(self, backend: Backend, values: Mapping[str, str], chosen: Collection[str]) -> Self:
        self.key_variables.add(backend.key_variable)
        return super().for_arm(backend, values, chosen)

    def episode(self, env: Environment, problem: Problem, boundary: Boundary) -> "CommandEpisode":
        return CommandEpisode(self, env, problem, boundary)

    def introduce(self, env: Environment, declared: Iterable[Path]) -> None:
        """Tell the user which files are part of the arm."""
        names = list(dict.fromkeys(os.path.relpath(each) for each in (*self.files, *declared)))
        listed = ", ".join(names[:_MOST_LISTED])
        if len(names) > _MOST_LISTED:
            listed += f" and {len(names) - _MOST_LISTED} more"
        edit = f"If you edit {listed}, the next run" if names else "The command names no file, so no edit"
        log.info(f"{edit} plays the agent's episodes again. Add other files with --source.")
        if any(not tool.final for tool in env.tools):
            log.warning(f"A command brings its own tools, and cannot call those of {env.name}.")


class CommandEpisode(OutsideEpisode):
    def __init__(self, agent: CommandAgent, env: Environment, problem: Problem, boundary: Boundary) -> None:
        super().__init__(agent, env, problem, boundary)
        self._agent, self._process = agent, Process()
        self._scratch: TemporaryDirectory[str] | None = None

    @property
    def metadata(self) -> Mapping[str, str]:
        return {"stderr": self._chat.redact(said)} if (said := self._process.stderr) else {}

    async def aclose(self) -> None:
        if self._scratch:
            await asyncio.to_thread(self._scratch.cleanup)

    async def _run(self, session: Session, route: "Route") -> Outcome:
        agent, supervisor = self._agent, self.supervisor
        process = self._process = Process()
        try:
            self._folder = copy = self._folder or await asyncio.to_thread(self._copy)
            run = partial(
                process.run,
                agent.command.words_for(route.input, copy),
                stdin=route.input if agent.command.reads_stdin else "",
                folder=copy,
                variables=self._variables(route, copy),
            )
            code = await supervisor.run(run, is_async=True)
        except (OSError, ValueError, UserError) as error:  # An input may be too long for an argument.
            raise AgentError(f"{_NOT_STARTED}the command: {error}") from None
        last_words = process.stderr.strip().rpartition("\n")[2][-500:]
        if process.printed_too_much:
            raise Crash(f"The command printed more than {MOST_OUTPUT >> 20} MiB, and was stopped.")
        if code == 127 and last_words.startswith(_NOT_STARTED):
            route.fault = UserError(f"{last_words} Check the command given as --agent.")
        if code:
            raise Crash(f"The command ended with exit code {code}. {last_words}".strip())
        return Outcome("finished", process.stdout.strip())

    def _copy(self) -> Path | None:
        if not (folder := self.problem.folder or self._agent.folder):
            if self._agent.replaced:
                raise UserError(f"A file is changed only in a copy of its folder. Add --set {FOLDER}=DIR.")
            return None
        self._scratch = TemporaryDirectory(prefix=COPY_PREFIX, ignore_cleanup_errors=True)
        copy = Path(self._scratch.name, folder.resolve().name)
        copy_folder(folder, copy, self._agent.replaced)
        return copy

    def _variables(self, route: "Route", copy: Path | None) -> dict[str, str]:
        others = os.environ.keys() & {"ANTHROPIC_AUTH_TOKEN", *self._agent.key_variables}
        keys, problem = {*_USUAL_KEYS, *others}, self.problem
        return (
            (leading_to(route.url, keys) if self._host.model else dict(os.environ))
            | task_variables(problem.id, self.env.metadata(problem))
            | {"WHYLOOP_MODEL": self._host.model, "WHYLOOP_SEED": str(self._seed)}
            | ({"PWD": str(copy)} if copy else {})
        )


def leading_to(url: str, hidden: Collection[str]) -> dict[str, str]:
    """Return our environment with the proxy for a server, and without the keys in `hidden` under any name."""
    keys = [os.environ.get(name, "").strip() for name in hidden]
    variables = {name: redact(text, keys, NO_KEY) for name, text in os.environ.items()}
    direct = variables.get("no_proxy") or variables.get("NO_PROXY") or "localhost"
    return (
        variables
        | dict.fromkeys(hidden, NO_KEY)
        # LiteLLM and LangChain look at the older names first.
        | dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{url}/v1")
        | dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"], url)
        | dict.fromkeys(["no_proxy", "NO_PROXY"], direct if direct == "*" else f"{direct},127.0.0.1")
    )
