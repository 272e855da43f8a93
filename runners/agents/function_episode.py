"""Play an episode with the user's function. Its client and its `call` both lead to the boundary."""

import asyncio
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...schema import Step, Timing, ToolCall
from ...traces.capture.outages import is_outage
from ...traces.errors import UserError
from ...traces.plugins import describe
from ..backends.hosting import AgentHost, Gateway
from ..backends.served.failures import RejectedCall
from ..boundary.boundary import Boundary
from ..boundary.supervisor import EpisodeOver
from ..envs.base import Environment, Outcome, Problem, Session
from ..loop.dialects.tool_call.history import tool_spec
from ..loop.dialects.tool_call.parsing import Malformed, as_call
from ..loop.dialects.tool_call.validation import fault_in
from ..loop.harness import derived_seed
from ..loop.rules import ending, invents_id
from ..messages import Action, ContextOverflow, Result, Turn
from .base import Crash, Episode
from .function import AgentTask, PythonAgent


class AgentError(Exception):
    """The agent was stopped by a fault of the server or of a tool."""


class FunctionEpisode(Episode):
    def __init__(
        self,
        agent: PythonAgent,
        values: Mapping[str, str],
        env: Environment,
        problem: Problem,
        seed: str,
        boundary: Boundary,
    ) -> None:
        self._agent, self._values, self._env, self._problem, self._seed = agent, values, env, problem, seed
        self._boundary, self._model = boundary, boundary.pool["agent"]
        assert isinstance(self._model.backend, AgentHost)  # No other gets an agent's arm.
        self._host = self._model.backend
        self._tools = [tool for tool in env.tools if not tool.final]
        self._turns: list[Turn] = []
        self._calls: list[tuple[ToolCall, float | None]] = []
        self._tool_failed = False

    @property
    def steps(self) -> list[Step]:
        """A call that the agent ran belongs to the reply that asked for it, or else to a step of its own."""
        chat, unclaimed = self._boundary.chat, list(self._calls)

        def ran(asked: ToolCall) -> ToolCall:
            for index, (call, _) in enumerate(unclaimed):
                if (call.name, call.arguments) == (asked.name, asked.arguments):
                    return unclaimed.pop(index)[0].model_copy(update={"call_id": asked.call_id})
            return asked

        steps = [
            step.model_copy(update={"tool_calls": [*map(ran, step.tool_calls)]}) for step in chat.steps()
        ]
        return steps + [
            Step(
                source="harness",
                segment=steps[-1].segment + 1 if steps else 0,
                module_id=chat.module_id,
                action=f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})",
                observation=call.result,
                tool_calls=[call],
                timing=Timing(tool_s=seconds),
            )
            for call, seconds in unclaimed
        ]

    async def play(self) -> Outcome:
        session, redact = await self._env.open(self._problem), self._boundary.chat.redact
        try:
            answer = await self._model.scheduler.in_turn(lambda: self._run(session))
            answered = Outcome("finished", None if answer is None else redact(str(answer)))
            outcome = self._boundary.supervisor.outcome or answered
        except EpisodeOver:
            raise AgentError("It used the client or the tools of another episode, which had ended.") from None
        except Exception as error:
            match self._host.meaning(error):
                case ContextOverflow():
                    outcome = Outcome("context_overflow")
                case UserError() as fatal:
                    raise fatal from None
                case RejectedCall():
                    outcome = Outcome("invalid_action")
                case _ if self._tool_failed or is_outage(error) or self._boundary.chat.abort:
                    raise AgentError(redact(describe(error))) from None
                case _:
                    raise Crash(redact(describe(error))) from None
        finally:
            await session.close()
        if abort := self._boundary.chat.abort:
            raise AgentError(f"The server ended a reply with {abort}.")
        return Outcome(outcome.end_reason, outcome.answer, self.steps)

    async def _run(self, session: Session) -> Any:
        agent, supervisor = self._agent, self._boundary.supervisor

        def call(name: str, arguments: Any = None) -> str:
            return supervisor.wait(supervisor.start(partial(self._call, session, name, arguments)))

        async def call_async(name: str, arguments: Any = None) -> str:
            return await asyncio.wrap_future(supervisor.start(partial(self._call, session, name, arguments)))

        gateway = Gateway(
            self._boundary.generate, supervisor.start, supervisor.wait, self._boundary.chat.secrets
        )
        model, client = self._host.client_for_agent(gateway, is_async=agent.is_async)
        task = AgentTask(
            id=self._problem.id,
            input=session.opening.text if session.opening else self._problem.input,
            model=model,
            seed=derived_seed(self._seed),
            tools=[*map(tool_spec, self._tools)],
            call=call_async if agent.is_async else call,
        )
        playing = partial(agent.function, task, agent.declared(self._values), client)
        return await supervisor.run(playing, is_async=agent.is_async)

    async def _call(self, session: Session, name: str, arguments: Any) -> str:
        env, problem = self._env, self._problem
        try:
            call = as_call({"name": name, "arguments": arguments})
        except Malformed as error:
            return str(error)
        invented = invents_id(call, env.tools, env.legal(problem, session.opening, self._turns))
        fault = fault_in(call, self._tools)
        if refusal := fault.detail if fault else env.objection(problem, call, self._turns):
            result = Result(refusal, is_error=True)
        else:
            try:
                [result] = await self._boundary.call(session, [call])
            except Exception:
                self._tool_failed = True
                raise
            self._turns.append(Turn(Action([call]), [result]))
        done = {"result": result.text, "is_error": result.is_error, "invented_id": invented}
        self._calls.append((ToolCall(name=name, arguments=call.arguments, **done), result.seconds))
        if not refusal and (outcome := ending(env, self._turns)):
            self._boundary.supervisor.end(outcome)
        return result.text
