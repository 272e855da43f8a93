"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...schema.base import to_json
from ...schema.messages import (
    Bill,
    CallPart,
    MediaPart,
    Message,
    OpaquePart,
    Part,
    ReasoningPart,
    Reply,
    ResultPart,
    TextPart,
    Tool,
)
from .chat_completions import as_blocks, has_media, media_in, read_content, text_of
from .response import Delta, Ending, Json, event_in, is_hollow, object_in, unless_cut

FORMAT = "anthropic-messages"

# A thread is given these once.
_HELD = ("system", "tools")
THOUGHTS = ("thinking", "redacted_thinking")
# The totals of a response's usage leave out these iterations.
_BILLED_APART = ("compaction", "advisor_message")
_ENDINGS: dict[str | None, Ending] = {
    None: "aborted",
    "max_tokens": "cut",
    "model_context_window_exceeded": "overflow",
    "server_timeout": "aborted",
    "schema_enforcement_failed": "rejected",
}


def read_request(body: Json) -> list[Message]:
    """Each result in a user's turn is a message of its own."""
    messages = []
    if system := body.get("system"):
        messages.append(read_content("system", system, ("system",)))
    for index, turn in enumerate(body.get("messages") or []):
        blocks, path = as_blocks(turn.get("content")), ("messages", index, "content")
        if turn["role"] == "assistant":
            messages.append(Message("assistant", read_reply(blocks).parts, path))
            continue
        for number, block in enumerate(blocks):
            if block["type"] == "tool_result":
                text = text_of(block.get("content")) or ""
                result = ResultPart(text, block.get("tool_use_id"), is_error=block.get("is_error"))
                result.media = media_in(block.get("content"))
                messages.append(Message("tool", [result], (*path, number, "content")))
        if said := [block for block in blocks if block["type"] != "tool_result"]:
            messages.append(read_content(turn["role"], said, path))
    return messages


def read_reply(blocks: Sequence[Json]) -> Message:
    """Signed thinking has to go back among the same blocks and in the same order, so all are kept."""
    parts: list[Part] = []
    if reasoning := "\n".join(each["thinking"] for each in blocks if each.get("thinking")):
        parts.append(ReasoningPart(reasoning))
    if text := "".join(each["text"] for each in blocks if each["type"] == "text"):
        parts.append(TextPart(text))
    calls = (each for each in blocks if each["type"] == "tool_use")
    parts += [CallPart(each.get("name"), each.get("input"), each.get("id")) for each in calls]
    if any(each["type"] in THOUGHTS for each in blocks):
        kept = [{"type": "tool_use"} if each["type"] == "tool_use" else each for each in blocks]
        parts.append(OpaquePart(FORMAT, {"content": kept}))
    return Message("assistant", parts)


def write_messages(messages: Sequence[Message]) -> tuple[list[Json], list[Json]]:
    """Write the system prompt's blocks, and the turns. Messages of one role in a row become one turn."""
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        # The API refuses a text that is empty, and a message with no block.
        blocks = [each for each in _blocks(message) if each["type"] != "text" or each["text"].strip()]
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system":
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return system, turns


def write_tool(tool: Tool) -> Json:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _blocks(message: Message) -> list[Json]:
    if message.results:
        return [_result_block(each) for each in message.results]
    if has_media(message):
        return [_write_block(part) for part in message.parts if isinstance(part, TextPart)]
    return _with_calls(_kept(message) or [{"type": "text", "text": message.text or ""}], message.calls)


def _with_calls(blocks: Sequence[Json], calls: Sequence[CallPart]) -> list[Json]:
    """Put calls in the places that were kept for them, and the others last."""
    uses = [
        {"type": "tool_use", "id": each.call_id, "name": each.name, "input": _as_object(each.arguments)}
        for each in calls
    ]
    return [uses.pop(0) if each["type"] == "tool_use" else each for each in blocks] + uses


def _result_block(result: ResultPart) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
    if result.media:
        block["content"] = [_write_block(part) for part in (TextPart(result.text), *result.media)]
    if result.is_error:
        block["is_error"] = True
    return block


def _write_block(part: TextPart) -> Json:
    if not (isinstance(part, MediaPart) and part.url):
        return {"type": "text", "text": part.text}
    source = {"type": "url", "url": part.url}
    if part.url.startswith("data:"):
        kind, _, data = part.url.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": kind, "data": data}
    return {"type": "image" if part.is_image else "document", "source": source}


def write_response(reply: Reply, request: Json, serial: str) -> Json:
    read, stored = reply.reused_tokens or 0, reply.cache_write_tokens or 0
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": str(request.get("model")),
        "content": _reply_blocks(reply.message, request.get("thinking") or {}),
        "stop_reason": "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": (reply.prompt_tokens or 0) - read - stored,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": stored,
            "output_tokens": reply.completion_tokens or 0,
        },
    }


def write_events(response: Json) -> Iterator[Json]:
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


