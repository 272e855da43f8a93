"""No model: for an agent that is itself a service."""

from typing import Any

from ...traces.chat_log import ChatLog
from ..messages import Reply, Request
from .base import Backend, OnText


class NoModel(Backend):
    name = "none"

    def __init__(self) -> None:
        self.label, self.identity = "none", {}

    def client_for_agent(self, chat: ChatLog, *, is_async: bool) -> tuple[str, Any]:
        return "", None

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        raise NotImplementedError("only an agent plays without a model")
