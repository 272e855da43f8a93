"""A backend that the user's own agent can play on."""

from typing import Any

from ...traces.capture.chat_log import ChatLog
from .base import Backend


class AgentHost(Backend):
    def client_for_agent(self, chat: ChatLog, *, is_async: bool) -> tuple[str, Any]:
        """The model's name, and an `openai` client that records into `chat`."""
        return "", None

    def meaning(self, error: Exception) -> Exception:
        """An agent's failure as a `ContextOverflow`, or as a `UserError` that stops the run, if it is one."""
        return error
