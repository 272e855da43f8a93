"""An arm at work: what each of its segments is shown, is allowed, and asks the model."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....traces.wire.response import limit_in
from ...boundary.edits import FIELD, TOOL, Edits, kind_of
from ...envs.base import Environment, Exemplar, Problem
from ...messages import Action, Draft, Fault, Reply, Request, Result, Tool, Turn, changed
from ...models.abilities import may_think, with_room
from .components import PROMPT_PREFIX, Components
from .dialects.base import Dialect, ModelView, ModulePrompt
from .strategies import Segment

_WATCHED = ("tools", "scratchpad", "window", "max_result", "constrain", "regenerate", "rescue", "max_steps")


@dataclass(frozen=True)
class Harness:
    """An arm without its model."""

    env: Environment
    dialect: Dialect
    components: Components
    exemplars: Sequence[Exemplar] = ()
    edits: Edits = field(default_factory=lambda: Edits({}))
    chosen: Collection[str] = ()
    """The components that the study gives values."""
    _prepared: dict[tuple[object, ...], tuple[ModulePrompt, str]] = field(default_factory=dict)

    def module(self, segment: Segment, kind: str | None = None) -> tuple[ModulePrompt, str]:
        """A segment's module, and its preamble for one kind of task."""
        key = (segment.module_id, segment.tools, segment.thinks, segment.prompt, kind)
        if key not in self._prepared:
            acted: set[str] = set()
            one_shot = not (segment.tools and self.components.tools)
            tools = [tool for tool in self.env.tools if tool.final or not one_shot]
            if segment.tools and one_shot and self.env.tools:
                acted.add("tools")
            offered = self.offered(tools, acted)
            one_shot |= len(offered) < len(tools) and all(tool.final for tool in offered)
            instructions = segment.prompt or self.env.instructions
            count = self.components.exemplars
            fitting = [each for each in self.exemplars if each.kind is None or kind in (None, each.kind)]
            module = ModulePrompt(
                instructions=self.edits.instructions(instructions, acted, segment.module_id),
                exemplars=fitting[:count] if isinstance(count, int) else fitting,
                tools=offered,
                thinks=segment.thinks,
                one_shot=one_shot,
                shaped_by=frozenset(acted),
            )
            self._prepared[key] = module, self.dialect.preamble(module)
        return self._prepared[key]

    def offered(self, tools: Sequence[Tool], acted: set[str]) -> list[Tool]:
        return [
            changed(tool, description=self.edits.description(tool.name, tool.description, acted))
            for tool in tools
            if not self.edits.withholds(tool.name, acted)
        ]

    @property
    def prompts(self) -> Mapping[str, str]:
        return self.edits.prompts

    def inert(self, segments: Sequence[Segment], names: Collection[str]) -> set[str]:
        """The components that cannot act in these segments: built-in ones, and those among `names`."""
        idle = self.components.inert(self.dialect.unused, segments)
        is_wordless, has_no_tools = PROMPT_PREFIX in idle, "tools" in idle or not self.components.tools
        for name in names:
            if (kind := kind_of(name)) and (
                (is_wordless and kind not in (TOOL, FIELD)) or (has_no_tools and kind is TOOL)
            ):
                idle.add(name)
        if "temperature" in self.edits.fields:
            idle.add("temperature")
        if limit_in(self.edits.fields):
            idle.add("max_new_tokens")
        return idle

    def acted(self, segments: Sequence[Segment], seen: Collection[str]) -> dict[str, bool]:
        """For an episode in which those in `seen` acted. What a model makes of the others cannot be seen."""
        edits = (name for name in self.edits.values if kind_of(name) is not FIELD)
        known = {name: name in seen for name in (*_WATCHED, *edits)}
        return known | dict.fromkeys(self.inert(segments, self.edits.values) - {PROMPT_PREFIX}, False)

    @cached_property
    def without_rescue(self) -> Dialect:
        return changed(self.dialect, components=self.dialect.components.model_copy(update={"rescue": False}))

    @cached_property
    def thinks(self) -> bool:
        """Whether the model may think for as long as it likes."""
        is_free = self.components.thinking in ("template", "on") and "thinking" not in self.dialect.unused
        return is_free and may_think(self.dialect.abilities)

    @property
    def gives_room(self) -> bool:
        return self.thinks and "max_new_tokens" not in self.chosen

    def temperature(self, segment: Segment) -> float:
        return self.components.temperature if segment.temperature is None else segment.temperature


