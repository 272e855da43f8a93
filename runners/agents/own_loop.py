"""Drive a strategy, and the loop for each of its segments, through one episode."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...schema import Step
from ..common.concurrency import all_of
from ..envs.base import Outcome, Problem, Session
from ..loop.harness import Harness, SegmentSetup
from ..loop.loop import CallTools, Generate, play
from ..loop.strategies.base import Segment, Strategy
from ..messages import Call, ContextOverflow, Reply, Result

Answerer = Callable[[Generate], Awaitable[Reply]]


class Place(NamedTuple):
    segment: int
    step: int
    """Within the segment."""


@dataclass
class Episode:
    harness: Harness
    strategy: Strategy
    problem: Problem
    seed: str
    answer: Answerer
    """Where replies come from: a model, a gold program or a recording."""
    parts: dict[str, Outcome] = field(default_factory=dict, init=False)
    """What each of the strategy's judged modules came to."""
    _segments: list[list[Step]] = field(default_factory=list, init=False)

    @property
    def steps(self) -> list[Step]:
        """Those so far, segment by segment, whatever the order in which they were played."""
        return [
            step.model_copy(update={"segment": number}) if number else step
            for number, steps in enumerate(self._segments)
            for step in steps
        ]

    async def play(self) -> Outcome:
        program = self.strategy.play(self.harness.env)
        try:
            wanted = next(program)
            while True:
                wanted = program.send(await self._carry_out(wanted))
        except StopIteration as stop:
            return replace(stop.value, steps=self.steps)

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
        session, steps = await self.harness.env.open(self.problem), self._segments[number]
        try:
            with closing(play(self.setup(number, segment, session.opening), steps)) as loop:
                need = next(loop)
                while True:
                    try:
                        given = await self.provide(need, session, Place(number, len(steps)))
                    except ContextOverflow as overflow:
                        need = loop.throw(overflow)
                    else:
                        need = loop.send(given)
        except StopIteration as stop:
            if segment.module_id in self.strategy.judged:
                self.parts[segment.module_id] = stop.value
            return stop.value
        finally:
            await session.close()

    def setup(self, number: int, segment: Segment, opening: Result | None) -> SegmentSetup:
        return SegmentSetup(self.harness, self.problem, segment, self.seed, opening)

    async def provide(
        self, need: Generate | CallTools, session: Session, place: Place
    ) -> Reply | list[Result]:
        if isinstance(need, Generate):
            return await self.answer(need)
        return [await timed_call(session, call) for call in need.calls]


async def timed_call(session: Session, call: Call) -> Result:
    started = time.perf_counter()
    result = await session.call(call)
    return replace(result, seconds=time.perf_counter() - started)
