"""Answer at the boundary from a recording up to a step, and let the model answer after it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....schema import Step, Trajectory
from ....schema.base import storable
from ....traces.errors import UserError
from ....traces.redaction import Redactor
from ...agents.loop.harness import Harness
from ...boundary.boundary import AskModel, Interceptor, Place, RunCalls
from ...messages import Action, Call, Reply, Request, Result, recorded_reply
from ...models.hosting import RawRequest
from .change import Change


@dataclass
class Playback(Interceptor):
    """Up to the last change, replies are the recorded ones, and the tools must answer as they did."""

    original: Trajectory
    changes: Sequence[tuple[Place, Change, Harness]]

    async def generate(self, request: Request | RawRequest, place: Place, proceed: AskModel) -> Reply:
        start, change, harness = self.changes[-1]
        recorded, view = self._recorded.get(place), place.view
        if place < start:
            return self._recorded_reply(recorded, place.attempt)
        if place == start and view and view.note is None and recorded and change.action is not None:
            action = Action(answer=change.action, thought=recorded.thought, text=change.action)
            return harness.dialect.say(action, view)
        if place == start and change.observation is not None and change.action is None:
            return self._recorded_reply(recorded, place.attempt)
        return await proceed()

    async def call(self, calls: Sequence[Call], place: Place, proceed: RunCalls) -> list[Result]:
        start, recorded = self.changes[-1][0], self._recorded.get(place)
        results = await proceed(calls)
        for where, each, _ in self.changes:
            if where == place and each.observation is not None:
                results = [
                    replace(result, text="" if n else each.observation) for n, result in enumerate(results)
                ]
        now = storable("\n".join(result.text for result in results))
        if (
            place < start
            and recorded
            and recorded.observation not in (now, Redactor.of_environment().text(now))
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
    """A user's message has the place of the step that answers it."""
    taken, found = Counter[int](), []
    for step in trajectory.steps:
        found.append(Place(step.segment, taken[step.segment]))
        taken[step.segment] += step.source != "user"
    return found
