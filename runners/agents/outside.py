"""What the episodes of all outside agents share: an address at the proxy, and whose fault a failure is."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...schema import Step
from ...traces.capture.outages import is_outage
from ...traces.errors import UserError
from ...traces.plugins import describe
from ..boundary.boundary import Boundary
from ..boundary.supervisor import EpisodeOver
from ..envs.base import Environment, Outcome, Problem, Session
from ..messages import ContextOverflow
from ..models.hosting import AgentHost
from ..models.served.failures import RejectedCall
from ..waiting import waiting_for
from .base import Crash, Episode
from .loop.harness import derived_seed

if TYPE_CHECKING:
    from ..boundary.proxy import Address


class AgentError(Exception):
    """The agent was stopped by a fault of the server or of a tool."""


class OutsideEpisode(Episode):
    def __init__(self, env: Environment, problem: Problem, seed: str, boundary: Boundary) -> None:
        self._env, self._problem, self._seed = env, problem, derived_seed(seed)
        self.boundary, self._model = boundary, boundary.pool["agent"]
        assert isinstance(self._model.backend, AgentHost)  # No other gets an agent's arm.
        self._host = self._model.backend
        self._tool_failed = False
        self._folder: Path | None = None
        boundary.chat.secrets.add(self._host.key)

    @property
    def steps(self) -> list[Step]:
        return self.boundary.chat.steps()

    @property
    def acted(self) -> dict[str, bool]:
        return self.boundary.acted

    @abstractmethod
    async def _run(self, session: Session, address: "Address") -> Outcome:
        """Play the agent under the supervisor. What it raises is taken for the agent's failure."""

    async def play(self) -> Outcome:
        session, chat = await self._env.open(self._problem), self.boundary.chat
        try:
            outcome = await self._model.scheduler.in_turn(lambda: self._hosted(session))
        finally:
            await session.close()
        if chat.abort:
            raise AgentError(f"The server ended a reply with {chat.abort}.")
        answer = outcome.answer and chat.redact(outcome.answer)
        return replace(outcome, answer=answer, steps=self.steps, folder=self._folder)

    async def _hosted(self, session: Session) -> Outcome:
        from ..boundary.proxy import Address

        boundary = self.boundary
        given = session.opening.text if session.opening else self._problem.input
        address = Address(self._host, boundary.generate, boundary.supervisor, given, self._seed)
        if self.dialogue:
            self.dialogue.said = [given]
        async with boundary.pool.proxy.serving(address):
            while True:
                outcome = await self._turn(session, address)
                if boundary.supervisor.outcome or outcome.end_reason != "finished" or not self.dialogue:
                    return outcome
                if await self.dialogue.reply_to(outcome.answer or "") is None:
                    return outcome
                address.input = self.dialogue.as_text

    async def _turn(self, session: Session, address: "Address") -> Outcome:
        """Start the agent once, on all that has been said."""
        try:
            with waiting_for("the agent, which has no request or call under way", is_outer=True):
                outcome = await self._run(session, address)
        except EpisodeOver:
            raise AgentError("It used the tools of another episode, which had ended.") from None
        except AgentError:
            raise
        except Exception as error:
            return self._failed(error, address.fault)
        return self.boundary.supervisor.outcome or outcome

    def _failed(self, error: Exception, fault: Exception | None) -> Outcome:
        """An agent that fails after a request that got no reply has failed because of that."""
        chat = self.boundary.chat
        match fault:
            case ContextOverflow():
                return Outcome("context_overflow")
            case RejectedCall():
                return Outcome("invalid_action")
            case UserError():
                raise fault from None
        said = chat.redact(str(error) if isinstance(error, Crash) else describe(error))
        if fault or self._tool_failed or is_outage(error) or chat.abort:
            is_told = not fault or (is_outage(error) and hasattr(error, "status_code"))
            raise AgentError(said if is_told else f"{said} Before that: {fault}") from None
        raise Crash(said) from None
