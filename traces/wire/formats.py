"""The wire formats that an agent may speak, each with what reads its requests and writes its replies."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...schema.messages import Message
from . import anthropic_messages, chat_completions, openai_responses, replies, requests
from .replies import WholeReply
from .response import DONE, JSON, STREAM, Json, Response, as_stream


@dataclass(frozen=True)
class Wire:
    format: str
    path: str
    """Where its requests go, after `/v1`."""
    response: Callable[[], Response]
    read_request: Callable[[Json], list[Message]]
    read_tools: Callable[[Json], requests.Tools]
    write_response: Callable[[WholeReply], Json]
    write_events: Callable[[Json], Iterable[Json]]
    last_line: str = ""

    def write(self, reply: WholeReply, *, as_events: bool) -> tuple[str, str]:
        """The content type and the body of a response."""
        response = self.write_response(reply)
        if as_events:
            return STREAM, as_stream(self.write_events(response)) + self.last_line
        return JSON, json.dumps(response)


CHAT = Wire(
    chat_completions.FORMAT,
    "/chat/completions",
    chat_completions.Completion,
    requests.chat_conversation,
    requests.chat_tools,
    replies.chat_response,
    replies.chat_events,
    f"{DONE}\n\n",
)
RESPONSES = Wire(
    openai_responses.FORMAT,
    "/responses",
    openai_responses.ResponsesResponse,
    requests.responses_conversation,
    requests.flat_tools,
    replies.responses_response,
    replies.responses_events,
)
MESSAGES = Wire(
    anthropic_messages.FORMAT,
    "/messages",
    anthropic_messages.MessagesResponse,
    requests.messages_conversation,
    requests.flat_tools,
    replies.messages_response,
    replies.messages_events,
)
WIRES = {each.format: each for each in (CHAT, RESPONSES, MESSAGES)}


def wire_at(path: str) -> Wire | None:
    """The format of a POST to this path, if it asks for a generation."""
    if "/threads/" in path:  # OpenAI's assistants have /messages too.
        return None
    return next((each for each in WIRES.values() if path.rstrip("/").endswith(each.path)), None)