def _reply_blocks(message: Message, thinking: Json) -> list[Json]:
    """Write the blocks that the server gave. Of a reply that was changed, only its thinking is kept."""
    kept = _kept(message)
    original = read_reply(kept)
    if kept and (original.text, len(original.calls)) == (message.text or None, len(message.calls)):
        return _with_calls(kept, message.calls)
    blocks = [each for each in kept if each["type"] in THOUGHTS]
    # An agent that did not ask for thinking takes the first block for the text.
    is_wanted = thinking.get("type", "disabled") != "disabled" and thinking.get("display") != "omitted"
    if message.reasoning and is_wanted and not blocks:
        blocks.append({"type": "thinking", "thinking": message.reasoning, "signature": ""})
    if message.text:
        blocks.append({"type": "text", "text": message.text})
    return _with_calls(blocks, message.calls)


def _as_object(arguments: Any) -> Json:
    """The format has no place for arguments that were cut short."""
    return (object_in(arguments) if isinstance(arguments, str) else arguments) or {}


def _kept(message: Message) -> list[Json]:
    return next((each.data["content"] for each in message.opaque if each.format == FORMAT), [])


class MessagesResponse:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.id = ""
        self._model: str | None = None
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    @property
    def answered(self) -> bool:
        return bool(self._blocks or self._usage or self.finish_reason)

    def receive(self, body: Json) -> Delta:
        match body.get("type"):
            case "message" | "message_start":
                whole = body.get("message", body)
                self._model, self._blocks = whole.get("model"), dict(enumerate(whole.get("content") or []))
                self.id = whole.get("id", "")
                self._note(whole.get("stop_reason"), whole.get("usage"))
                return Delta(self.message.text or "", self.message.reasoning or "")
            case "content_block_start":
                block = self._blocks[body["index"]] = body["content_block"]
                return Delta(block.get("text") or "", block.get("thinking") or "")
            case "content_block_delta":
                delta = body["delta"]
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._pieces.setdefault((body["index"], key), []).append(delta[key])
                return Delta(delta.get("text", ""), delta.get("thinking", ""))
            case "message_delta":
                self._note(body["delta"].get("stop_reason"), body.get("usage"))
        return Delta()

    def ending(self, limit: int | None) -> Ending:
        ending, tokens = _ENDINGS.get(self.finish_reason, "finished"), self._usage.get("output_tokens")
        if ending == "finished" and is_hollow(self):
            return "hollow"
        return unless_cut(ending, bool(self.message.calls), tokens, limit)

    @property
    def message(self) -> Message:
        return read_reply(self.blocks)

    @property
    def blocks(self) -> list[Json]:
        """The input of a streamed call is still text."""
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, key), pieces in self._pieces.items():
            block = blocks.setdefault(index, {"type": "text"})
            if key == "partial_json":
                block["input"] = "".join(pieces) or block.get("input")
            else:
                block[key] = (block.get(key) or "") + "".join(pieces)
        return list(blocks.values())

    @property
    def usage(self) -> Json:
        main, *others = (bill["tokens"] for bill in self.bills)
        total = dict(main)
        for other in others:
            total |= {name: (total[name] or 0) + count for name, count in other.items() if count}
        return total | {"served_by": self._model}

    @property
    def bills(self) -> list[Bill]:
        iterations = self._usage.get("iterations") or []
        main = _bill(self._usage)
        for each in iterations:
            if each.get("type") == "fallback_message":
                main["model"] = each.get("model")
        return [main, *(_bill(each) for each in iterations if each.get("type") in _BILLED_APART)]

    def _note(self, stop_reason: str | None, usage: Json | None) -> None:
        """Each count is the total so far."""
        self.finish_reason = stop_reason or self.finish_reason
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}


def _bill(usage: Json) -> Bill:
    fresh, read, written = (
        usage.get(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_")
    )
    tokens = {
        "prompt_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
        "completion_tokens": usage.get("output_tokens"),
        "reused_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    }
    return Bill(format=FORMAT, usage=usage, tokens=tokens, model=usage.get("model"), speed=usage.get("speed"))


class Threads:
    """Holds threads in the server's place, so that each request has its whole conversation."""

    def __init__(self) -> None:
        self._held: dict[str, Json] = {}

    def unfolded(self, request: Json) -> Json | None:
        """Return the request without its thread. None if it has none, or one that began elsewhere."""
        match request.get("thread"), request.get("messages"):
            case {"type": "create"}, list():
                earlier: Json = {"messages": []}
            case {"previous_message_id": str(previous)}, list() if previous in self._held:
                earlier = self._held[previous]
            case _:
                return None
        own = {name: value for name, value in request.items() if name != "thread"}
        return earlier | own | {"messages": [*earlier["messages"], *own["messages"]]}

    def hold(self, unfolded: Json, body: str) -> None:
        """`body` is the response that the agent gets, whole or as a stream."""
        response = MessagesResponse()
        for event in filter(None, [object_in(body), *map(event_in, body.split("\n"))]):
            response.receive(event)
        blocks = [
            each | {"input": object_in(each["input"]) or {}} if isinstance(each.get("input"), str) else each
            for each in response.blocks
        ]
        messages = [*unfolded["messages"], {"role": "assistant", "content": blocks}]
        self._held[response.id] = {name: unfolded[name] for name in _HELD if name in unfolded} | {
            "messages": messages
        }
