"""Read a request that someone else wrote: its conversation, and the tools that it offers."""

from collections.abc import Iterator
from typing import Any

from ...schema.messages import Message, ResultPart
from . import anthropic_messages, openai_responses
from .chat_completions import read_message, text_of, write_tool
from .response import Json

Tools = dict[str, Json | None]
"""Each tool's schema, by its name. None for one that takes no JSON, or that the provider defines."""


def chat_conversation(request: Json) -> list[Message]:
    return [read_message({"role": "user", **each}) for each in request.get("messages") or []]


def responses_conversation(request: Json) -> list[Message]:
    """The items that a model wrote in a row are one message."""
    given = request.get("input") or []
    messages = [Message.of("system", text_of(told))] if (told := request.get("instructions")) else []
    written: list[Json] = []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        kind = item.get("type") or "message"
        if kind.endswith("_output"):
            said = Message("tool", [ResultPart(text_of(item.get("output")) or "", item.get("call_id"))])
        elif item.get("role", "assistant") != "assistant":
            said = read_message({"role": item["role"], "content": item.get("content")})
        else:
            written.append(item | {"type": kind, "content": _as_blocks(item.get("content"))})
            continue
        messages += [openai_responses.read_reply(written), said] if written else [said]
        written = []
    return [*messages, openai_responses.read_reply(written)] if written else messages


def messages_conversation(request: Json) -> list[Message]:
    system = [Message.of("system", text_of(told))] if (told := request.get("system")) else []
    return system + [message for turn in request.get("messages") or [] for message in _turn(turn)]


def chat_tools(request: Json) -> Tools:
    return _tools([each.get("function") or each.get("custom") or each for each in request.get("tools") or []])


def flat_tools(request: Json) -> Tools:
    """Those of Responses and of Messages."""
    return _tools(request.get("tools") or [])


def as_chat_tool(tool: Json) -> Json:
    """A tool of any format, as chat completions spell it if they can."""
    schema = tool.get("parameters") or tool.get("input_schema")
    return (
        write_tool(tool["name"], tool.get("description") or "", schema) if schema and "name" in tool else tool
    )


def _tools(specs: list[Json]) -> Tools:
    def schema(spec: Json) -> Json | None:
        is_function = spec.get("type", "function") == "function" and "format" not in spec
        return spec.get("parameters") or spec.get("input_schema") or ({} if is_function else None)

    return {each.get("name") or each.get("type", ""): schema(each) for each in specs}


def _turn(turn: Json) -> Iterator[Message]:
    blocks = _as_blocks(turn.get("content"))
    if turn["role"] == "assistant":
        yield anthropic_messages.read_reply(blocks)
        return
    for each in blocks:
        if each["type"] == "tool_result":
            text = text_of(each.get("content")) or ""
            yield Message("tool", [ResultPart(text, each.get("tool_use_id"), is_error=each.get("is_error"))])
    if said := [each for each in blocks if each["type"] != "tool_result"]:
        yield Message.of(turn["role"], text_of(said))


def _as_blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []
