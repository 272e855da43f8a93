"""OpenAI's chat completions, as servers, SDKs and logs really spell them."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ...schema.base import to_json
from ...schema.messages import (
    Bill,
    CallPart,
    MediaPart,
    Message,
    OpaquePart,
    ReasoningPart,
    Reply,
    ResultPart,
    TextPart,
    Tool,
)
from .response import Delta, Ending, Json, is_hollow, unless_cut

FORMAT = "chat-completions"

_ROLES: dict[str, Any] = {"developer": "system", "function": "tool"}
_REASONING = ("reasoning_content", "reasoning")
# Where Gemini, OpenRouter and LiteLLM put what they want back.
_OPAQUE = ("extra_content", "reasoning_details", "thinking_blocks")
# Requests are kept in this format, so it has a key of our own for the opaque parts of the others.
_FOREIGN = "whyloop_opaque"
# What Gemini takes in place of a signature, for a call that it did not write.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_CACHE_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens")

_ENDINGS: dict[Ending, str] = {
    "cut": "length|max_tokens",
    "overflow": "model_length|model_context_window_exceeded",
    "rejected": ".*malformed_function_call",
    "aborted": "|abort(ed)?|cancell?ed|(.*_)?error|timeout|insufficient_system_resource",
}


def text_of(content: Any) -> str | None:
    """Content as text. A part that is not text, such as an image, is named in brackets."""
    if content is None or isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(str(part.get("text", part.get("refusal", f"[{part['type']}]"))) for part in content)
    return json.dumps(content, ensure_ascii=False)


def as_blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def turns_in(body: Json, field: str) -> list[Json]:
    """Return a request's conversation, which Responses also takes as one bare text."""
    turns = body.get(field) or []
    return [{"role": "user", "content": turns}] if isinstance(turns, str) else turns


def read_content(role: Any, content: Any, path: tuple[str | int, ...]) -> Message:
    """Read what the system or the user says in any format, with one part for each of its blocks."""
    is_blocks = isinstance(content, list) and all(
        isinstance(part, dict) and "type" in part for part in content
    )
    if is_blocks:
        return Message(_ROLES.get(role, role), [_read_block(block) for block in content], path)
    text = text_of(content)
    return Message(_ROLES.get(role, role), [] if text is None else [TextPart(text)], path)


def media_in(content: Any) -> list[MediaPart]:
    """Read the blocks of a tool's result that are not text, in any format."""
    if not isinstance(content, list):
        return []
    parts = [_read_block(block) for block in content if isinstance(block, dict) and "type" in block]
    return [part for part in parts if isinstance(part, MediaPart)]


def _read_block(block: Json) -> TextPart:
    text = text_of([block]) or ""
    if "text" in block or "refusal" in block:
        return TextPart(text)
    match block:
        case {"source": {"type": "base64", "media_type": kind, "data": data}}:
            url = f"data:{kind};base64,{data}"
        case {"source": {"url": url}} | {"image_url": {"url": url}} | {"image_url": str(url)}:
            pass
        case {"file": {"file_data": url}} | {"file_data": str(url)} | {"file_url": str(url)}:
            pass
        case _:
            url = None
    file = block["file"] if isinstance(block.get("file"), dict) else block
    return MediaPart(text, url, "image" in str(block["type"]), file.get("filename") or block.get("title"))


def has_media(message: Message) -> bool:
    return any(isinstance(part, MediaPart) and part.url for part in message.parts)


def read_request(body: Json) -> list[Message]:
    messages = []
    for index, fields in enumerate(body.get("messages") or []):
        role, path = fields.get("role", "user"), ("messages", index, "content")
        if role in ("assistant", "tool", "function"):
            message = read_message(fields)
            message.path = path
        else:
            message = read_content(role, fields.get("content"), path)
        messages.append(message)
    return messages


def read_message(fields: Mapping[str, Any]) -> Message:
    """A role that the format lacks is kept, for the caller to judge."""
    role: Any = _ROLES.get(fields["role"], fields["role"])
    text = _said_in(fields) or text_of(fields.get("refusal")) or None
    if role == "tool":
        result = ResultPart(
            text or "", fields.get("tool_call_id"), fields.get("name"), fields.get("is_error")
        )
        result.media = media_in(fields.get("content"))
        return Message(role, [result])
    if role != "assistant":
        return Message.of(role, text)
    calls = _calls_in(fields)
    opaque = [
        OpaquePart(FORMAT, data, index)
        for index, holder in [(None, fields), *enumerate(calls)]
        if (data := _opaque_in(holder))
    ]
    foreign = [OpaquePart(**each) for each in fields.get(_FOREIGN, ())]
    return Message.of(
        role, text, [*map(read_call, calls), *opaque, *foreign], reasoning=_reasoning_in(fields)
    )


def read_call(call: Mapping[str, Any]) -> CallPart:
    """Read a call, whether it is nested under `function` or flat."""
    inner = call.get("function") or call.get("custom") or call
    return CallPart(
        inner.get("name"), inner.get("arguments", inner.get("input")), inner.get("id", call.get("id"))
    )