@dataclass(frozen=True)
class SegmentSetup:
    """One segment of one episode."""

    harness: Harness
    problem: Problem
    segment: Segment
    seed: str = ""
    """Names the study's seed, the task and the sample, and never the arm: arms share their random numbers."""
    opening: Result | None = None
    changes: Mapping[int, Harness] = field(default_factory=dict)
    """The harness that takes over at a step, in a replay."""
    acted: set[str] = field(default_factory=set)
    """The components that have changed something in the episode so far."""

    def at(self, step: int) -> "SegmentSetup":
        return replace(self, harness=self.changes[step]) if step in self.changes else self

    @cached_property
    def module(self) -> ModulePrompt:
        return self.harness.module(self.segment, self.problem.kind)[0]

    @property
    def max_steps(self) -> int:
        allowed = self.harness.components.max_steps
        return 1 if self.module.one_shot else min(allowed, self.segment.max_steps or allowed)

    def legal(self, turns: Sequence[Turn]) -> Sequence[Tool]:
        """Only a constraint, or the check for invented ids, needs them narrowed."""
        env = self.harness.env
        needed = self.harness.components.constrain or any(tool.ids for tool in env.tools)
        if self.module.one_shot or not needed:  # With nothing to look up, any answer is allowed.
            return self.module.tools
        legal = env.legal(self.problem, self.opening, self._recalled(turns))
        return [tool for tool in legal if not self.harness.edits.withholds(tool.name, set())]

    def remembered(self, results: Sequence[Result]) -> list[Result]:
        return [
            each if self.harness.components.scratchpad else replace(each, withheld=True) for each in results
        ]

    def _recalled(self, turns: Sequence[Turn]) -> list[Turn]:
        components = self.harness.components
        if components.scratchpad and components.max_result == "all":
            return list(turns)

        def shown(turn: Turn) -> list[Result]:
            return [changed(each, text=components.shown(each.text)) for each in self.remembered(turn.results)]

        return [changed(turn, results=shown(turn)) for turn in turns]

    def view(self, turns: Sequence[Turn], legal: Sequence[Tool]) -> ModelView:
        components = self.harness.components
        task = self.opening.text if self.opening else self.problem.input
        recalled = self._recalled(turns)
        n_results = sum(len(turn.results) for turn in turns)
        window = components.window if isinstance(components.window, int) else None
        acting = {
            "scratchpad": n_results and not components.scratchpad,
            "window": window and n_results > window,
            "max_result": components.scratchpad and components.max_result != "all" and recalled != [*turns],
            "constrain": components.constrain,
        }
        self.acted.update(self.module.shaped_by, filter(acting.get, acting))
        return ModelView(
            *self.harness.module(self.segment, self.problem.kind),
            input="\n".join(filter(None, [task, self.segment.context])),
            turns=_visible(recalled, window),
            legal=legal if components.constrain else None,
        )

    def parse(self, reply: Reply, view: ModelView) -> Action | Fault | Draft:
        harness = self.harness
        parsed = harness.dialect.parse(reply, view)
        if harness.components.rescue and parsed != harness.without_rescue.parse(reply, view):
            self.acted.add("rescue")
        return parsed

    def request(self, view: ModelView, attempt: int) -> Request:
        place = f"{self.seed}/{self.segment.module_id}/{self.segment.draw}/{len(view.turns)}/{attempt}"
        harness = self.harness
        is_chosen = "temperature" in harness.chosen and self.segment.temperature is None
        request = changed(
            harness.dialect.request(view),
            temperature=harness.temperature(self.segment),
            seed=derived_seed(place),
            fields=harness.edits.fields or None,
            optional=frozenset(() if is_chosen else ["temperature"]),
        )
        return with_room(request) if harness.gives_room else request


def derived_seed(name: str) -> int:
    """31 bits, which every server takes."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:4]) >> 1


def _visible(turns: Sequence[Turn], window: int | None) -> list[Turn]:
    if window is None and not any(result.withheld for turn in turns for result in turn.results):
        return list(turns)
    later = sum(len(turn.results) for turn in turns)
    visible = []
    for turn in turns:
        results = []
        for result in turn.results:
            later -= 1
            hidden = result.withheld or (window is not None and later >= window)
            results.append(Result("", withheld=True) if hidden else result)
        visible.append(changed(turn, results=results))
    return visible
