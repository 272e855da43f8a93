"""A backend that an outside agent can play on, with requests that the agent writes itself."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...schema.base import to_json
from ...schema.messages import CallPart, Message
from ...traces.capture.exchange import Exchange
from ...traces.wire.formats import WIRES, Wire
from ...traces.wire.replies import WholeReply
from ...traces.wire.response import JSON, Json
from ..messages import Reply, usage_of
from .base import Backend


@dataclass(frozen=True, kw_only=True)
class RawReply(Reply):
    """Its body is kept as it came, so that the agent gets every field."""

    content_type: str
    body: str


@dataclass(frozen=True)
class RawRequest:
    """A request that an outside agent wrote. It goes on in its own wire format."""

    format: str
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    seed: int = 0
    """For a local model, if the body has none."""
    relay: Callable[[str], Awaitable[None]] | None = None
    """Hands the agent a stream as it comes, all but its end. With none, the whole reply is held back."""

    @property
    def wire(self) -> Wire:
        return WIRES[self.format]

    def as_json(self) -> Json:
        return {"format": self.format, "body": self.body}


class Answer(NamedTuple):
    """An HTTP response that is no generation."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class NoReply(Exception):
    """A raw request was refused, or its reply broke off."""

    def __init__(self, answer: Answer, meaning: Exception) -> None:
        """The agent gets `answer`. If it gives up there, the episode ends as `meaning` says."""
        super().__init__(meaning)
        self.answer, self.meaning = answer, meaning


class AgentHost(Backend):
    model: str = ""
    """What a request calls it."""
    key: str = ""
    """The API key, which no agent and no record gets to see."""
    fields: Collection[str] | None = None
    """Those of a request that it reads. None for a server, which is sent any."""
    retries: int = 0
    """How often the client that a Python agent is handed tries a request again."""

    @abstractmethod
    async def forward(self, request: RawRequest, exchange: Exchange) -> RawReply:
        """A server's response goes into `exchange` as it comes. It raises `NoReply`."""

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        """A request for something else than a generation. `path` follows `/v1`, and holds the query."""
        if (method, path.partition("?")[0]) != ("GET", "/models"):
            return refusal(404, f"{self.label} is served as chat completions alone, and not at {path}.")
        listed = {"object": "list", "data": [{"id": self.model, "object": "model", "owned_by": "local"}]}
        return Answer(200, {"content-type": JSON}, to_json(listed).encode())


def refusal(status: int, message: str, code: str | None = None, *, final: bool = True) -> Answer:
    """An error that the SDKs of OpenAI and of Anthropic both read. They do not try a `final` one again."""
    error = {
        "type": "invalid_request_error" if status < 500 else "api_error",
        "message": message,
        "code": code,
    }
    headers = {"content-type": JSON} | ({"x-should-retry": "false"} if final else {})
    return Answer(status, headers, to_json({"type": "error", "error": error}).encode())


def message_of(reply: Reply) -> Message:
    calls = [CallPart(call.get("name"), call.get("arguments"), call.get("id")) for call in reply.calls]
    return Message.of("assistant", reply.text or None, [*calls, *reply.opaque], reasoning=reply.reasoning)


def written(reply: Reply, request: RawRequest) -> RawReply:
    """A reply with a body made from its fields, in the request's format, and streamed if that asked so."""
    whole = WholeReply(message_of(reply), str(request.body.get("model")), usage_of(reply), reply.truncated)
    content_type, body = request.wire.write(whole, as_events=bool(request.body.get("stream")))
    fields: Json = {**vars(reply), "content_type": content_type, "body": body}
    return RawReply(**fields)
