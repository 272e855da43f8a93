"""The backends that an outside agent can play on, and what stands in a model's place where there is none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ...schema.base import to_json
from ...schema.messages import HttpResponse, Reply
from ...traces.errors import UserError
from ...traces.wire.response import JSON
from ..messages import HttpRequest, Request
from .abilities import Abilities
from .base import Backend, OnText

AS_ASKED = "as-asked"
"""With this for a model's name, each request keeps the model that the agent named."""


class NoReply(Exception):
    """An outside agent's request was refused, or its reply broke off."""

    def __init__(self, response: HttpResponse, meaning: Exception) -> None:
        """The agent gets `response`. If it gives up there, the episode ends as `meaning` says."""
        super().__init__(meaning)
        self.response, self.meaning = response, meaning


class AgentHost(Backend):
    """A backend whose `generate` also takes the requests that an agent wrote, and may raise `NoReply`."""

    model: str = ""
    """What a request calls the model."""
    fields: Collection[str] | None = None
    """The fields of a request that it reads. None for a server, which is sent any."""
    retries: int = 0
    """How often the client that a Python agent is handed tries a request again."""
    compared_with: Sequence["AgentHost"] = ()
    """All the models on which the study plays its agent."""

    async def check(self, http: HttpRequest) -> None:
        """Name what this model would not be given of a request, or raise `NoReply` if it has to have that."""

    async def check_others(self, http: HttpRequest) -> None:
        """Models are played one after another, and the first must not be paid for if the last will fail."""
        for other in self.compared_with:
            if other is not self:
                await other.check(http)

    def list_price_of(self, model: str) -> Callable[[Reply], float] | None:
        """Return the list price of another model at the same server."""
        return None

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        """Answer a request for something other than a generation. `path` follows `/v1`, with its query."""
        if (method, path.partition("?")[0]) != ("GET", "/models"):
            return refusal(404, f"{self.label} only generates, and is not served at {path}.")
        listed = {"object": "list", "data": [{"id": self.model, "object": "model", "owned_by": "local"}]}
        return HttpResponse(200, {"content-type": JSON}, to_json(listed))


class NoModel(AgentHost):
    """An agent that is itself a service needs no model."""

    name = "none"

    def __init__(self) -> None:
        self.label, self.identity = "none", {}

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        said = "The agent asks for a model, and the study names none. Add --model openai:MODEL@URL."
        raise NoReply(refusal(404, said), UserError(said))


class Control(NoModel):
    """The gold program and the blind guess have this for a model."""

    name = "control"
    identity: Any

    def __init__(self, label: str) -> None:
        self.label = self.identity = label

    def abilities(self) -> Abilities:
        return Abilities(text=False)


def refusal(status: int, message: str, code: str | None = None, *, final: bool = True) -> HttpResponse:
    """Write an error that the SDKs of OpenAI and Anthropic both read. They do not retry a `final` one."""
    kind = "invalid_request_error" if status < 500 else "api_error"
    headers = {"content-type": JSON}
    if final:
        headers["x-should-retry"] = "false"
    error = {"type": kind, "message": message, "code": code}
    return HttpResponse(status, headers, to_json({"type": "error", "error": error}))
