"""The wire formats that an agent may speak, each with the functions of its codec."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...schema.messages import HttpResponse, Message, Reply, Tool
from . import anthropic_messages, chat_completions, openai_responses
from .response import DONE, JSON, STREAM, Json, Response, as_stream


@dataclass(frozen=True, kw_only=True)
class Wire:
    format: str
    path: str
    """Requests go to this path, after `/v1`."""
    read_request: Callable[[Json], list[Message]]
    response: Callable[[], Response]
    """Makes a reader for one response."""
    write_tool: Callable[[Tool], Json]
    write_response: Callable[[Reply, str], Json]
    """Writes a reply as the named model's. Clients insist on numbers, so unknown tokens are 0."""
    write_events: Callable[[Json], Iterable[Json]]
    last_line: str = ""
    turns_field: str = "messages"
    system_field: str | None = None
    """The field for a system prompt, in a format where a conversation cannot open with one."""
    text_type: str = "text"

    def write(self, reply: Reply, request: Json) -> HttpResponse:
        """Write the response to a request, as a stream if that asked for one."""
        response = self.write_response(reply, str(request.get("model")))
        if request.get("stream"):
            events = as_stream(self.write_events(response))
            return HttpResponse(200, {"content-type": STREAM}, events + self.last_line)
        return HttpResponse(200, {"content-type": JSON}, json.dumps(response))


CHAT = Wire(
    format=chat_completions.FORMAT,
    path="/chat/completions",
    read_request=chat_completions.read_request,
    response=chat_completions.Completion,
    write_tool=chat_completions.write_tool,
    write_response=chat_completions.write_response,
    write_events=chat_completions.write_events,
    last_line=f"{DONE}\n\n",
)
RESPONSES = Wire(
    format=openai_responses.FORMAT,
    path="/responses",
    read_request=openai_responses.read_request,
    response=openai_responses.ResponsesResponse,
    write_tool=openai_responses.write_tool,
    write_response=openai_responses.write_response,
    write_events=openai_responses.write_events,
    turns_field="input",
    text_type="input_text",
)
MESSAGES = Wire(
    format=anthropic_messages.FORMAT,
    path="/messages",
    read_request=anthropic_messages.read_request,
    response=anthropic_messages.MessagesResponse,
    write_tool=anthropic_messages.write_tool,
    write_response=anthropic_messages.write_response,
    write_events=anthropic_messages.write_events,
    system_field="system",
)


def wire_at(path: str) -> Wire | None:
    """Return the format of a POST to this path, if it asks for a generation."""
    if "/threads/" in path:  # OpenAI's assistants have /messages too.
        return None
    return next((each for each in (CHAT, RESPONSES, MESSAGES) if path.rstrip("/").endswith(each.path)), None)
