"""The built-in loop as an agent: run its strategy, and take what each segment needs to the boundary."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Self

from ....schema import Module, ModuleId, Step
from ....schema.messages import Reply
from ....traces.cache import content_hash
from ....traces.errors import UserError, unknown
from ... import prompts
from ...boundary.boundary import Boundary, Place
from ...boundary.edits import Edits, edit_named
from ...boundary.edits.fields import REQUEST_PREFIX
from ...boundary.edits.tools import DESCRIPTION, TOOL
from ...concurrency import all_of
from ...envs.base import Environment, Exemplar, Outcome, Problem, Session
from ...files import existing
from ...messages import ContextOverflow, Result, changed
from ...models.abilities import never_thinks
from ...models.base import Backend
from ..base import Agent, Episode
from .components import PROMPT_PREFIX, Components, default_values
from .dialects.base import Dialect
from .dialects.compact import Compact
from .dialects.react_text import ReactText
from .dialects.tool_call import ToolCalling
from .harness import Harness, SegmentSetup
from .loop import AskUser, Generate, Need, play
from .strategies import Segment, Strategy

DIALECTS: dict[str, type[Dialect]] = {"compact": Compact, "react-text": ReactText, "tool-call": ToolCalling}

_WITH_ONE_HISTORY = ("react", "act", "standard", "cot")


class LoopAgent(Agent):
    harness: Harness
    """An arm's copy has this."""

    def __init__(
        self,
        env: Environment,
        strategy: Strategy,
        dialect: str | None = None,
        folder: Path = Path(),
        fixed: Collection[str] = (),
    ) -> None:
        """A file of exemplars is looked for in `folder`. `fixed` are the components that all arms share."""
        self.strategy, self.name = strategy, strategy.name
        self.defaults = default_values(env.defaults)
        self.components = [*self.defaults, *(PROMPT_PREFIX + each.module_id for each in strategy.modules)]
        self._env, self._dialect, self._folder, self._fixed = env, dialect, folder, fixed
        self._exemplars: dict[Path, Sequence[Exemplar]] = {}

    def for_arm(self, backend: Backend, values: Mapping[str, str], chosen: Collection[str]) -> Self:
        env, strategy = self._env, self.strategy
        components, edits = Components.parse(values), Edits(values)
        _check_tools(values, env)
        exemplars = env.loop_options.exemplars
        if isinstance(components.exemplars, str) and components.exemplars != "all":
            path = existing(self._folder, components.exemplars, "exemplars")
            exemplars = self._read_exemplars(path)
            values = {**values, "exemplars": f"file:{content_hash(path)[:12]}"}
        name, dialect = self._dialect_for(backend, components)
        harness = Harness(env, dialect, components, exemplars, edits, chosen)
        if harness.fields and not dialect.abilities.request_fields:
            raise UserError(
                f"{REQUEST_PREFIX}{next(iter(harness.fields))} cannot act, as {backend.label} has no server "
                "to send it to. Take it out, or run that model in a study of its own."
            )
        segments = [asdict(segment) for segment in strategy.modules]
        wording = [prompts.notes, *(prompts.text(file) for file in dialect.wording)]
        return changed(
            self,
            harness=harness,
            values=values,
            neutral={name: value for name, value in edits.neutral.items() if name not in self.defaults},
            inert=harness.inert(strategy.modules, values),
            code=[strategy, backend, *backend.code],
            identity=[strategy.version, strategy.settings, segments, wording],
            fingerprints={
                "model": dialect.learned or None,
                "environment": None if name == env.loop_options.dialect else name,
            },
            constraint=dialect.constraint if components.constrain else None,
        )

    def modules(self, model: str) -> list[Module]:
        return [
            Module(
                module_id=ModuleId(segment.module_id),
                prompt=self.harness.module(segment)[1],
                model=model,
                temperature=self.harness.temperature(segment),
            )
            for segment in self.strategy.modules
        ]

    def episode(self, env: Environment, problem: Problem, boundary: Boundary) -> "LoopEpisode":
        return LoopEpisode(self, env, problem, boundary)

    def check_user(self) -> None:
        if not isinstance(self.harness.dialect, ToolCalling) or self.name not in _WITH_ONE_HISTORY:
            raise UserError(
                "A simulated user needs one chat to take part in: the tool-call dialect, and one of the "
                f"strategies {', '.join(_WITH_ONE_HISTORY)}. Choose those, or leave out --user."
            )

    def _read_exemplars(self, path: Path) -> Sequence[Exemplar]:
        read = self._env.loop_options.read_exemplars
        if read is None:
            raise UserError(
                f"The {self._env.name} environment takes no file of exemplars. Leave exemplars unset."
            )
        if path not in self._exemplars:
            self._exemplars[path] = list(read(path))
        return self._exemplars[path]

    def _dialect_for(self, backend: Backend, components: Components) -> tuple[str, Dialect]:
        abilities, label = backend.abilities(), backend.label
        name = self._dialect or (abilities.only[1] if abilities.only else self._env.loop_options.dialect)
        if abilities.only and abilities.only != (self._env.name, name):
            raise UserError(
                f"The model {label} knows only the {abilities.only[0]} study. Choose another --model."
            )
        if name not in DIALECTS:
            raise unknown("dialect", name, DIALECTS)
        if components.thinking == "off" and "thinking" in self._fixed and never_thinks(abilities):
            # It is so already, and the study may have another model that does think.
            components = components.model_copy(update={"thinking": "template"})
        dialect = DIALECTS[name](self._env, components, abilities)
        if components.constrain and not dialect.constraint:
            raise UserError(
                f"The model {label} cannot honour constrain=on in the {name} dialect. "
                "Use --vary constrain=off, or a backend that can limit decoding, such as a local model."
            )
        return name, dialect


