"""OpenAI's chat completions, as servers, SDKs and logs really spell them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...schema.base import to_json
from ...schema.messages import CallPart, Message, OpaquePart, ReasoningPart, ResultPart, TextPart

Json = dict[str, Any]

FORMAT = "chat-completions"

_ROLES = {"developer": "system", "function": "tool"}
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
# Where Gemini, OpenRouter and LiteLLM put what they want back.
_OPAQUE = ("extra_content", "reasoning_details", "thinking_blocks")
# Requests are kept in this format, so it has a key of our own for the opaque parts of the others.
_FOREIGN = "whyloop_opaque"


def text_of(content: Any) -> str | None:
    """Content as text. A part that is not text, such as an image, is named in brackets."""
    if content is None or isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(str(part.get("text", part.get("refusal", f"[{part['type']}]"))) for part in content)
    return json.dumps(content, ensure_ascii=False)


def read_message(fields: Mapping[str, Any]) -> Message:
    """A role that the format lacks is kept, for the caller to judge."""
    role: Any = _ROLES.get(fields["role"], fields["role"])
    text = text_of(fields.get("content")) or text_of(fields.get("refusal")) or None
    if role == "tool":
        result = ResultPart(text or "", *map(fields.get, ("tool_call_id", "name", "is_error")))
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
    """Whether it is nested under `function` or flat."""
    inner = call.get("function") or call.get("custom") or call
    return CallPart(
        inner.get("name"), inner.get("arguments", inner.get("input")), inner.get("id", call.get("id"))
    )


def write_message(message: Message, *, arguments_as_text: bool = True) -> Json:
    """Servers take a call's arguments as text, and chat templates as a value."""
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


def write_tool(name: str, description: str, parameters: Mapping[str, Any]) -> Json:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def sendable(messages: list[Json]) -> list[Json]:
    """Without the opaque parts of other formats, which mean nothing to this one's servers."""
    return [{key: value for key, value in each.items() if key != _FOREIGN} for each in messages]


class Delta(NamedTuple):
    """What one chunk added to a reply."""

    text: str = ""
    reasoning: str = ""


class Completion:
    """As much of a response as has come, whole or as a stream. Of several choices, the first counts."""

    def __init__(self) -> None:
        self.answered = False
        self.finish_reason: str | None = None
        self._latest: Json = {}
        self._texts: dict[str, list[str]] = {}
        self._opaque: Json = {}
        self._calls: dict[Any, Json] = {}
        self._unread = bytearray()

    def hear(self, block: bytes, *, is_stream: bool, last: bool = False) -> None:
        """Take the next bytes of the body."""
        self._unread += block
        if last or (is_stream and b"\n" in block):
            end = len(self._unread) if last else self._unread.rindex(b"\n")
            heard, self._unread = self._unread[:end], self._unread[end:]
            events = [line[5:] for line in heard.splitlines() if line.startswith(b"data:")]
            for body in events or [heard]:
                with suppress(ValueError, AttributeError, TypeError):  # `[DONE]`, or the client's to report.
                    self.receive(json.loads(body))

    def receive(self, body: Json) -> Delta:
        """Take a whole response, or one chunk of a stream. Those of text completions are read too."""
        # Usage is replaced and not added, as some servers repeat it in every chunk.
        self._latest |= {key: body[key] for key in ("usage", "model", "system_fingerprint") if body.get(key)}
        text = reasoning = ""
        for choice in body.get("choices") or []:
            if not choice.get("index"):
                self.answered = True
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
                piece = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
                self._extend(piece, whole="message" in choice)
                text += text_of(piece.get("content")) or ""
                reasoning += _reasoning_in(piece) or ""
        return Delta(text, reasoning)

    @property
    def fields(self) -> Json:
        """The reply so far, for `read_message`."""
        calls = [{**call, "arguments": "".join(call["arguments"])} for call in self._calls.values()]
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return {"role": "assistant", **texts, **self._opaque, "tool_calls": calls}

    @property
    def usage(self) -> Json:
        """By the names that a reply and an attempt share."""
        usage = self._latest.get("usage", {})
        served_by = filter(None, map(self._latest.get, ("model", "system_fingerprint")))
        return {
            "prompt_tokens": usage.get("prompt_tokens"),
            "completion_tokens": usage.get("completion_tokens"),
            "reused_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            "served_by": " ".join(served_by) or None,
        }

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"

    def _extend(self, piece: Json, *, whole: bool) -> None:
        for key in _TEXTS:
            if text := text_of(piece.get(key)):
                self._texts.setdefault(key, []).append(text)
        for key, value in _opaque_in(piece).items():
            self._opaque[key] = [*self._opaque.get(key, ()), *value] if isinstance(value, list) else value
        for fields in _calls_in(piece):
            index, part = fields.get("index"), read_call(fields)
            if whole or (index is None and part.call_id):
                index = len(self._calls)
            elif index is None:
                index = next(reversed(self._calls), 0)
            call = self._calls.setdefault(index, {"id": None, "name": None, "arguments": []})
            call |= {
                "id": part.call_id or call["id"],
                "name": part.name or call["name"],
                **_opaque_in(fields),
            }
            raw = part.arguments or ""
            call["arguments"].append(raw if isinstance(raw, str) else json.dumps(raw))


def _calls_in(fields: Mapping[str, Any]) -> list[Json]:
    return fields.get("tool_calls") or ([fields["function_call"]] if fields.get("function_call") else [])


def _reasoning_in(fields: Mapping[str, Any]) -> str | None:
    return text_of(fields.get("reasoning_content") or fields.get("reasoning"))


def _opaque_in(fields: Mapping[str, Any]) -> Json:
    return {key: fields[key] for key in _OPAQUE if fields.get(key)}
