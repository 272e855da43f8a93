"""Anthropic's Messages API."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.messages import CallPart, Message, OpaquePart, Part, ReasoningPart, TextPart
from .response import Delta, Ending, Json, unless_cut

FORMAT = "anthropic-messages"

THOUGHTS = ("thinking", "redacted_thinking")
_ENDINGS: dict[str | None, Ending] = {
    None: "aborted",
    "max_tokens": "cut",
    "model_context_window_exceeded": "overflow",
    "pause_turn": "aborted",
    "schema_enforcement_failed": "rejected",
}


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
    """The system prompt's blocks, and the other messages. Those of one role in a row become one."""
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


def write_tool(name: str, description: str, parameters: Mapping[str, Any]) -> Json:
    return {"name": name, "description": description, "input_schema": {"type": "object", **parameters}}


def _blocks(message: Message) -> list[Json]:
    if message.results:
        return [
            {"type": "tool_result", "tool_use_id": each.call_id, "content": each.text}
            for each in message.results
        ]
    calls = [
        {"type": "tool_use", "id": each.call_id, "name": each.name, "input": _value_of(each.arguments)}
        for each in message.calls
    ]
    signed = next((each.data["content"] for each in message.opaque if each.format == FORMAT), None)
    blocks = signed or [{"type": "text", "text": message.text or ""}]
    return [calls.pop(0) if each["type"] == "tool_use" else each for each in blocks] + calls


def _value_of(arguments: Any) -> Any:
    return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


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
        return [*blocks.values()]

    @property
    def usage(self) -> Json:
        usage = self._usage
        fresh, read, written = (
            usage.get(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_")
        )
        return {
            "prompt_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
            "completion_tokens": usage.get("output_tokens"),
            "reused_tokens": read,
            "cache_write_tokens": written,
            "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
            "served_by": self._model,
        }

    def _note(self, stop_reason: str | None, usage: Json | None) -> None:
        """Each count is the total so far."""
        self.finish_reason = stop_reason or self.finish_reason
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}
