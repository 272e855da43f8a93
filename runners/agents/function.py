"""The user's Python function as the agent. Its client and its `call` both lead to the boundary."""

import asyncio
import inspect
import json
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ...schema import Step, Timing, ToolCall
from ...schema.base import digest
from ...traces.errors import UserError
from ...traces.wire.chat_completions import write_tool
from ..boundary.boundary import Boundary
from ..envs.base import Environment, IdCheck, Outcome, Problem, Session
from ..files import load
from ..messages import Action, Result, Turn
from ..syntax.parsing import Malformed, as_call, fault_in
from .base import Crash
from .columns import without_answers
from .loop.components import spell
from .loop.rules import ending
from .outside import OutsideAgent, OutsideEpisode

if TYPE_CHECKING:
    from ..boundary.proxy import Route

F = TypeVar("F", bound=Callable[..., Any])

_DECLARED = "_whyloop_switches"


def switches(**values: Sequence[Any]) -> Callable[[F], F]:
    """Declare an agent's switches for `--vary`, each with its values, the default first."""
    for name, each in values.items():
        if isinstance(each, str) or not isinstance(each, Sequence) or not each:
            raise UserError(f"The component {name} needs a list of values, as in {name}=[False, True].")

    def declare(function: F) -> F:
        vars(function)[_DECLARED] = values
        return function

    return declare


@dataclass(frozen=True, kw_only=True)
class AgentTask:
    """What an agent is told. The right answer is no part of it."""

    id: str
    input: str
    model: str
    """The model's name at the server."""
    seed: int
    """The same for this task and sample in every arm."""
    tools: list[dict[str, Any]]
    """The environment's tools, as chat completions take them."""
    call: Callable[[str, Any], Any] = field(repr=False)
    """Run a tool by name, with arguments as a dict or JSON, and return its text. An async agent awaits it."""
    base_url: str = field(default="", repr=False)
    """This episode's address at the proxy, for a client of your own. It takes any API key."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The task's other columns, without those that look like answers."""
    messages: list[dict[str, str]] = field(default_factory=list)
    """`input` as chat messages: one, or with a simulated user the conversation so far."""


class FunctionAgent(OutsideAgent):
    def __init__(self, given: str | Callable[..., Any], folder: Path, time_limit: float | None) -> None:
        self.function = function = load(given, folder) if isinstance(given, str) else given
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise UserError(
                f"The agent {given} has to be a function of (task, components, client)."
            ) from None
        self.code, self.switches = [function], _declared_by(function)
        forms = [function, inspect.unwrap(function), type(function).__call__]
        self.is_async = any(inspect.iscoroutinefunction(form) for form in forms)
        super().__init__(getattr(function, "__name__", type(function).__name__), time_limit)

    def episode(self, env: Environment, problem: Problem, boundary: Boundary) -> "FunctionEpisode":
        return FunctionEpisode(self, env, problem, boundary)

    def call(self, task: AgentTask, client: Any) -> Any:
        """Call the function with the arm's values, as the objects that it declared."""
        components = {
            name: next(value for value in declared if spell(value) == self.values[name])
            for name, declared in self.switches.items()
        }
        return self.function(task, components, client)


def _declared_by(function: Callable[..., Any]) -> Mapping[str, Sequence[Any]]:
    while isinstance(function, partial) and not hasattr(function, _DECLARED):
        function = function.func
    return getattr(function, _DECLARED, {})


class FunctionEpisode(OutsideEpisode):
    def __init__(self, agent: FunctionAgent, env: Environment, problem: Problem, boundary: Boundary) -> None:
        super().__init__(agent, env, problem, boundary)
        self._agent = agent
        self._tools = [tool for tool in env.tools if not tool.final]
        self._turns: list[Turn] = []
        self._ids: IdCheck | None = None
        self._calls: list[tuple[ToolCall, float | None]] = []

    @property
    def steps(self) -> list[Step]:
        """A call that the agent ran belongs to the reply that asked for it, or else to a step of its own."""
        chat, unclaimed = self._chat, dict(enumerate(self._calls))
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for number, (call, _) in unclaimed.items():
            waiting[digest(call.name, call.arguments)].append(number)

        def ran(asked: ToolCall) -> ToolCall:
            if not (alike := waiting[digest(asked.name, asked.arguments)]):
                return asked
            return unclaimed.pop(alike.popleft())[0].model_copy(update={"call_id": asked.call_id})

        steps = [
            step.model_copy(update={"tool_calls": [ran(call) for call in step.tool_calls]})
            for step in chat.steps()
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

    async def _run(self, session: Session, route: "Route") -> Outcome:
        agent, supervisor = self._agent, self.supervisor
        route.may_mix = True
        self._ids = ids = self._ids or self.env.id_check(self.problem, session.opening)

        def call(name: str, arguments: Any = None) -> str:
            return supervisor.wait(supervisor.start(partial(self._call, session, ids, name, arguments)))

        async def call_async(name: str, arguments: Any = None) -> str:
            return await asyncio.wrap_future(
                supervisor.start(partial(self._call, session, ids, name, arguments))
            )

        task = AgentTask(
            id=self.problem.id,
            input=route.input,
            model=self._host.model,
            seed=self._seed,
            tools=[write_tool(tool) for tool in self._tools],
            call=call_async if agent.is_async else call,
            base_url=f"{route.url}/v1",
            metadata=without_answers(self.env.metadata(self.problem)),
            messages=self.dialogue.messages if self.dialogue else [{"role": "user", "content": route.input}],
        )
        client_for = None
        if task.model and find_spec("openai"):
            from .client import client_for

        def play() -> Any:
            client = client_for and client_for(route, is_async=agent.is_async)
            try:
                return agent.call(task, client)
            except SystemExit as error:  # It would end the whole run.
                raise Crash(f"The agent called exit({error.code!r}).") from None

        # On our own event loop, a client that blocks would keep the proxy from answering it.
        playing = partial(self.boundary.pool.aside.run, play) if agent.is_async else play
        answer = await supervisor.run(playing, is_async=agent.is_async)
        return Outcome("finished", None if answer is None else str(answer).strip())

    async def _call(self, session: Session, ids: IdCheck, name: str, arguments: Any) -> str:
        env, problem = self.env, self.problem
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
            self.supervisor.end(outcome)
        return result.text
