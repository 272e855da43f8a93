"""Build the arms of a study, each with the hash of all that decides its episodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...schema import Arm, Module, ModuleId
from ...schema.base import digest
from ...traces.cache import content_hash
from ...traces.errors import UserError
from .. import prompts
from ..agents.command import FOLDER, CommandAgent
from ..agents.loading import Agent, is_command, load_agent
from ..agents.loop.components import Components, spell
from ..agents.loop.dialects.base import Dialect
from ..agents.loop.harness import Harness
from ..agents.loop.strategies import STRATEGIES, Strategy
from ..agents.user import User
from ..boundary.edits import FILE_SECTION, Edits, check_tools, kind_of, neutral_in
from ..boundary.edits.fields import REQUEST_PREFIX
from ..boundary.switches import WireSwitches
from ..envs.base import Environment, Exemplar
from ..files import existing, file_of
from ..messages import ConstraintKind
from ..models.abilities import Abilities, never_thinks
from ..models.base import Backend
from ..models.hosting import AgentHost
from ..models.none import Control
from ..sources import definition, source_hashes
from . import identity
from .agent_files import AgentFiles
from .environment import options_given
from .grid import Cell, Grid
from .registry import find
from .scoring import Scoring
from .study import Study
from .users import Users

TIME_LIMIT = "time_limit"


@dataclass(frozen=True)
class PlannedArm:
    record: Arm
    harness: Harness
    strategy: Strategy
    values: Mapping[str, str]
    """The component values as the study gave them, paths included."""
    scoring: Scoring
    inert: Collection[str] = ()
    agent: Agent | None = None
    """It plays in place of the strategy and the loop."""
    time_limit: float | None = None
    shares: bool = True
    """Its generations may be those of another arm."""
    switches: WireSwitches | None = None
    """What is done to its agent's requests."""
    user: User | None = None

    @property
    def constraint(self) -> ConstraintKind | None:
        return self.harness.dialect.constraint if self.harness.components.constrain else None