def _check_tools(values: Mapping[str, str], env: Environment) -> None:
    """Our loop's tools are known beforehand, unless each task brings its own."""
    if type(env).for_task is not Environment.for_task:
        return
    tools = {tool.name: tool for tool in env.tools}
    for name in values:
        edit = edit_named(name)
        if edit is not TOOL and edit is not DESCRIPTION:
            continue
        target = edit.target_in(name) if edit else None
        if not tools:
            raise UserError(f"{name} cannot act, as {env.name} has no tools. Take it out, or add --agent.")
        if target not in tools:
            raise unknown("tool", str(target), tools)
        if edit is TOOL and tools[target].final:
            raise UserError(f"The tool {target} gives the answer, so it cannot be withheld.")


class LoopEpisode(Episode):
    def __init__(self, agent: LoopAgent, env: Environment, problem: Problem, boundary: Boundary) -> None:
        super().__init__(agent, env, problem, boundary)
        self._agent, self._strategy = agent, agent.strategy
        self._harnesses: dict[LoopAgent, Harness] = {}
        self._segments: list[list[Step]] = []
        self._acted: set[str] = set()

    @property
    def acted(self) -> Mapping[str, bool]:
        return self._agent.harness.acted(self._strategy.modules, self._acted)

    @property
    def steps(self) -> list[Step]:
        """The steps come segment by segment, whatever the order in which they were played."""
        return [
            step.model_copy(update={"segment": number}) if number else step
            for number, steps in enumerate(self._segments)
            for step in steps
        ]

    async def play(self) -> Outcome:
        program = self._strategy.play(self.env)
        try:
            wanted = next(program)
            while True:
                wanted = program.send(await self._carry_out(wanted))
        except StopIteration as stop:
            return changed(stop.value, steps=self.steps)

    async def _carry_out(self, wanted: Sequence[Segment] | Step) -> Sequence[Outcome]:
        if isinstance(wanted, Step):
            self._segments.append([wanted])
            return []
        numbered = list(enumerate(wanted, len(self._segments)))
        self._segments += [[] for _ in wanted]
        if len(wanted) == 1:  # Without a task of its own, its next request goes ahead of new episodes.
            return [await self._play_segment(*numbered[0])]
        return await all_of([self._play_segment(*each) for each in numbered])

    async def _play_segment(self, number: int, segment: Segment) -> Outcome:
        session, steps = await self.env.open(self.problem), self._segments[number]
        harness_at = partial(self._harness_at, number)
        setup = SegmentSetup(
            harness_at(0), self.problem, segment, self.boundary.seed, session.opening, harness_at, self._acted
        )
        if self.dialogue:
            self.dialogue.said = [session.opening.text if session.opening else self.problem.input]
        try:
            with closing(play(setup, steps, has_user=bool(self.dialogue))) as loop:
                need = next(loop)
                while True:
                    try:
                        given = await self._provide(need, session, number, len(steps) - self._n_user_steps)
                    except ContextOverflow as overflow:
                        need = loop.throw(overflow)
                    else:
                        if isinstance(given, Reply) and given.adjustments:
                            self.adjustments = {**self.adjustments, **given.adjustments}
                        need = loop.send(given)
        except StopIteration as stop:
            if segment.module_id in self._strategy.judged:
                self.parts = {**self.parts, segment.module_id: stop.value}
            return stop.value
        finally:
            await session.close()

    def _harness_at(self, segment: int, step: int) -> Harness:
        agent = self.agent_at(Place(segment, step))
        if agent.harness.env is self.env:
            return agent.harness
        if agent not in self._harnesses:  # This task brings its own tools.
            self._harnesses[agent] = replace(agent.harness, env=self.env)
        return self._harnesses[agent]

    @property
    def _n_user_steps(self) -> int:
        return (len(self.dialogue.said) - 1) // 2 if self.dialogue else 0

    def _provide(
        self, need: Need, session: Session, segment: int, step: int
    ) -> Awaitable[Reply | list[Result] | str | None]:
        if isinstance(need, AskUser):
            assert self.dialogue
            return self.dialogue.reply_to(need.answer)
        if isinstance(need, Generate):
            place = Place(segment, step, need.attempt, need.say, need.is_retry)
            return self.boundary.generate(need.request, place)
        return self.boundary.call(session, need.calls, Place(segment, step))
