"""One request through the loop, stepped by the caller."""

import asyncio
import queue
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

from ...schema import Task, Trajectory
from ...schema.base import digest, new_id
from ...traces.errors import UserError
from ..boundary.boundary import AskModel, Interceptor, Place, RunCalls
from ..concurrency import Background
from ..messages import Call, Reply, Request, Result
from ..models.base import OnText
from ..study.plan import Plan
from ..study.study import Study
from .episode import episode_of
from .executor import pool_with


@dataclass(frozen=True)
class _Pending:
    calls: Sequence[Call]
    run: RunCalls
    results: Future[list[Result]]


@dataclass
class _Caller(Interceptor):
    """The caller hands the calls to the program that holds the conversation."""

    handed: "queue.SimpleQueue[_Pending | None]"
    on_text: OnText | None

    async def generate(self, request: Request, place: Place | None, proceed: AskModel) -> Reply:
        reply = await proceed()
        if self.on_text and (reply.text or reply.reasoning):
            self.on_text("\n")
        return reply

    async def call(self, calls: Sequence[Call], place: Place | None, proceed: RunCalls) -> list[Result]:
        self.handed.put(pending := _Pending(calls, proceed, Future()))
        return await asyncio.wrap_future(pending.results)


class Conversation:
    """A conversation uses the tools, the first model and the first arm of a study.

    with Conversation(study, "Reopen my ticket") as conversation:
        while calls := conversation.pending_calls():
            conversation.give([my_result(call) for call in calls])
    print(conversation.trajectory.answer)
    """

    trajectory: Trajectory
    """Set once no call is pending. It has no score."""

    def __init__(self, study: Study, text: str, *, on_text: OnText | None = None) -> None:
        if study.agent:
            raise UserError("A conversation steps whyloop's own loop. Use a study without an agent.")
        self._handed: queue.SimpleQueue[_Pending | None] = queue.SimpleQueue()
        self._pending: _Pending | None = None
        self._playing = Background(self._play(Plan(study.without_design().updated(limit=1)), text, on_text))
        self._playing.result.add_done_callback(lambda _: self._handed.put(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._playing.cancel()

    def pending_calls(self) -> Sequence[Call]:
        """Let the model go on until it calls tools. With none, the conversation is over."""
        if self._pending is None and not self._playing.result.done():
            self._pending = self._handed.get()
        if self._pending is None:
            self.trajectory = self._playing.result.result()
        return self._pending.calls if self._pending else ()

    def give(self, results: Sequence[str | Result]) -> None:
        """A result for each pending call, in order."""
        if self._pending is None or len(results) != len(self._pending.calls):
            raise UserError(
                f"{len(self.pending_calls())} calls are pending, and {len(results)} results were given."
            )
        pending, self._pending = self._pending, None
        pending.results.set_result(
            [each if isinstance(each, Result) else Result(str(each)) for each in results]
        )

    def call(self, call: Call) -> Result:
        """Run a pending call with the study's own tool."""
        if self._pending is None:
            raise UserError("No call is pending. Take them from pending_calls() first.")
        return self._playing.start(self._pending.run([call])).result()[0]

    async def _play(self, plan: Plan, text: str, on_text: OnText | None) -> Trajectory:
        backend = plan.backends[0]
        job = next(plan.jobs(backend))
        arm, problem = job.arm, replace(job.problem, id="ask", input=text, gold=None, skip=None)
        job, caller = replace(job, problem=problem, role="ask"), _Caller(self._handed, on_text)
        with closing(plan.env):
            async with pool_with(
                "agent", backend, plan.study.updated(concurrency=1), [arm.agent.constraint]
            ) as pool:
                outcome = await episode_of(job, pool, caller, on_text=on_text).play()
        return Trajectory(
            episode_key=digest(new_id()),
            arm=arm.record,
            task=Task(env=plan.env.name, task_id=problem.id, input=text),
            role="ask",
            weights=backend.weights,
            end_reason=outcome.end_reason,
            answer=outcome.answer,
            steps=outcome.steps,
        )
