"""whyloop's loop and tools as a Harbor agent."""

from importlib.metadata import version
from typing import Any, Self, cast

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import ApiError
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import ConfigDict, Field, PositiveInt, model_validator

from ...schema import Score, Trajectory
from ...schema.base import known_sum
from ...traces.credentials import masked
from ...traces.errors import UserError
from ...traces.formats import atif
from ...traces.formats.harbor import OUR_AGENT
from ..agents.loop.agent import LoopAgent
from ..agents.loop.strategies import STRATEGIES
from ..concurrency import in_thread
from ..envs.base import Environment, Outcome, Problem, Session
from ..execution.episode import episode_of, play_job
from ..execution.executor import pool_with
from ..models.base import Settings
from ..study.grid import Grid
from ..study.plan import Plan
from ..study.study import Study
from ..suites.harbor import COMMAND_TIMEOUT_S
from ..suites.harbor.terminal import Shell, Terminal


class Options(AgentOptions):
    """Every other key is a component or a setting, as in `runners run --set`."""

    model_config = ConfigDict(extra="allow")

    scaffold: str | None = Field(default=None, description="A named set of component values.")
    command_timeout: PositiveInt = Field(default=COMMAND_TIMEOUT_S, description="Seconds for one command.")

    def study(self, **fields: Any) -> Study:
        return Study(
            set=self.model_extra, scaffolds=self.scaffold or [], share=False, concurrency=1, **fields
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Harbor validates its agents' options before it starts any sandbox."""
        try:
            loop = LoopAgent(cast(Environment, Terminal), STRATEGIES["react"])  # Only its defaults are read.
            Grid(self.study(env="harbor"), [loop], Settings.model_fields)
        except UserError as error:
            raise ValueError(str(error)) from None
        return self


class Borrowed(Terminal):
    """One task is played in a sandbox that Harbor started and will judge."""

    def __init__(self, instruction: str, sandbox: BaseEnvironment, command_timeout: int) -> None:
        super().__init__(command_timeout)
        self._problem, self._sandbox = Problem(sandbox.environment_name, instruction.strip()), sandbox

    def problems(self, replicate: int) -> list[Problem]:
        return [self._problem]

    async def open(self, problem: Problem) -> Session:
        return Shell(self._sandbox, self.command_timeout)

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        return []


class Agent(BaseAgent):
    """`harbor run --agent` takes this class. Its `--model` is named as for `runners run`."""

    capabilities = AgentCapabilities(atif=True)
    options_model = Options

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"skip_model_parsing": True})

    @staticmethod
    def name() -> str:
        return OUR_AGENT

    def version(self) -> str:
        return version("whyloop")

    async def setup(self, environment: BaseEnvironment) -> None:
        """The loop runs outside the sandbox, so there is nothing to install."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        options = cast(Options, self.options)
        study = options.study(
            env=Borrowed(instruction, environment, options.command_timeout),
            models=self.model_name or [],
            # With one seed, a task's attempts would be alike.
            seed=self.context_id.int % 2**31 if self.context_id else 0,
        )
        try:
            await self._play(await in_thread(lambda: Plan(study)), context)
        except Exception as error:  # Under a name that it does not know, Harbor lets the reward stand.
            raise ApiError(str(error)) from error

    async def _play(self, plan: Plan, context: AgentContext) -> None:
        [backend] = plan.backends
        job = next(plan.jobs(backend))

        def keep(trajectory: Trajectory) -> None:
            self._report(trajectory, context)
            if trajectory.end_reason == "error" or trajectory.awaits_score:
                raise RuntimeError(trajectory.error)

        async with pool_with("agent", backend, plan.study, [job.arm.agent.constraint]) as pool:
            await play_job(job, episode_of(job, pool), keep, weights=backend.weights)

    def _report(self, trajectory: Trajectory, context: AgentContext) -> None:
        (self.logs_dir / "trajectory.json").write_text(
            masked("".join(atif.write([trajectory]))), encoding="utf-8"
        )
        reused = known_sum(attempt.reused_tokens for step in trajectory.steps for attempt in step.attempts)
        context.n_input_tokens = trajectory.prompt_tokens
        context.n_cache_tokens = None if reused is None else int(reused)
        context.n_output_tokens = trajectory.completion_tokens
        context.cost_usd = trajectory.cost_usd
        context.metadata = {"end_reason": trajectory.end_reason}
