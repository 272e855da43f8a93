"""Play an episode with our own loop: run its strategy, and take what each segment needs to the boundary."""

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from ...schema import Step
from ..boundary.boundary import Boundary, Place
from ..concurrency import all_of
from ..envs.base import Outcome, Problem, Session
from ..messages import ContextOverflow, Reply, Result
from .base import Episode
from .loop.harness import Harness, SegmentSetup
from .loop.loop import AskUser, Generate, Need, play
from .loop.strategies import Segment, Strategy


class LoopEpisode(Episode):
    def __init__(
        self,
        harness: Harness,
        strategy: Strategy,
        problem: Problem,
        seed: str,
        boundary: Boundary,
        changes: Sequence[tuple[Place, Harness]] = (),
    ) -> None:
        """In a replay, each of `changes` takes over from `harness` at its place."""
        self._harness, self._strategy, self._problem, self._seed = harness, strategy, problem, seed
        self._boundary, self._changes = boundary, changes
        self._segments: list[list[Step]] = []
        self._acted: set[str] = set()
        self.parts = {}

    @property
    def acted(self) -> Mapping[str, bool]:
        harness = self._changes[-1][1] if self._changes else self._harness
        return harness.acted(self._strategy.modules, self._acted)

    @property
    def steps(self) -> list[Step]:
        """Those so far, segment by segment, whatever the order in which they were played."""
        return [
            step.model_copy(update={"segment": number}) if number else step
            for number, steps in enumerate(self._segments)
            for step in steps
        ]

    async def play(self) -> Outcome:
        program = self._strategy.play(self._harness.env)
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
        session, steps = await self._harness.env.open(self._problem), self._segments[number]
        setup = self._setup(number, segment, session.opening)
        if self.dialogue:
            self.dialogue.said = [session.opening.text if session.opening else self._problem.input]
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

    def _setup(self, number: int, segment: Segment, opening: Result | None) -> SegmentSetup:
        begun = [(place, harness) for place, harness in self._changes if place.segment <= number]
        changes = {place.step if place.segment == number else 0: harness for place, harness in begun}
        return SegmentSetup(self._harness, self._problem, segment, self._seed, opening, changes, self._acted)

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
            return self._boundary.generate(need.request, Place(segment, step, need.attempt, need.view))
        return self._boundary.call(session, need.calls, Place(segment, step))
