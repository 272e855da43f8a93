"""What stands in a model's place where there is none."""

from typing import Any

from ..loop.abilities import Abilities
from ..messages import Reply, Request
from .base import OnText
from .hosting import AgentHost


class NoModel(AgentHost):
    """For an agent that is itself a service."""

    name = "none"

    def __init__(self) -> None:
        self.label, self.identity = "none", {}

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        raise NotImplementedError("there is no model to ask")


class Control(NoModel):
    """For the gold program and the blind guess."""

    name = "control"
    identity: Any

    def __init__(self, label: str) -> None:
        self.label = self.identity = label

    def abilities(self) -> Abilities:
        return Abilities(text=False)
