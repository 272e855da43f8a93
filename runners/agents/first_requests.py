"""Learn what an outside agent sends, with no model."""

from collections.abc import Mapping
from contextlib import aclosing

from ...traces.capture.exchange import Exchange
from ...traces.errors import UserError
from ..boundary.boundary import Boundary
from ..boundary.budget import Budget
from ..boundary.pool import Pool
from ..envs.base import Environment, Outcome, Problem
from ..messages import Reply
from ..models.hosting import RawReply, RawRequest, written
from ..models.none import NoModel
from .base import Crash
from .loading import Agent, agent_episode
from .loop.components import spell
from .outside import AgentError

_MOST_REQUESTS = 4
_WAITING_S = 120


class _Listener(NoModel):
    def __init__(self, model: str) -> None:
        super().__init__()
        self.model = model
        self.requests: list[RawRequest] = []
        self.boundary: Boundary

    async def forward(self, request: RawRequest, exchange: Exchange) -> RawReply:
        self.requests.append(request)
        if request.body.get("tools") or len(self.requests) >= _MOST_REQUESTS:
            self.boundary.supervisor.end(Outcome("aborted"))
        return written(Reply("Done."), request)


async def first_requests(
    agent: Agent, env: Environment, problem: Problem, model: str, values: Mapping[str, str] | None = None
) -> list[RawRequest]:
    """Up to the first that offers tools, as an agent may begin with a side request, such as for a title.

    The earlier ones are answered with a word, so no tool is called. `model` is the name that it is told,
    and `values` are those of its own switches that are not the default.
    """
    listener, failure = _Listener(model), ""
    values = {name: spell(each[0]) for name, each in agent.components.items()} | dict(values or {})
    async with aclosing(Pool(Budget(), {}, concurrency=1, share=False)) as pool:
        await pool.assign("agent", listener)
        listener.boundary = Boundary(pool, time_limit=_WAITING_S)
        async with aclosing(agent_episode(agent, values, env, problem, "", listener.boundary)) as episode:
            try:
                await episode.play()
            except (Crash, AgentError) as error:
                failure = f" {error}"
    if not listener.requests:
        raise UserError(f"The agent {agent.name} sent no request to the proxy in task {problem.id}.{failure}")
    return listener.requests
