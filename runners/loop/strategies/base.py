"""The Strategy protocol: which segments to play, and which answer to keep."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ....schema import ModuleId, Step, Timing
from ....schema.base import now
from ...envs.base import Environment, Outcome


@dataclass(frozen=True)
class Segment:
    """One call of the loop, with its own history."""

    module_id: str
    _: KW_ONLY
    tools: bool = True
    thinks: bool = True
    draw: int = 0
    """Numbers the segments that repeat. Each gets its own seeds."""
    temperature: float | None = None
    """In place of the arm's."""
    max_steps: int | None = None
    """A limit below the arm's."""
    prompt: str | None = None
    """In place of the environment's instructions. The component `prompt.MODULE` replaces both."""
    context: str | None = None
    """Shown after the task, such as what earlier segments found."""


# Yield segments to play them all at once and be sent their outcomes; yield a step to record it.
Program = Generator[Sequence[Segment] | Step, Sequence[Outcome], Outcome]


class Strategy(ABC):
    name: str
    version: str = "1"
    modules: Sequence[Segment]
    """A segment for each prompt that it may use."""
    settings: Mapping[str, Any] = {}
    """Whatever else decides what it does. It is part of the arm."""
    judged: Sequence[str] = ()
    """Modules of one segment each, which the environment also scores on their own steps and answer."""

    @abstractmethod
    def play(self, env: Environment) -> Program: ...


class Single(Strategy):
    """One segment, whose answer is the episode's."""

    def __init__(self, segment: Segment) -> None:
        self.name, self.modules = segment.module_id, [segment]

    def play(self, env: Environment) -> Program:
        [outcome] = yield self.modules
        return outcome


def harness_step(rule: str, action: str, observation: str) -> Step:
    timing = Timing(started_at=now())
    return Step(
        source="harness", module_id=ModuleId(rule), action=action, observation=observation, timing=timing
    )