def write_message(message: Message, *, arguments_as_text: bool = True) -> Json:
    """Servers take a call's arguments as text, and chat templates as a value."""
    if has_media(message):
        blocks = [_write_block(part) for part in message.parts if isinstance(part, TextPart)]
        return {"role": message.role, "content": blocks}
    fields: Json = {"role": message.role, "content": None}
    for part in message.parts:
        if isinstance(part, TextPart):
            before = fields["content"]
            fields["content"] = part.text if before is None else f"{before}\n{part.text}"
        elif isinstance(part, ResultPart):
            return {"role": "tool", "tool_call_id": part.call_id, "content": part.text}
        elif isinstance(part, CallPart):
            as_is = isinstance(part.arguments, str) or not arguments_as_text
            function = {"name": part.name, "arguments": part.arguments if as_is else to_json(part.arguments)}
            call = {"id": part.call_id, "type": "function", "function": function}
            fields.setdefault("tool_calls", []).append(call)
        elif isinstance(part, ReasoningPart):
            fields["reasoning_content"] = message.reasoning
        elif part.format != FORMAT:
            fields.setdefault(_FOREIGN, []).append(dict(vars(part)))
        else:
            (fields if part.call_index is None else fields["tool_calls"][part.call_index]).update(part.data)
    return fields


def _write_block(part: TextPart) -> Json:
    if not isinstance(part, MediaPart):
        return {"type": "text", "text": part.text}
    if part.is_image:
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "file", "file": {"filename": part.filename or "document.pdf", "file_data": part.url}}


def write_tool(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def as_chat_tool(tool: Json) -> Json:
    """Spell a tool of any format as chat completions do, if they can."""
    schema = tool.get("parameters") or tool.get("input_schema")
    if schema and "name" in tool:
        return write_tool(Tool(tool["name"], tool.get("description") or "", schema))
    return tool


def with_stand_ins(message: Message) -> Message:
    """Add stand-ins for the reasoning that DeepSeek and Gemini want back, in case they never gave any."""
    if message.role != "assistant":
        return message
    stand_ins = [OpaquePart(FORMAT, {"reasoning_content": ""})]
    if message.calls:
        stand_ins.append(OpaquePart(FORMAT, {"extra_content": _UNSIGNED}, call_index=0))
    said = [part for part in message.parts if not isinstance(part, OpaquePart)]
    return Message("assistant", [*said, *stand_ins, *message.opaque])


def sendable(messages: list[Json]) -> list[Json]:
    """Leave out the opaque parts of other formats, which mean nothing to this one's servers."""
    return [{key: value for key, value in each.items() if key != _FOREIGN} for each in messages]


def write_response(reply: Reply, request: Json, serial: str) -> Json:
    reason = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    [message] = sendable([write_message(reply.message)])
    if "reasoning" in message:  # The field that it came in.
        message.pop("reasoning_content", None)
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": str(request.get("model")),
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.prompt_tokens or 0,
            "completion_tokens": reply.completion_tokens or 0,
            "total_tokens": (reply.prompt_tokens or 0) + (reply.completion_tokens or 0),
            "prompt_tokens_details": {"cached_tokens": reply.reused_tokens or 0},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens or 0},
        },
    }


def write_events(response: Json) -> Iterator[Json]:
    """Usage rides on the last choice, as a client that did not ask for it expects one in every chunk."""
    [choice] = response["choices"]
    rest = dict(choice["message"])
    if "tool_calls" in rest:
        rest["tool_calls"] = [{"index": index, **call} for index, call in enumerate(rest["tool_calls"])]
    deltas = [{key: rest.pop(key)} for key in ("role", *_REASONING, "content") if rest.get(key)]
    if any(rest.values()):
        deltas.append(rest)
    chunk = response | {"object": "chat.completion.chunk"}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}], "usage": None}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


