"""An arm at work: what each of its segments is shown, is allowed, and asks the model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ....schema.messages import Message, ResultPart, Tool
from ....traces.wire.response import limit_in
from ...boundary.edits import Edits, edit_named
from ...boundary.edits.fields import fields_set_by
from ...boundary.edits.results import hide_results
from ...envs.base import Environment, Exemplar, Problem
from ...messages import Request, Result, Turn, changed, derived_seed
from ...models.abilities import may_think, with_room
from .components import PROMPT_PREFIX, Components
from .dialects.base import Dialect, ModelView, ModulePrompt
from .strategies import Segment

# The loop can see these components act, as it can the edits.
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
    _prepared: dict[tuple[object, ...], tuple[ModulePrompt, str]] = field(default_factory=dict, init=False)
    _never_acting: dict[tuple[Segment, ...], set[str]] = field(default_factory=dict, init=False)

    def module(self, segment: Segment, kind: str | None = None) -> tuple[ModulePrompt, str]:
        """Return a segment's module, and its preamble for one kind of task."""
        key = (segment.module_id, segment.tools, segment.thinks, segment.prompt, kind)
        if key not in self._prepared:
            module = self._module(segment, kind)
            self._prepared[key] = module, self.dialect.preamble(module)
        return self._prepared[key]

    def _module(self, segment: Segment, kind: str | None) -> ModulePrompt:
        acted: set[str] = set()
        one_shot = not (segment.tools and self.components.tools)
        if segment.tools and one_shot and self.env.tools:
            acted.add("tools")
        tools = [tool for tool in self.env.tools if tool.final or not one_shot]
        opening = self.opening(segment, tools, self.edits.of("system", "tools"), acted)
        if len(opening.tools) < len(tools) and all(tool.final for tool in opening.tools):
            one_shot = True
        count = self.components.exemplars
        fitting = [each for each in self.exemplars if each.kind is None or kind in (None, each.kind)]
        return ModulePrompt(
            instructions=opening.system,
            exemplars=fitting[:count] if isinstance(count, int) else fitting,
            tools=opening.tools,
            thinks=segment.thinks,
            one_shot=one_shot,
            shaped_by=frozenset(acted),
        )

    def opening(self, segment: Segment, tools: Sequence[Tool], edits: Edits, acted: set[str]) -> Request:
        """Return what a segment tells the model before any task. `prompt.MODULE` is its own `system`."""
        system = Message.of("system", segment.prompt or self.env.instructions)
        own = PROMPT_PREFIX + segment.module_id
        if own in edits.values:
            edits = Edits(edits.values | {"system": edits.values[own]})
        request = edits.apply(Request(messages=[system], tools=list(tools)), acted)
        if own in edits.values and "system" in acted:
            acted ^= {"system", own}
        return request

    @cached_property
    def edits_of_each_request(self) -> Edits:
        return self.edits.of("results", "messages", "fields")

    @cached_property
    def _edits_of_results(self) -> Edits:
        return self.edits.of("results")

    def shown(self, result: Result) -> Result:
        """Return a result as the model sees it at its next turn."""
        if not self.components.scratchpad:
            return changed(result, withheld=True)
        if not self._edits_of_results.values:
            return result
        request = self._edits_of_results.apply(Request(messages=[Message("tool", [ResultPart(result.text)])]))
        return changed(result, text=request.messages[0].text)

    def inert(self, segments: Sequence[Segment], names: Collection[str]) -> set[str]:
        """Find the components that cannot act in these segments: built-in ones, and those among `names`."""
        idle = self.components.inert(self.dialect.unused, segments)
        idle_parts = {"system", "messages"} if PROMPT_PREFIX in idle else set()
        if "tools" in idle or not self.components.tools:
            idle_parts.add("tools")
        idle.update(name for name in names if (edit := edit_named(name)) and edit.part in idle_parts)
        if "temperature" in self.fields:
            idle.add("temperature")
        if limit_in(self.fields):
            idle.add("max_new_tokens")
        return idle

    def acted(self, segments: Sequence[Segment], seen: Collection[str]) -> dict[str, bool]:
        """Say which components acted in an episode. What a model makes of the others cannot be seen."""
        key = tuple(segments)
        if key not in self._never_acting:
            self._never_acting[key] = self.inert(segments, self.edits.values) - {PROMPT_PREFIX}
        return {name: name in seen for name in self._watched} | dict.fromkeys(self._never_acting[key], False)

    @cached_property
    def _watched(self) -> list[str]:
        return [*_WATCHED, *self.edits.of("system", "tools", "results", "messages").values]

    @cached_property
    def fields(self) -> dict[str, Any]:
        return fields_set_by(self.edits)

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
    harness_at: Callable[[int], Harness] | None = None
    """Gives the harness for each step, since in a replay another takes over on the way."""
    acted: set[str] = field(default_factory=set)
    """The components that have changed something in the episode so far."""

    def at(self, step: int) -> "SegmentSetup":
        harness = self.harness_at(step) if self.harness_at else self.harness
        return self if harness is self.harness else replace(self, harness=harness)

    @cached_property
    def module(self) -> ModulePrompt:
        return self.harness.module(self.segment, self.problem.kind)[0]

    @property
    def max_steps(self) -> int:
        allowed = self.harness.components.max_steps
        return 1 if self.module.one_shot else min(allowed, self.segment.max_steps or allowed)

    def legal(self, turns: Sequence[Turn]) -> Sequence[Tool]:
        """List the tools that can be called now. Only a constraint or a check of ids needs them narrowed."""
        harness = self.harness
        needed = harness.components.constrain or any(tool.ids for tool in harness.env.tools)
        if self.module.one_shot or not needed:  # With nothing to look up, any answer is allowed.
            return self.module.tools
        recalled = [changed(turn, results=[harness.shown(each) for each in turn.results]) for turn in turns]
        offered = {tool.name for tool in self.module.tools}
        return [
            tool for tool in harness.env.legal(self.problem, self.opening, recalled) if tool.name in offered
        ]

    def view(self, history: Sequence[Message], step: int, legal: Sequence[Tool]) -> ModelView:
        harness, components = self.harness, self.harness.components
        task = self.opening.text if self.opening else self.problem.input
        given = Message.of("user", "\n".join(filter(None, [task, self.segment.context])))
        request = Request(messages=[given, *history], tools=self.module.tools)
        request = harness.edits_of_each_request.apply(request, self.acted)
        if not components.scratchpad and any(message.role == "tool" for message in history):
            self.acted.add("scratchpad")
            request = hide_results(request, 0)
        if components.constrain:
            self.acted.add("constrain")
        self.acted.update(self.module.shaped_by)
        module, preamble = harness.module(self.segment, self.problem.kind)
        return ModelView(module, preamble, request, step, legal if components.constrain else None, self.acted)

    def request(self, view: ModelView, attempt: int) -> Request:
        """Write a view as the model takes it."""
        place = f"{self.seed}/{self.segment.module_id}/{self.segment.draw}/{view.step}/{attempt}"
        harness = self.harness
        is_chosen = "temperature" in harness.chosen and self.segment.temperature is None
        request = changed(
            harness.dialect.request(view),
            temperature=harness.temperature(self.segment),
            seed=derived_seed(place),
            fields=view.request.fields,
            optional=frozenset() if is_chosen else frozenset({"temperature"}),
        )
        return with_room(request) if harness.gives_room else request
