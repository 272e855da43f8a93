"""Build the arms of a study, each with the hash of all that decides its episodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...schema import Arm
from ...schema.base import digest
from ...traces.errors import UserError
from ..agents.base import Agent
from ..agents.coding.agent import AGENT, CodingAgent
from ..agents.columns import tell_of_answers
from ..agents.command import FOLDER, IN_PLACE, CommandAgent, is_command
from ..agents.function import FunctionAgent
from ..agents.loop.agent import LoopAgent
from ..agents.loop.strategies import STRATEGIES, Strategy
from ..agents.outside import MAX_REQUESTS, TIME_LIMIT, OutsideAgent
from ..agents.recorded import RecordedAgent
from ..agents.user import User
from ..commands.frozen import FrozenCommand
from ..commands.hunks import PREFIX as HUNK_PREFIX
from ..commands.sandbox import SANDBOX_SETTINGS
from ..envs.base import Environment
from ..models.base import Backend
from ..models.hosting import Control
from ..sources import source_hashes
from . import identity
from .agent_files import command_agent, frozen_agent
from .code import Code
from .commits import Commits, Version
from .environment import options_given
from .file_parts import AgentFiles, tell_of_missing_parts
from .grid import COMMIT, Cell, Grid
from .registry import find
from .scoring import Scoring
from .study import Study
from .users import Users


@dataclass(frozen=True)
class PlannedArm:
    record: Arm
    agent: Agent
    env: Environment
    values: Mapping[str, str]
    """The component values as the study gave them, paths included."""
    chosen: Collection[str]
    """The components among them that are not defaults."""
    scoring: Scoring
    user: User | None = None


class ArmBuilder:
    def __init__(
        self,
        study: Study,
        env: Environment,
        env_code: Any,
        settings: Collection[str],
        frozen: "ArmBuilder | FrozenCommand | None" = None,
    ) -> None:
        """`frozen` has the user's files as an earlier plan of the run, or a cluster's driver, found them."""
        earlier = frozen if isinstance(frozen, ArmBuilder) else None
        code = earlier.code if earlier else None
        self._study, self._env = study, env
        same = earlier if earlier and earlier._study is study else None
        self._built: dict[tuple[object, ...], PlannedArm] = same._built if same else {}
        """Each round of a screen has the arms of all rounds before it, so its plans share these."""
        if isinstance(frozen, FrozenCommand):
            self._agents = [frozen_agent(study, frozen)]
        elif code and study.agent:
            self._agents = [code.agent]
        else:
            self._agents = same._agents if same else _agents_of(study, env)
        first = self._agents[0]
        if isinstance(first, CommandAgent):
            settings = [*settings, FOLDER, IN_PLACE]
        if isinstance(first, CodingAgent):
            settings = [*settings, *SANDBOX_SETTINGS]
        if isinstance(study.agent, list):
            study = study.model_copy(update={"vary": study.vary | {AGENT: []}})
        self._grid = Grid(study, self._agents, settings)
        self.commits = earlier.commits if earlier else Commits(study, Version(self._agents, env), _agents_of)
        self._files: dict[Agent, AgentFiles] = {}
        self.scoring, self.users = Scoring(study, env), Users(study, first)
        self.code = code or Code(study, env, env_code, first)
        if isinstance(first, CommandAgent) and not code:
            first.introduce(env)
            tell_of_missing_parts(study, first)
        if study.agent and not code:
            tell_of_answers(env)
        # Our own environments declare their settings. An outside one may forget to.
        options = options_given(study, env_code) if source_hashes([env_code]) else {}
        scoring = self.scoring.identity if self.scoring.needs_folder else None
        self._shared_parts = {
            "environment": digest(env.name, env.settings, options, scoring),
            **_parts_of(env),
            "versions": digest(identity.VERSION, env.version),
        }

    @property
    def files(self) -> AgentFiles:
        """The files whose sections can be cut, as the study's own commit has them."""
        return self._files_of(self._version(self._grid.base))

    def _files_of(self, version: Version) -> AgentFiles:
        agent = version.agents[0]
        if agent not in self._files:
            self._files[agent] = AgentFiles(agent, self._env)
        return self._files[agent]

    def _names_commit(self, values: Mapping[str, object]) -> bool:
        return COMMIT in values and COMMIT not in self.switches

    def _version(self, values: Mapping[str, str]) -> Version:
        if not self._names_commit(values):
            return self.commits.working
        taken_back = [name for name in values if name.startswith(HUNK_PREFIX) and values[name] == "off"]
        return self.commits.mix(taken_back) if taken_back else self.commits.version(values[COMMIT])

    @property
    def switches(self) -> dict[str, list[str]]:
        """The values of each switch that the agent declares."""
        return self._grid.switches

    @property
    def chosen(self) -> set[str]:
        """The components that the study gives values."""
        limits = {TIME_LIMIT: self._study.time_limit, MAX_REQUESTS: self._study.max_requests}
        return self._grid.chosen | {name for name, value in limits.items() if value}

    @property
    def axes(self) -> dict[str, list[str]]:
        return self._grid.axes

    def of(self, backend: Backend, cells: Sequence[Cell]) -> list[PlannedArm]:
        """Build a model's arms in these cells. Of two that differ only in their labels, the first is kept."""
        arms: dict[str, PlannedArm] = {}
        if self._names_commit(self.axes):
            self.commits.check_distinct(self.axes[COMMIT])
        for agent in self._agents:
            for scaffold, values, chosen in self._grid.crossed(cells):
                arm = self._arm(agent, backend, scaffold, values, chosen)
                for each in [self._with_user(arm, user) for user in self.users] or [arm]:
                    arms.setdefault(each.record.arm_id, each)
        return list(arms.values())

    def changed(self, arm: PlannedArm, backend: Backend, values: Mapping[str, str]) -> PlannedArm:
        """Build the arm that a replay goes on under."""
        values = self._grid.spelled(values)
        label = self._grid.label(arm.record.scaffold, values)
        new = self._arm(arm.agent, backend, label, {**arm.values, **values}, {*arm.chosen, *values})
        return self._with_user(new, arm.user) if arm.user else new

    def control(self, name: str) -> PlannedArm:
        """Build the arm of the gold program or of the blind guess: the study's steps, and no second try."""
        loop = LoopAgent(self._env, STRATEGIES["react"], self._study.dialect, self._study.folder)
        values = {**loop.defaults, "regenerate": "off", "constrain": "off"}
        if isinstance(self._agents[0], LoopAgent):
            values["max_steps"] = self._grid.base["max_steps"]
        return self._arm(loop, Control(name), name, values, ())

    def _arm(
        self,
        agent: Agent,
        backend: Backend,
        scaffold: str,
        values: Mapping[str, str],
        chosen: Collection[str],
    ) -> PlannedArm:
        study = self._study
        version, files = self._version(values), self._grid.files(values)
        read = self._grid.read(values, partial(self.commits.file_in, version))
        shown = {}
        if self._names_commit(values):
            agent = version.agent_like(agent)
            read[COMMIT], files[COMMIT] = self.commits.level_of(values[COMMIT], self.code), values[COMMIT]
            # What a file holds is part of its commit, and no second thing in which two arms differ.
            shown = {name: values[name] for name in files if name != COMMIT}
        key = (agent, backend, version.source, scaffold, frozenset(chosen), digest(values, read))
        if key in self._built:
            return self._built[key]
        if isinstance(agent, OutsideAgent):
            agent.max_requests = study.max_requests
        agent = self._files_of(version).cut(agent.for_arm(backend, read, chosen))
        parts = self._shared_parts | {
            "model": digest(backend.name, backend.identity),
            "source": version.source or self.code.hash(agent.code),
        }
        if version.checkout:
            parts |= _parts_of(version.env)
        fingerprints = {name: digest(part, agent.fingerprints.get(name)) for name, part in parts.items()}
        hashed = {name: value for name, value in agent.values.items() if name not in agent.neutral}
        record = Arm(
            arm_id=digest(hashed, agent.name, agent.identity, study.tags, fingerprints),
            model=backend.label,
            scaffold=scaffold,
            backend=backend.name,
            strategy=agent.name,
            components={**agent.values, **shown},
            files=files,
            neutral=dict(agent.neutral),
            tags=study.tags,
            fingerprints=fingerprints,
            modules=agent.modules(backend.label),
        )
        if not version.checkout:
            self.code.remember(fingerprints["source"])
        self._built[key] = PlannedArm(record, agent, version.env, values, chosen, self.scoring)
        return self._built[key]

    def _with_user(self, arm: PlannedArm, user: User) -> PlannedArm:
        arm.agent.check_user()
        return replace(arm, user=user, record=self.users.record(arm.record, user))


def _parts_of(env: Environment) -> dict[str, str]:
    return {
        "prompts": digest(env.instructions, repr([asdict(each) for each in env.loop_options.exemplars])),
        "tools": identity.tools_fingerprint(env),
    }


def _agents_of(study: Study, env: Environment) -> list[Agent]:
    """A study has the user's agent, or else our loop with each of its strategies."""
    if study.env == "steps":
        if study.agent or study.strategies != ["react"]:
            raise UserError(
                "The environment steps sends recorded requests. Leave out --agent and --strategy."
            )
        return [RecordedAgent()]
    if is_command(study.agent):
        return [command_agent(study, env)]
    if study.agent:
        assert not isinstance(study.agent, list)  # Those are coding agents, and so commands.
        return [FunctionAgent(study.agent, study.folder, study.time_limit)]
    strategies = [_strategy(given, study.folder) for given in study.strategies]
    return [LoopAgent(env, strategy, study.dialect, study.folder, study.set) for strategy in strategies]


def _strategy(given: str | Strategy, folder: Path) -> Strategy:
    found = find("strategy", given, folder) if isinstance(given, str) else given
    if not isinstance(found, Strategy):
        raise UserError(f"{given} is a {type(found).__name__}. Name an instance of a Strategy.")
    return found
