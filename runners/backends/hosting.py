"""A backend that an outside agent can play on, with a client of its own."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...traces.wire.chat_completions import Completion
from ..messages import Reply
from .base import Backend


@dataclass(frozen=True, kw_only=True)
class RawReply(Reply):
    """Its body is kept as it came, so that an agent that shares it gets every field."""

    content_type: str
    body: str


@dataclass(frozen=True)
class RawRequest:
    """A request that an outside agent wrote, which reaches the server as it is."""

    url: str
    body: dict[str, Any]
    send: Callable[[Completion], Awaitable[RawReply]]
    """It fills the completion as the response comes, or raises `NoReply`."""

    def as_json(self) -> dict[str, Any]:
        return {"url": self.url, "body": self.body}


class NoReply(Exception):
    """The server refused a raw request, or broke off. What it did send has gone to the agent."""


class Gateway(NamedTuple):
    """The boundary, as an agent's client sees it."""

    generate: Callable[[RawRequest], Awaitable[Reply]]
    start: Callable[[Callable[[], Awaitable[None]]], Future[None]]
    """Runs a coroutine on the episode's event loop, from any thread."""
    wait: Callable[[Future[None]], None]
    """Raises what that did."""
    secrets: set[str]
    """Keys to keep out of the record."""


class AgentHost(Backend):
    def client_for_agent(self, gateway: Gateway, *, is_async: bool) -> tuple[str, Any]:
        """The model's name, and an `openai` client whose generations go through `gateway`."""
        return "", None

    def meaning(self, error: Exception) -> Exception:
        """An agent's failure as a `ContextOverflow`, a `RejectedCall` or a `UserError`, if it is one."""
        return error