class Completion:
    """As much of a response as has come, whole or as a stream. Of several choices, the first counts."""

    def __init__(self) -> None:
        self.answered = False
        self.finish_reason: str | None = None
        self._latest: Json = {}
        self._texts: dict[str, list[str]] = {}
        self._opaque: Json = {}
        self._calls: list[Json] = []
        self._by_index: dict[Any, Json] = {}

    def receive(self, body: Json) -> Delta:
        """Take a whole response, or one chunk of a stream. Those of text completions are read too."""
        # Usage is replaced and not added, as some servers repeat it in every chunk.
        told = ("usage", "model", "system_fingerprint", "service_tier")
        self._latest |= {key: body[key] for key in told if body.get(key)}
        text = reasoning = ""
        for choice in body.get("choices") or []:
            if not choice.get("index"):
                self.answered = True
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
                piece = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
                self._extend(piece, whole="message" in choice)
                text += _said_in(piece) or ""
                reasoning += _reasoning_in(piece) or ""
        return Delta(text, reasoning)

    def ending(self, limit: int | None) -> Ending:
        reason = self.finish_reason or ""
        named: list[Ending] = [name for name, words in _ENDINGS.items() if re.fullmatch(words, reason, re.I)]
        tokens = self._latest.get("usage", {}).get("completion_tokens")
        if not named and is_hollow(self):
            return "hollow"
        return unless_cut(named[0] if named else "finished", bool(self._calls), tokens, limit)

    @property
    def fields(self) -> Json:
        """The reply so far, for `read_message`."""
        calls = [{**call, "arguments": "".join(call["arguments"])} for call in self._calls]
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return {"role": "assistant", **texts, **self._opaque, "tool_calls": calls}

    @property
    def message(self) -> Message:
        """The reasoning before a call goes back in the field that it came in. Servers refuse the other."""
        fields = self.fields
        message, names = read_message(fields), [key for key in _REASONING if key in fields]
        if not (names and message.calls) or "reasoning_details" in fields:
            return message
        return Message("assistant", [*message.parts, OpaquePart(FORMAT, {names[0]: fields[names[0]]})])

    @property
    def usage(self) -> Json:
        usage = self._latest.get("usage", {})
        prompt, completion, total = (
            usage.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total")
        )
        read, written = (usage.get(f"{kind}_tokens_details") or {} for kind in ("prompt", "completion"))
        reasoning = written.get("reasoning_tokens", usage.get("reasoning_tokens"))
        # xAI and Gemini leave reasoning out of the completion, and Gemini shows it only in the total.
        if prompt is not None and completion is not None:
            apart = 0
            if total:
                apart = total - prompt - completion
            elif reasoning and reasoning > completion:
                apart = reasoning
            if apart > 0:
                completion, reasoning = completion + apart, reasoning or apart
        # DeepSeek, and gateways in front of Claude, count the cache beside the details, which may say 0.
        reused = [read.get("cached_tokens"), *map(usage.get, _CACHE_READS)]
        stored = [read.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")]
        served_by = filter(None, map(self._latest.get, ("model", "system_fingerprint")))
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "reused_tokens": _largest(reused),
            "cache_write_tokens": _largest(stored),
            "reasoning_tokens": reasoning,
            "served_by": " ".join(served_by) or None,
        }

    @property
    def bills(self) -> list[Bill]:
        usage, tier = self._latest.get("usage", {}), self._latest.get("service_tier")
        return [Bill(format=FORMAT, usage=usage, tokens=self.usage, service_tier=tier)]

    def _extend(self, piece: Json, *, whole: bool) -> None:
        texts = {key: text_of(piece.get(key)) for key in ("refusal", *_REASONING)}
        for key, text in (texts | {"content": _said_in(piece), "thinking": _thought_in(piece)}).items():
            if text:
                self._texts.setdefault(key, []).append(text)
        for key, value in _opaque_in(piece).items():
            self._opaque[key] = [*self._opaque.get(key, ()), *value] if isinstance(value, list) else value
        for fields in _calls_in(piece):
            index, part = fields.get("index"), read_call(fields)
            call = self._by_index.get(index)
            if whole or call is None or _begins_another(part, call):
                self._calls.append(call := {"id": None, "name": None, "arguments": []})
            self._by_index[index] = self._by_index[None] = call
            call |= {
                "id": call["id"] or part.call_id,
                "name": part.name or call["name"],
                **_opaque_in(fields),
            }
            raw = part.arguments or ""
            call["arguments"].append(raw if isinstance(raw, str) else json.dumps(raw))


def _largest(counts: list[int | None]) -> int | None:
    return max((each for each in counts if each is not None), default=None)


def _begins_another(part: CallPart, call: Json) -> bool:
    """Some servers give parallel calls one index, and others repeat the name in each piece of a call."""
    if not (part.name and call["name"]):
        return False
    if part.name != call["name"] or (part.call_id and call["id"]):
        return (part.name, part.call_id) != (call["name"], call["id"])
    try:
        return isinstance(json.loads("".join(call["arguments"])), dict) and bool(part.arguments)
    except (ValueError, RecursionError):
        return False


def _calls_in(fields: Mapping[str, Any]) -> list[Json]:
    return fields.get("tool_calls") or ([fields["function_call"]] if fields.get("function_call") else [])


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "thinking"


def _said_in(fields: Mapping[str, Any]) -> str | None:
    content = fields.get("content")
    return text_of(
        [each for each in content if not _is_thought(each)] if isinstance(content, list) else content
    )


def _thought_in(fields: Mapping[str, Any]) -> str:
    """Mistral puts thinking among the parts of the content."""
    content = fields.get("content")
    parts = content if isinstance(content, list) else []
    return "".join(text_of(each.get("thinking")) or "" for each in parts if _is_thought(each))


def _reasoning_in(fields: Mapping[str, Any]) -> str | None:
    told = next(filter(None, map(fields.get, (*_REASONING, "thinking"))), None)
    return text_of(told) or _thought_in(fields) or None


def _opaque_in(fields: Mapping[str, Any]) -> Json:
    return {key: fields[key] for key in _OPAQUE if fields.get(key)}
