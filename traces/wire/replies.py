"""Write a whole reply as each format's server would: as one response, and as the events of a stream."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...schema.base import new_id, to_json
from ...schema.messages import Message, OpaquePart
from . import anthropic_messages, openai_responses
from .chat_completions import sendable, write_message
from .response import Json, object_in


class WholeReply(NamedTuple):
    message: Message
    model: str
    usage: Json
    """By the names that a reply and an attempt share."""
    is_cut: bool = False

    def tokens(self, kind: str) -> int:
        """Clients insist on a number."""
        return self.usage.get(f"{kind}_tokens") or 0


def chat_response(reply: WholeReply) -> Json:
    reason = "length" if reply.is_cut else "tool_calls" if reply.message.calls else "stop"
    [message] = sendable([write_message(reply.message)])
    if "reasoning" in message:  # The field that it came in.
        message.pop("reasoning_content", None)
    return {
        "id": f"chatcmpl-{new_id()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.tokens("prompt"),
            "completion_tokens": reply.tokens("completion"),
            "total_tokens": reply.tokens("prompt") + reply.tokens("completion"),
            "prompt_tokens_details": {"cached_tokens": reply.tokens("reused")},
        },
    }


def chat_events(response: Json) -> Iterator[Json]:
    """Usage rides on the last choice, as a client that did not ask for it expects one in every chunk."""
    [choice] = response["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    chunk = response | {"object": "chat.completion.chunk"}
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}], "usage": None}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def responses_response(reply: WholeReply) -> Json:
    return {
        "id": f"resp_{new_id()}",
        "object": "response",
        "created_at": int(time.time()),
        "model": reply.model,
        "status": "incomplete" if reply.is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.is_cut else None,
        "output": _items(reply.message),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.tokens("prompt"),
            "input_tokens_details": {
                "cached_tokens": reply.tokens("reused"),
                "cache_write_tokens": reply.tokens("cache_write"),
            },
            "output_tokens": reply.tokens("completion"),
            "output_tokens_details": {"reasoning_tokens": reply.tokens("reasoning")},
            "total_tokens": reply.tokens("prompt") + reply.tokens("completion"),
        },
    }


def responses_events(response: Json) -> Iterator[Json]:
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[tuple[str, Json]] = [("created", {"response": begun})]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        events += [(kind, place | fields) for kind, fields in _item_events(item)]
    for number, (kind, fields) in enumerate([*events, (response["status"], {"response": response})]):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def messages_response(reply: WholeReply) -> Json:
    read, stored = reply.tokens("reused"), reply.tokens("cache_write")
    return {
        "id": f"msg_{new_id()}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": _blocks(reply.message),
        "stop_reason": "max_tokens" if reply.is_cut else "tool_use" if reply.message.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.tokens("prompt") - read - stored,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": stored,
            "output_tokens": reply.tokens("completion"),
        },
    }


def messages_events(response: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
    for index, block in enumerate(response["content"]):
        texts = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        deltas = [{"type": f"{key}_delta", key: text} for key, text in texts.items()]
        empty = block | dict.fromkeys(texts, "")
        if "input" in block:
            deltas = [{"type": "input_json_delta", "partial_json": to_json(block["input"])}]
            empty["input"] = {}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": response["usage"]}
    yield {"type": "message_stop"}


def _items(message: Message) -> list[Json]:
    """Those that were kept, or if the reply has been changed since, only its reasoning among them."""
    kept = _kept(message, openai_responses.FORMAT, "output")
    original = openai_responses.read_reply(kept)
    if kept and (original.text, original.calls) == (message.text or None, message.calls):
        return kept
    items = [each for each in kept if each["type"] == "reasoning"]
    if message.text:
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        said = {"type": "message", "role": "assistant", "content": content}
        items.append(said | {"id": f"msg_{new_id()}", "status": "completed"})
    calls = map(openai_responses.call_item, message.calls)
    return items + [each | {"id": f"fc_{new_id()}", "status": "completed"} for each in calls]


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
    yield "output_item.added", {"item": item | empty.get(item["type"], {})}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        at: Json = {"content_index": index}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        if part["type"] == "output_text":
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", {"item": item}


def _blocks(message: Message) -> list[Json]:
    """Those that were kept, or if the reply has been changed since, only its thinking among them."""
    kept = _kept(message, anthropic_messages.FORMAT, "content")
    original = anthropic_messages.read_reply(kept)
    if not kept or (original.text, len(original.calls)) != (message.text or None, len(message.calls)):
        thoughts = [each for each in kept if each["type"] in anthropic_messages.THOUGHTS]
        kept = [*thoughts, {"type": "text", "text": message.text or ""}]
    calls = [replace(each, arguments=_as_object(each.arguments)) for each in message.calls]
    signed = OpaquePart(anthropic_messages.FORMAT, {"content": kept})
    _, turns = anthropic_messages.write_messages([Message("assistant", [*calls, signed])])
    return turns[0]["content"] if turns else []


def _as_object(arguments: Any) -> Json:
    """The format has no place for arguments that were cut short."""
    return (object_in(arguments) if isinstance(arguments, str) else arguments) or {}


def _kept(message: Message, wire_format: str, key: str) -> list[Json]:
    return next((each.data[key] for each in message.opaque if each.format == wire_format), [])
