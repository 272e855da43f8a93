"""No model: for an agent that is itself a service."""

from ..messages import Reply, Request
from .base import Backend, OnText


class NoModel(Backend):
    name = "none"
    serves_agents = True

    def __init__(self) -> None:
        self.label, self.identity = "none", {}

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        raise NotImplementedError("only an agent plays without a model")
