"""Drive the loop from a recording up to a step, and from a model after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....schema import Step, Trajectory
from ....schema.base import storable
from ....traces.errors import UserError
from ...agents.own_loop import Episode, Place
from ...envs.base import Session
from ...loop.harness import Harness, SegmentSetup
from ...loop.loop import CallTools, Generate
from ...loop.strategies.base import Segment
from ...messages import Action, Reply, Result, recorded_reply
from .change import Change


@dataclass
class Replaying(Episode):
    """Up to the last change, replies are the recorded ones, and the tools must answer as they did."""

    original: Trajectory
    changes: Sequence[tuple[Place, Change, Harness]]

    def setup(self, number: int, segment: Segment, opening: Result | None) -> SegmentSetup:
        begun = [(place, harness) for place, _, harness in self.changes if place.segment <= number]
        changes = {place.step if place.segment == number else 0: harness for place, harness in begun}
        return replace(super().setup(number, segment, opening), changes=changes)

    async def provide(
        self, need: Generate | CallTools, session: Session, place: Place
    ) -> Reply | list[Result]:
        start, change, harness = self.changes[-1]
        recorded = self._recorded.get(place)
        if isinstance(need, Generate):
            if place < start:
                return self._recorded_reply(recorded, need.attempt)
            if place == start and need.view.note is None and recorded and change.action is not None:
                action = Action(answer=change.action, thought=recorded.thought, text=change.action)
                return harness.dialect.say(action, need.view)
            if place == start and change.observation is not None and change.action is None:
                return self._recorded_reply(recorded, need.attempt)
            return await self.answer(need)
        results = await super().provide(need, session, place)
        assert isinstance(results, list)
        for where, each, _ in self.changes:
            if where == place and each.observation is not None:
                results = [
                    replace(result, text="" if n else each.observation) for n, result in enumerate(results)
                ]
        if (
            place < start
            and recorded
            and storable("\n".join(result.text for result in results)) != recorded.observation
        ):
            raise self._unrestorable(f"{recorded.action} now gives another result")
        return results

    @cached_property
    def _recorded(self) -> dict[Place, Step]:
        return dict(zip(places(self.original), self.original.steps, strict=True))

    def _recorded_reply(self, step: Step | None, number: int) -> Reply:
        if step is None or number >= len(step.attempts):
            raise self._unrestorable("its replies no longer lead to the same steps")
        attempt = step.attempts[number]
        seconds = step.timing.model_s and step.timing.model_s / len(step.attempts)
        # An accepted reply that has a successor was a draft, which most often ends at a token limit.
        cut = attempt.verdict == "truncated" or (
            attempt.verdict == "accepted" and number + 1 < len(step.attempts)
        )
        return recorded_reply(attempt, truncated=cut, seconds=seconds, shared=True)

    def _unrestorable(self, why: str) -> UserError:
        step = self.changes[-1][1].step
        return UserError(
            f"The episode cannot be restored to step {step}: {why}. Replay it from an earlier step."
        )


def places(trajectory: Trajectory) -> list[Place]:
    first: dict[int, int] = {}
    return [
        Place(step.segment, n - first.setdefault(step.segment, n)) for n, step in enumerate(trajectory.steps)
    ]
