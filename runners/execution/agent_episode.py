"""Play an episode with the user's agent, and work out its steps from its requests and its tool calls."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

from ...schema import Step, Timing, ToolCall
from ...traces.capture.chat_log import ChatLog
from ...traces.capture.outages import is_outage
from ...traces.errors import UserError
from ...traces.plugins import describe
from ..agents.function import AgentTask, PythonAgent
from ..agents.own_loop import timed_call
from ..backends.hosting import AgentHost
from ..boundary.scheduler import Model
from ..common.concurrency import in_thread
from ..envs.base import Outcome, Session
from ..loop.dialects.tool_call.history import tool_spec
from ..loop.dialects.tool_call.parsing import Malformed, as_call
from ..loop.dialects.tool_call.validation import fault_in
from ..loop.harness import derived_seed
from ..loop.rules import invents_id
from ..messages import Action, ContextOverflow, Result, Turn
from ..study.plan import Job
from .episode import Crash


class AgentError(Exception):
    """The agent was stopped by a fault of the server or of a tool."""


@dataclass
class AgentEpisode:
    agent: PythonAgent
    job: Job
    model: Model
    _chat: ChatLog = field(default_factory=ChatLog)
    _turns: list[Turn] = field(default_factory=list)
    _calls: list[tuple[ToolCall, float | None]] = field(default_factory=list)
    _tool_failed: bool = False

    @property
    def steps(self) -> list[Step]:
        """A call that the agent ran belongs to the reply that asked for it, or else to a step of its own."""
        unclaimed = list(self._calls)

        def ran(asked: ToolCall) -> ToolCall:
            for index, (call, _) in enumerate(unclaimed):
                if (call.name, call.arguments) == (asked.name, asked.arguments):
                    return unclaimed.pop(index)[0].model_copy(update={"call_id": asked.call_id})
            return asked

        steps = [
            step.model_copy(
                update={
                    "tool_calls": [*map(ran, step.tool_calls)],
                    "attempts": [*map(self.model.priced, step.attempts)],
                }
            )
            for step in self._chat.steps()
        ]
        own = {
            "source": "harness",
            "module_id": self._chat.module_id,
            "segment": steps[-1].segment + 1 if steps else 0,
        }
        return steps + [
            Step(
                action=f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})",
                observation=call.result,
                tool_calls=[call],
                timing=Timing(tool_s=seconds),
                **own,
            )
            for call, seconds in unclaimed
        ]

    @property
    def _host(self) -> AgentHost:
        assert isinstance(self.model.backend, AgentHost)  # No other gets an agent's arm.
        return self.model.backend

    async def play(self) -> Outcome:
        session = await self.job.arm.harness.env.open(self.job.problem)
        outcome = Outcome("finished")
        try:
            answer = await self.model.scheduler.in_turn(lambda: self._run(session))
            outcome.answer = None if answer is None else self._chat.redact(str(answer))
        except Exception as error:
            match self._host.meaning(error):
                case ContextOverflow():
                    outcome.end_reason = "context_overflow"
                case UserError() as fatal:
                    raise fatal from None
                case _ if self._tool_failed or is_outage(error):
                    raise AgentError(self._chat.redact(describe(error))) from None
                case _:
                    raise Crash(self._chat.redact(describe(error))) from None
        finally:
            outcome.steps = steps = self.steps
            self.model.spent_usd += sum(each.cost_usd or 0 for step in steps for each in step.attempts)
            await session.close()
        return outcome

    async def _run(self, session: Session) -> Any:
        job, loop, is_async = self.job, asyncio.get_running_loop(), self.agent.is_async

        def call(name: str, arguments: Any = None) -> Any:
            calling = self._call(session, name, arguments)
            return calling if is_async else asyncio.run_coroutine_threadsafe(calling, loop).result()

        model, client = self._host.client_for_agent(self._chat, is_async=is_async)
        tools = [tool_spec(tool) for tool in job.arm.harness.env.tools if not tool.final]
        text = session.opening.text if session.opening else job.problem.input
        seed = derived_seed(job.seed_name)
        task = AgentTask(id=job.problem.id, input=text, model=model, seed=seed, tools=tools, call=call)
        arguments = (task, self.agent.declared(job.arm.values), client)
        return await (
            self.agent.function(*arguments)
            if is_async
            else in_thread(lambda: self.agent.function(*arguments))
        )

    async def _call(self, session: Session, name: str, arguments: Any) -> str:
        env = self.job.arm.harness.env
        try:
            call = as_call({"name": name, "arguments": arguments})
        except Malformed as error:
            return str(error)
        invented = invents_id(call, env.tools, env.legal(self.job.problem, session.opening, self._turns))
        fault = fault_in(call, [tool for tool in env.tools if not tool.final])
        refusal = fault.detail if fault else env.objection(self.job.problem, call, self._turns)
        try:
            result = Result(refusal, is_error=True) if refusal else await timed_call(session, call)
        except Exception:
            self._tool_failed = True
            raise
        self._turns += [] if refusal else [Turn(Action([call]), [result])]
        done = {"result": result.text, "is_error": result.is_error, "invented_id": invented}
        self._calls.append((ToolCall(name=name, arguments=call.arguments, **done), result.seconds))
        return result.text
