"""Play an episode with the user's function. Its client and its `call` both lead to the boundary."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...schema import Step, Timing, ToolCall
from ...schema.base import digest
from ..boundary.boundary import Boundary
from ..envs.base import Environment, IdCheck, Outcome, Problem, Session
from ..messages import Action, Result, Turn
from ..syntax.parsing import Malformed, as_call, fault_in
from .function import AgentTask, PythonAgent
from .loop.dialects.tool_call.history import tool_spec
from .loop.rules import ending
from .outside import OutsideEpisode

if TYPE_CHECKING:
    from ..boundary.proxy import Address


class FunctionEpisode(OutsideEpisode):
    def __init__(
        self,
        agent: PythonAgent,
        values: Mapping[str, str],
        env: Environment,
        problem: Problem,
        seed: str,
        boundary: Boundary,
    ) -> None:
        super().__init__(env, problem, seed, boundary)
        self._agent, self._values = agent, values
        self._tools = [tool for tool in env.tools if not tool.final]
        self._turns: list[Turn] = []
        self._ids: IdCheck | None = None
        self._calls: list[tuple[ToolCall, float | None]] = []

    @property
    def steps(self) -> list[Step]:
        """A call that the agent ran belongs to the reply that asked for it, or else to a step of its own."""
        chat, unclaimed = self.boundary.chat, dict(enumerate(self._calls))
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for number, (call, _) in unclaimed.items():
            waiting[digest(call.name, call.arguments)].append(number)

        def ran(asked: ToolCall) -> ToolCall:
            if not (alike := waiting[digest(asked.name, asked.arguments)]):
                return asked
            return unclaimed.pop(alike.popleft())[0].model_copy(update={"call_id": asked.call_id})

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
            for call, seconds in unclaimed.values()
        ]

    async def _run(self, session: Session, address: "Address") -> Outcome:
        agent, supervisor = self._agent, self.boundary.supervisor
        address.may_mix = True
        self._ids = ids = self._ids or self._env.id_check(self._problem, session.opening)

        def call(name: str, arguments: Any = None) -> str:
            return supervisor.wait(supervisor.start(partial(self._call, session, ids, name, arguments)))

        async def call_async(name: str, arguments: Any = None) -> str:
            return await asyncio.wrap_future(
                supervisor.start(partial(self._call, session, ids, name, arguments))
            )

        task = AgentTask(
            id=self._problem.id,
            input=address.input,
            model=self._host.model,
            seed=self._seed,
            tools=[*map(tool_spec, self._tools)],
            call=call_async if agent.is_async else call,
            base_url=f"{address.url}/v1",
            metadata=dict(self._env.metadata(self._problem)),
            messages=self.dialogue.messages
            if self.dialogue
            else [{"role": "user", "content": address.input}],
        )
        client_for = None
        if task.model and find_spec("openai"):
            from .client import client_for

        def play() -> Any:
            client = client_for and client_for(address, is_async=agent.is_async)
            return agent.function(task, agent.declared(self._values), client)

        # On our own event loop, a client that blocks would keep the proxy from answering it.
        playing = partial(self.boundary.pool.aside.run, play) if agent.is_async else play
        answer = await supervisor.run(playing, is_async=agent.is_async)
        return Outcome("finished", None if answer is None else str(answer))

    async def _call(self, session: Session, ids: IdCheck, name: str, arguments: Any) -> str:
        env, problem = self._env, self._problem
        try:
            call = as_call({"name": name, "arguments": arguments})
        except Malformed as error:
            return str(error)
        invented = ids.invents(call)
        fault = fault_in(call, self._tools)
        if refusal := fault.detail if fault else env.objection(problem, call, self._turns):
            result = Result(refusal, is_error=True)
        else:
            try:
                [result] = await self.boundary.call(session, [call])
            except Exception:
                self._tool_failed = True
                raise
            self._turns.append(Turn(Action([call]), [result]))
            ids.add(self._turns[-1])
        done = {"result": result.text, "is_error": result.is_error, "invented_id": invented}
        self._calls.append((ToolCall(name=name, arguments=call.arguments, **done), result.seconds))
        if not refusal and (outcome := ending(env, self._turns)):
            self.boundary.supervisor.end(outcome)
        return result.text
