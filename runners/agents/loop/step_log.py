"""Write down a segment's steps as records."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest

from ....schema import Attempt, ModuleId, Step, Timing, ToolCall
from ....schema.base import known_sum, now
from ....schema.request_log import RequestLog
from ...envs.base import invents_id
from ...messages import Action, Draft, Fault, Reply, Request, Result, Tool, attempt_of
from .harness import SegmentSetup


@dataclass
class OpenStep:
    action: Action | Fault | None = None
    results: Sequence[Result] = ()
    attempts: list[Attempt] = field(default_factory=list)
    seconds: list[float | None] = field(default_factory=list)
    started_at: datetime = field(default_factory=now)


class StepLog:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._requests = RequestLog()
        self._open = OpenStep()

    @property
    def attempts_made(self) -> int:
        return len(self._open.attempts)

    @contextmanager
    def step(self, setup: SegmentSetup, legal: Sequence[Tool]) -> Iterator[OpenStep]:
        """However the step ends, every reply that was paid for is kept."""
        self._open = OpenStep()
        try:
            yield self._open
        finally:
            if self._open.attempts:
                self._steps.append(_record(self._open, setup, legal))
                self._requests.advance(self._steps[-1])

    def user(self, said: str) -> None:
        self._steps.append(Step(source="user", module_id=ModuleId("user"), observation=said, shown=said))
        self._requests.advance(self._steps[-1])

    def attempt(self, request: Request, reply: Reply, parsed: Action | Fault | Draft) -> None:
        self._open.seconds.append(reply.seconds)
        verdict = parsed.kind if isinstance(parsed, Fault) else "accepted"
        if reply.adjustments is None:
            edit = self._requests.edit_of_json(request.json_text)
        else:
            edit = self._requests.edit(request.as_json(reply.adjustments))
        self._open.attempts.append(attempt_of(reply, verdict, edit))


def _record(step: OpenStep, setup: SegmentSetup, legal: Sequence[Tool]) -> Step:
    action, results = step.action or Action(), step.results
    made = action.calls if isinstance(action, Action) else ()
    shown = [each.text for each in map(setup.harness.shown, results) if not each.withheld]
    calls = [
        ToolCall(
            name=call.name,
            arguments=call.arguments,
            call_id=call.call_id,
            result=result.text if result else None,
            is_error=result.is_error if result else None,
            invented_id=invents_id(call, setup.harness.env.tools, legal),
        )
        for call, result in zip_longest(made, results[: len(made)])
    ]
    return Step(
        module_id=ModuleId(setup.segment.module_id),
        thought=action.thought,
        action=action.text,
        observation="\n".join(result.text for result in results) if results else None,
        shown="\n".join(shown) if results else None,
        tool_calls=calls,
        attempts=step.attempts,
        timing=Timing(
            started_at=step.started_at,
            model_s=known_sum(step.seconds),
            tool_s=known_sum([result.seconds for result in results]),
        ),
    )