class Arms:
    def __init__(self, study: Study, env: Environment, env_code: Any, settings: Collection[str]) -> None:
        self._study, self._env = study, env
        self._strategies = [self._strategy(each) for each in study.strategies]
        modules = {segment.module_id for each in self._strategies for segment in each.modules}
        self._agent = None if study.agent is None else load_agent(study.agent, study.folder, study.set)
        _check_agent_options(study, self._agent)
        settings = [*settings, FOLDER] if is_command(study.agent) else settings
        self._grid = Grid(study, env.defaults, sorted(modules), settings, self._agent)
        self.files = AgentFiles(self._agent, env)
        self.scoring, self.users = Scoring(study, env), Users(study, self._agent)
        self._source_hashes: dict[tuple[object, ...], str] = {}
        self._exemplars: dict[Path | None, list[Exemplar]] = {None: list(env.loop_options.exemplars)}
        named = [each for each in (study.env, study.agent) if isinstance(each, str) and ":" in each]
        files = [
            *(file_of(each, study.folder) for each in named if not is_command(each)),
            *study.source_files(),
        ]
        if isinstance(self._agent, CommandAgent):
            self._agent.introduce(env, study.source_files())
        self._code = [env, env_code, *env.code, *files]
        # Our own environments declare their settings. An outside one may forget to.
        self._options = options_given(study, env_code) if source_hashes([env_code]) else {}
        self._fingerprints = {
            "prompts": digest(env.instructions, repr([asdict(each) for each in self._exemplars[None]])),
            "tools": identity.tools_fingerprint(env),
        }

    @property
    def switches(self) -> dict[str, list[str]]:
        """The values of each switch that the agent declares."""
        return self._grid.switches

    @property
    def chosen(self) -> set[str]:
        """The components that the study gives values."""
        return self._grid.chosen | ({TIME_LIMIT} if self._study.time_limit else set())

    @property
    def axes(self) -> dict[str, list[str]]:
        return self._grid.axes

    def of(self, backend: Backend, cells: Sequence[Cell]) -> list[PlannedArm]:
        """Build a model's arms in these cells. Of two that differ only in their labels, the first is kept."""
        arms: dict[str, PlannedArm] = {}
        for strategy in self._strategies:
            for scaffold, values, chosen in self._grid.crossed(cells):
                if self._agent:
                    arm = self._agent_arm(self._agent, backend, scaffold, values)
                else:
                    arm = self._arm(backend, strategy, scaffold, values, chosen)
                for each in [self._with_user(arm, user) for user in self.users] or [arm]:
                    arms.setdefault(each.record.arm_id, each)
        return list(arms.values())

    def changed(self, arm: PlannedArm, backend: Backend, values: Mapping[str, str]) -> PlannedArm:
        values = self._grid.spelled(values)
        label = self._grid.label(arm.record.scaffold, values)
        if self._agent:
            new = self._agent_arm(self._agent, backend, label, {**arm.values, **values})
        else:
            new = self._arm(
                backend, arm.strategy, label, {**arm.values, **values}, {*arm.harness.chosen, *values}
            )
        return self._with_user(new, arm.user) if arm.user else new

    def _with_user(self, arm: PlannedArm, user: User) -> PlannedArm:
        if not arm.agent:
            self.users.check_loop(arm.harness.dialect, arm.strategy)
        return replace(arm, user=user, record=self.users.record(arm.record, user))

    def control(self, name: str) -> PlannedArm:
        """The arm of the gold program or of the blind guess: the study's steps, and no second try."""
        values = Components.parse(self._env.defaults).spelled() | {"regenerate": "off", "constrain": "off"}
        if not self._agent:
            values["max_steps"] = self._grid.base["max_steps"]
        return self._arm(Control(name), STRATEGIES["react"], name, values)

    def _agent_arm(
        self, agent: Agent, backend: Backend, scaffold: str, values: Mapping[str, str]
    ) -> PlannedArm:
        if not isinstance(backend, AgentHost):
            raise UserError(
                f"An agent needs a chat server, and {backend.label} is none. Name a server's model, as in "
                "--model openai:MODEL@URL, or a .gguf file."
            )
        plain, study = self.control("gold"), self._study
        if time_limit := study.time_limit or agent.time_limit:
            values = {**values, TIME_LIMIT: spell(time_limit)}
        if isinstance(agent, CommandAgent):
            agent.key_variables.add(backend.key_variable)
        fingerprints = self._first_fingerprints(plain.harness.dialect, agent.code)
        fingerprints["model"] = digest(backend.name, backend.identity)
        stored = self._grid.read(values)
        in_files = {name for name in Edits(stored).values if kind_of(name) is FILE_SECTION}
        switches = WireSwitches(
            {name: stored[name] for name in stored if name not in {*agent.components, *in_files}}
        )
        switches.check(backend.label, backend.fields)
        hashed = {name: stored[name] for name in stored.keys() - switches.neutral} | switches.wording
        record = Arm(
            arm_id=digest(hashed, agent.name, study.tags, fingerprints),
            model=backend.label,
            scaffold=scaffold,
            backend=backend.name,
            strategy=agent.name,
            components=stored,
            files=self._grid.files(values),
            neutral=switches.neutral,
            tags=self._study.tags,
            fingerprints=fingerprints,
            modules=[Module(module_id=ModuleId("agent"), model=backend.label)],
        )
        return replace(
            plain,
            record=record,
            values={**values, **{name: stored[name] for name in agent.components}},
            inert=(),
            switches=switches,
            agent=self.files.cut(agent, stored),
            time_limit=time_limit,
            shares=study.share_agent,
        )

    def _first_fingerprints(self, dialect: Dialect, code: Iterable[object]) -> dict[str, str]:
        """Those that every arm has, but for its model's."""
        env, scorer = self._env, [self.scoring.identity] * self.scoring.needs_folder
        return self._fingerprints | {
            "environment": digest(
                env.name, env.settings, type(dialect).__name__, *self._options.items(), *scorer
            ),
            "source": self._source_hash(code),
            "versions": digest(
                identity.VERSION, env.version, prompts.notes, [*map(prompts.text, dialect.wording)]
            ),
        }

    def _source_hash(self, code: Iterable[object]) -> str:
        # A design has thousands of arms, all of the same code.
        key = tuple(each if isinstance(each, Path) else definition(each) for each in code)
        if key not in self._source_hashes:
            left_out = self._env.make_scorer().code
            own = (each for each in self._code if not any(each is other for other in left_out))
            self._source_hashes[key] = digest(source_hashes([*own, *key]))
        return self._source_hashes[key]

    def _arm(
        self,
        model: Backend,
        strategy: Strategy,
        scaffold: str,
        values: Mapping[str, str],
        chosen: Collection[str] = (),
    ) -> PlannedArm:
        study, label = self._study, model.label
        stored, harness = self._harness(values, model.abilities(), label)
        harness, neutral = replace(harness, chosen=chosen), neutral_in(stored)
        dialect, hashed = harness.dialect, {name: stored[name] for name in stored.keys() - neutral}
        code = [dialect, strategy, model, *model.code]
        fingerprints = {
            "model": digest(model.name, model.identity, *dialect.learned),
            **self._first_fingerprints(dialect, code),
        }
        modules = [
            Module(
                module_id=ModuleId(segment.module_id),
                prompt=harness.module(segment)[1],
                model=label,
                temperature=harness.temperature(segment),
            )
            for segment in strategy.modules
        ]
        played = [strategy.name, strategy.version, strategy.settings, [*map(asdict, strategy.modules)]]
        record = Arm(
            arm_id=digest(hashed, played, study.tags, fingerprints),
            model=label,
            scaffold=scaffold,
            backend=model.name,
            strategy=strategy.name,
            components=stored,
            files=self._grid.files(values),
            neutral=neutral,
            tags=study.tags,
            fingerprints=fingerprints,
            modules=modules,
        )
        inert = harness.inert(strategy.modules, values)
        return PlannedArm(record, harness, strategy, values, self.scoring, inert)

    def _harness(
        self, values: Mapping[str, str], abilities: Abilities, label: str
    ) -> tuple[dict[str, str], Harness]:
        """Also return the values with each file's content in place of its path."""
        values = self._grid.read(values)
        components, edits, path = Components.parse(values), Edits(values), None
        check_tools(values, self._env)
        self.files.cut(None, values)  # Our loop has no such file, which this says.
        if isinstance(components.exemplars, str) and components.exemplars != "all":
            path = existing(self._study.folder, components.exemplars, "exemplars")
            values["exemplars"] = f"file:{content_hash(path)[:12]}"
        if path and path not in self._exemplars:
            read = self._env.loop_options.read_exemplars
            if read is None:
                raise UserError(
                    f"The {self._env.name} environment takes no file of exemplars. Leave exemplars unset."
                )
            self._exemplars[path] = list(read(path))
        name = self._study.dialect or (
            abilities.only[1] if abilities.only else self._env.loop_options.dialect
        )
        if abilities.only and abilities.only != (self._env.name, name):
            raise UserError(
                f"The model {label} knows only the {abilities.only[0]} study. Choose another --model."
            )
        if components.thinking == "off" and "thinking" in self._study.set and never_thinks(abilities):
            # It is so already, and the study may have another model that does think.
            components = components.model_copy(update={"thinking": "template"})
        dialect = find("dialect", name, self._study.folder)(self._env, components, abilities)
        if components.constrain and not dialect.constraint:
            raise UserError(
                f"The model {label} cannot honour constrain=on in the {name} dialect. "
                "Use --vary constrain=off, or a backend that can limit decoding, such as a .gguf file."
            )
        if (fields := edits.fields) and not abilities.request_fields:
            raise UserError(
                f"{REQUEST_PREFIX}{next(iter(fields))} cannot act, as {label} has no server to send "
                "it to. Take it out, or run that model in a study of its own."
            )
        exemplars = self._exemplars[path]
        return values, Harness(self._env, dialect, components, exemplars, edits)

    def _strategy(self, given: str | Strategy) -> Strategy:
        found = find("strategy", given, self._study.folder) if isinstance(given, str) else given
        if not isinstance(found, Strategy):
            raise UserError(f"{given} is a {type(found).__name__}. Name an instance of a Strategy.")
        return found


def _check_agent_options(study: Study, agent: Agent | None) -> None:
    if agent and study.time_limit and TIME_LIMIT in agent.components:
        raise UserError(f"The agent has a switch named {TIME_LIMIT}. Rename it, or leave out --time-limit.")
