"""Find a study's sandbox, and hold a Harbor trial in it: it starts, waits, and then runs the verifier."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.environments.factory import EnvironmentFactory
from harbor.models.agent.context import AgentContext
from harbor.models.environment_type import EnvironmentType
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.trial.trial import Trial

from ....traces.errors import UserError, unknown
from ...files import load
from .bubblewrap import Bubblewrap

Sandbox = type[BaseEnvironment]

# Harbor's clock would count the wait behind other episodes, so `Shell` keeps the task's time instead.
_NO_TIME_LIMIT_S = 365 * 24 * 3600
_OUTPUT_BYTES = 2000


def sandbox_class(name: str) -> Sandbox:
    if ":" in name:
        found = load(name, None)
        if not (inspect.isclass(found) and issubclass(found, BaseEnvironment)):
            raise UserError(f"{name} is no sandbox. Name a subclass of Harbor's BaseEnvironment.")
        return found
    if name.lower() == Bubblewrap.type():
        return Bubblewrap
    if name.lower() not in (harbors := EnvironmentFactory.registered_names()):
        raise unknown("sandbox", name, [Bubblewrap.type(), *harbors, "MODULE:CLASS"])
    try:
        return EnvironmentFactory.get_environment_class(EnvironmentType(name.lower()))
    except ImportError as error:
        raise UserError(str(error)) from None


def check_sandbox(sandbox: Sandbox) -> None:
    try:
        sandbox.preflight()
    except (SystemExit, Exception) as error:  # Harbor's sandboxes exit when they lack an engine or a key.
        raise UserError(
            f"The sandbox cannot start. {error} To use another, add --set sandbox=NAME: "
            "bubblewrap needs no container engine."
        ) from None


class TrialError(Exception):
    pass


@dataclass(frozen=True)
class Verification:
    rewards: Mapping[str, float]
    output: str
    """The output is the end of what the verifier printed."""
    failure: str | None


class Lender(BaseAgent):
    """This agent hands its sandbox over, and is done when that comes back."""

    lent: asyncio.Future[BaseEnvironment]
    returned: asyncio.Event

    @staticmethod
    def name() -> str:
        return "whyloop"

    def version(self) -> None:
        return None

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self.lent.set_result(environment)
        await self.returned.wait()


class HeldTrial:
    def __init__(self, trial: Trial) -> None:
        lender = trial.agent
        assert isinstance(lender, Lender)
        lender.lent, lender.returned = asyncio.Future(), asyncio.Event()
        self._trial, self._lender, self._running = trial, lender, asyncio.create_task(trial.run())

    async def sandbox(self) -> BaseEnvironment:
        await asyncio.wait([self._lender.lent, self._running], return_when=asyncio.FIRST_COMPLETED)
        if not self._lender.lent.done():
            raise TrialError(f"The sandbox did not start. {(await self.verify()).failure}")
        return self._lender.lent.result()

    async def verify(self) -> Verification:
        self._lender.returned.set()
        result = await self._running
        error = result.exception_info
        return Verification(
            (result.verifier_result and result.verifier_result.rewards) or {},
            _end_of(self._trial.paths.test_stdout_path),
            error and f"{error.exception_type}: {error.exception_message}",
        )

    async def stop(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])


@asynccontextmanager
async def held_trial(task: Path, sandbox: Sandbox) -> AsyncIterator[HeldTrial]:
    with TemporaryDirectory(prefix="whyloop-trial-") as folder:
        config = TrialConfig(
            task=TaskConfig(path=task),
            trials_dir=Path(folder),
            agent=AgentConfig(import_path=Lender.import_path(), override_timeout_sec=_NO_TIME_LIMIT_S),
            environment=EnvironmentConfig(import_path=f"{sandbox.__module__}:{sandbox.__name__}"),
        )
        trial = HeldTrial(await Trial.create(config))
        try:
            yield trial
        finally:
            await trial.stop()


def _end_of(path: Path) -> str:
    if path.is_symlink() or not path.is_file():  # The sandbox wrote it.
        return ""
    with path.open("rb") as file:
        file.seek(-min(_OUTPUT_BYTES, path.stat().st_size), os.SEEK_END)
        return file.read().decode(errors="replace").strip()
