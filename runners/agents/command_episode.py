"""Play an episode with a command, which finds the proxy through its environment."""

import asyncio
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ...traces.errors import UserError
from ..boundary.boundary import Boundary
from ..commands.command import task_variables
from ..commands.folders import copy_folder
from ..commands.process import MOST_OUTPUT, Process
from ..envs.base import Environment, Outcome, Problem, Session
from ..models.served.failures import ServerError
from .base import Crash
from .command import FOLDER, CommandAgent
from .outside import AgentError, OutsideEpisode
from .variables import leading_to

if TYPE_CHECKING:
    from ..boundary.proxy import Address

COPY_PREFIX = "whyloop-episode-"

_NOT_STARTED = "Cannot start "
_USUAL_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


class CommandEpisode(OutsideEpisode):
    def __init__(
        self, agent: CommandAgent, env: Environment, problem: Problem, seed: str, boundary: Boundary
    ) -> None:
        super().__init__(env, problem, seed, boundary)
        self._agent, self._process = agent, Process()
        self._scratch: TemporaryDirectory[str] | None = None

    @property
    def metadata(self) -> Mapping[str, str]:
        return {"stderr": self.boundary.chat.redact(said)} if (said := self._process.stderr) else {}

    async def aclose(self) -> None:
        if self._scratch:
            await asyncio.to_thread(self._scratch.cleanup)

    async def _run(self, session: Session, address: "Address") -> Outcome:
        agent, supervisor = self._agent, self.boundary.supervisor
        process = self._process = Process()
        try:
            self._folder = copy = self._folder or await asyncio.to_thread(self._copy)
            run = partial(
                process.run,
                agent.command.words_for(address.input, copy),
                stdin=address.input * agent.command.reads_stdin,
                folder=copy,
                variables=self._variables(address, copy),
            )
            code = await supervisor.run(run, is_async=True)
        except (
            OSError,
            ValueError,
            UserError,
        ) as error:  # Such as an input that is too long for an argument.
            raise AgentError(f"{_NOT_STARTED}the command: {error}") from None
        last_words = process.stderr.strip().rpartition("\n")[2][-500:]
        if process.printed_too_much:
            raise Crash(f"The command printed more than {MOST_OUTPUT >> 20} MiB, and was stopped.")
        if code == 127 and last_words.startswith(_NOT_STARTED):
            address.fault = UserError(f"{last_words} Check the command given as --agent.")
        if code:
            raise Crash(f"The command ended with exit code {code}. {last_words}".strip())
        # Many a program prints that its server failed, and calls that a success.
        if code == 0 and isinstance(address.fault, ServerError | UserError):
            raise Crash("The command ended with its last request unanswered.")
        return Outcome("finished", process.stdout.strip())

    def _copy(self) -> Path | None:
        if not (folder := self._problem.folder or self._agent.folder):
            if self._agent.replaced:
                raise UserError(f"A file is changed only in a copy of its folder. Add --set {FOLDER}=DIR.")
            return None
        self._scratch = TemporaryDirectory(prefix=COPY_PREFIX, ignore_cleanup_errors=True)
        copy_folder(folder, copy := Path(self._scratch.name, folder.resolve().name), self._agent.replaced)
        return copy

    def _variables(self, address: "Address", copy: Path | None) -> dict[str, str]:
        others = os.environ.keys() & {"ANTHROPIC_AUTH_TOKEN", *self._agent.key_variables}
        keys, problem = {*_USUAL_KEYS, *others}, self._problem
        return (
            (leading_to(address.url, keys) if self._host.model else dict(os.environ))
            | task_variables(problem.id, self._env.metadata(problem))
            | {"WHYLOOP_MODEL": self._host.model, "WHYLOOP_SEED": str(self._seed)}
            | ({"PWD": str(copy)} if copy else {})
        )
