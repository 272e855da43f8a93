"""Find the messages of a model call in its span, in whichever convention the instrumentation followed."""

from collections.abc import Iterator
from typing import Any

from ...schema.messages import Message, ResultPart
from ..source import dig
from ..transcript import parse_arguments
from ..wire.chat_completions import read_message, text_of
from .conversations import is_item, messages_in
from .spans import Json, Span

_ROLES = {
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_THOUGHTS = ("reasoning", "thinking")
_CALLS = ("tool_call", "tool_use", "function_call", "toolUse")
_RESULTS = ("tool_call_response", "tool_result", "function_response", "toolResult")


def inputs(span: Span) -> list[Message]:
    attributes = _with_details(span)
    said = [
        {"role": name.split(".")[1], **fields, "tool_call_id": fields.get("id")}
        for name, fields in span.events
        if name
        in ("gen_ai.system.message", "gen_ai.user.message", "gen_ai.assistant.message", "gen_ai.tool.message")
    ]
    found = (
        _parsed(attributes.get("gen_ai.input.messages"))
        or _indexed(attributes, "llm.input_messages")
        or _indexed(attributes, "gen_ai.prompt")
        or said
        or dig(_parsed(attributes.get("gcp.vertex.agent.llm_request")), "contents")
        or _parsed(attributes.get("gen_ai.prompt") or attributes.get("input.value"))
    )
    system = _parsed(attributes.get("gen_ai.system_instructions"))
    return [*_messages([{"content": system}] if system else [], "system"), *_messages(found, "user")]


def output(span: Span) -> Message:
    attributes = _with_details(span)
    chosen = [
        _parsed(fields.get("message")) or fields for name, fields in span.events if name == "gen_ai.choice"
    ]
    found = (
        _parsed(attributes.get("gen_ai.output.messages"))
        or _indexed(attributes, "llm.output_messages")
        or _indexed(attributes, "gen_ai.completion")
        or [each if isinstance(each, dict) else {"content": each} for each in chosen]
        or dig(_parsed(attributes.get("gcp.vertex.agent.llm_response")), "content")
        or _parsed(attributes.get("gen_ai.completion") or attributes.get("output.value"))
    )
    found = (
        dig(found, "choices", 0)
        or (dig(found, "output") if dig(found, "output", 0, "type") else None)
        or found
    )
    # The Responses API gives each call of one reply as a message of its own.
    pieces = [each for each in _messages(found, "assistant") if each.role == "assistant"]
    text = next(filter(None, (each.text for each in pieces)), None)
    reasoning = next(filter(None, (each.reasoning for each in pieces)), None)
    return Message.of(
        "assistant", text, [call for each in pieces for call in each.calls], reasoning=reasoning
    )


def _with_details(span: Span) -> Json:
    attributes = dict(span.attributes)
    for name, fields in span.events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
            attributes |= fields
    return attributes


def _parsed(value: Any) -> Any:
    """Structure may come as JSON in a string."""
    return parse_arguments(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _indexed(attributes: Json, prefix: str) -> list[Any]:
    """Rebuild the list that `prefix.0.role`, `prefix.1.role` and so on were flattened from."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, leaf = key.removeprefix(f"{prefix}.").split(".")
            node = tree
            for name in path:
                node = node.setdefault(name, {})
            node[leaf] = value
    return _listed({key: value for key, value in tree.items() if key.isdigit()})


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [value[key] for key in sorted(value, key=int)] if all(map(str.isdigit, value)) else [value]
    return value if isinstance(value, list) else [value] if value else []


def _messages(found: Any, role: str) -> Iterator[Message]:
    for entry in _listed(dig(found, "messages") or found):
        item = dig(entry, "message") or entry
        item = item if isinstance(item, dict) else {"content": item}
        if is_item(item):
            yield from messages_in([item])
            continue
        named = _ROLES.get(item.get("role", ""), item.get("role") or role)
        calls = [dig(call, "tool_call") or call for call in _listed(_parsed(item.get("tool_calls")))]
        pieces: dict[str, list[Any]] = {"content": [], "reasoning": [], "call": calls, "result": []}
        for kind, piece in map(_piece, _parts(item)):
            pieces[kind].append(piece)
        yield from pieces["result"]
        if pieces["content"] or not pieces["result"]:
            texts = {kind: "\n".join(pieces[kind]) or None for kind in ("content", "reasoning")}
            yield read_message(
                {"role": named, **texts, "tool_calls": calls, "tool_call_id": item.get("tool_call_id")}
            )


def _parts(message: Json) -> list[Json]:
    if parts := message.get("parts") or message.get("contents"):
        return [part.get("message_content") or part for part in _listed(parts)]
    content = _parsed(message.get("content"))
    if isinstance(content, list) and content and all(map(_is_part, content)):
        return content
    return [] if content is None else [{"text": text_of(message["content"])}]


def _is_part(value: Any) -> bool:
    """Content may also be a tool's own JSON, which stays text."""
    kinds = ("text", "image", "image_url", *_THOUGHTS, *_CALLS, *_RESULTS)
    return isinstance(value, dict) and (value.get("type") or next(iter(value), None)) in kinds


def _piece(part: Json) -> tuple[str, Any]:
    """A part names its kind in `type`, or is wrapped in a key of that name."""
    kind = part.get("type") or next((key for key in (*_CALLS, *_RESULTS) if part.get(key)), "text")
    body = part[kind] if isinstance(part.get(kind), dict) else part
    call_id = first_of(body, "id", "tool_use_id", "toolUseId")
    if kind in _CALLS:
        arguments = first_of(body, "arguments", "args", "input")
        return "call", {"id": call_id, "name": body.get("name"), "arguments": arguments}
    if kind in _RESULTS:
        content = text_of(first_of(body, "response", "result", "content"))
        return "result", Message("tool", [ResultPart(content or "", call_id)])
    if kind in _THOUGHTS:
        return "reasoning", text_of(first_of(body, "content", "text", "thinking")) or ""
    return "content", text_of(first_of(body, "text", "content")) or "" if "text" in kind else f"[{kind}]"


def first_of(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
