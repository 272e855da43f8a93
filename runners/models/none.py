"""What stands in a model's place where there is none."""

from typing import Any

from ...traces.capture.exchange import Exchange
from ...traces.errors import UserError
from ..messages import Reply, Request
from .abilities import Abilities
from .base import OnText
from .hosting import AgentHost, NoReply, RawReply, RawRequest, refusal


class NoModel(AgentHost):
    """For an agent that is itself a service."""

    name = "none"

    def __init__(self) -> None:
        self.label, self.identity = "none", {}

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        raise NotImplementedError("there is no model to ask")

    async def forward(self, request: RawRequest, exchange: Exchange) -> RawReply:
        said = "The agent asks for a model, and the study names none. Add --model openai:MODEL@URL."
        raise NoReply(refusal(404, said), UserError(said))


class Control(NoModel):
    """For the gold program and the blind guess."""

    name = "control"
    identity: Any

    def __init__(self, label: str) -> None:
        self.label = self.identity = label

    def abilities(self) -> Abilities:
        return Abilities(text=False)
