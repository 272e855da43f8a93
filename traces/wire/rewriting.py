"""Change one thing in a request that someone else wrote, in its own format, and leave the rest as it is.

Each function returns a new body, which equals the old one if there was nothing to change.
"""

import itertools
from collections.abc import Callable
from typing import Any

from .anthropic_messages import FORMAT as MESSAGES
from .chat_completions import FORMAT as CHAT
from .chat_completions import text_of
from .openai_responses import FORMAT as RESPONSES
from .response import Json

Describe = Callable[[str, str], str | None]
"""From a tool's name and description to its new description. None takes the tool away."""

_TURNS = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages"}
_PROMPT = {RESPONSES: "instructions", MESSAGES: "system"}
_RESULTS = {
    "tool": "content",
    "function": "content",
    "tool_result": "content",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}


def history_is_at_server(body: Json) -> bool:
    return bool(body.get("previous_response_id") or body.get("conversation"))


def with_system(body: Json, format: str, edit: Callable[[str], str]) -> Json:
    """The system prompt is the format's field for it, and the system messages that open the conversation."""
    turns, field = _turns(body, format), _PROMPT.get(format, "")
    count = next(
        (n for n, turn in enumerate(turns) if turn.get("role") not in ("system", "developer")), len(turns)
    )
    opening = turns[:count]
    contents = [*filter(None, [body.get(field)]), *(turn.get("content") for turn in opening)]
    # The first request had the prompt, and it was edited there.
    if not contents and history_is_at_server(body):
        return body
    old = "\n\n".join(text_of(each) or "" for each in contents)
    if (new := edit(old)) == old:
        return body

    # Under an addition, what is there keeps its place and its marks for a cache.
    if old.strip() and new.startswith(old.rstrip() + "\n"):
        addition = new.removeprefix(old.rstrip())
        if not opening:
            return body | {field: _extended(body[field], addition)}
        turns[count - 1] = opening[-1] | {"content": _extended(opening[-1]["content"], addition)}
        return body | {_TURNS[format]: turns}

    rest = {name: value for name, value in body.items() if name != field}
    if opening:
        rest[_TURNS[format]] = turns[count:]
    if not new:
        return rest
    if body.get(field) or format == MESSAGES:
        return rest | {field: _replaced(body.get(field), new)}
    first = opening[0] if opening else {"role": "system"}
    return rest | {
        _TURNS[format]: [first | {"content": _replaced(first.get("content"), new)}, *turns[count:]]
    }


def with_tools(body: Json, describe: Describe) -> Json:
    """Servers refuse a choice of a tool that is not there, so that goes too."""
    if (tools := _described(body.get("tools") or [], describe)) == (body.get("tools") or []):
        return body
    body, gone = body | {"tools": tools}, {*map(_name, body["tools"])} - {*map(_name, tools)}
    if not tools:
        return {k: v for k, v in body.items() if k not in ("tools", "tool_choice", "parallel_tool_calls")}
    if isinstance(choice := body.get("tool_choice"), dict):
        holder = choice.get("allowed_tools", choice)
        allowed = [each for each in holder.get("tools", ()) if _name(each) not in gone]
        if _name(choice) in gone or (holder.get("tools") and not allowed):
            del body["tool_choice"]
        elif allowed:
            holder = holder | {"tools": allowed}
            body["tool_choice"] = choice | (
                {"allowed_tools": holder} if "allowed_tools" in choice else holder
            )
    return body


def with_results(body: Json, format: str, edit: Callable[[str, int], str]) -> Json:
    """`edit` is given each result's text, and how many results come after it. Their calls stay."""
    later = itertools.count()

    def shown(item: Any) -> Any:
        if field := _RESULTS.get(item.get("role")) or _RESULTS.get(item.get("type")):
            old = text_of(item.get(field)) or ""
            return item if (new := edit(old, next(later))) == old else item | {field: new}
        if format == MESSAGES and item.get("role") == "user" and isinstance(item.get("content"), list):
            return item | {"content": [*map(shown, item["content"][::-1])][::-1]}
        return item

    turns = [*map(shown, _turns(body, format)[::-1])][::-1]
    return body | {_TURNS[format]: turns} if turns != _turns(body, format) else body


def with_note(body: Json, format: str, note: str) -> Json:
    """It joins a last message of the user's, as some templates refuse two in a row."""
    turns = _turns(body, format)
    if turns and turns[-1].get("role") == "user":
        turns[-1] = turns[-1] | {"content": _extended(turns[-1]["content"], f"\n\n{note}", format)}
    else:
        turns.append({"role": "user", "content": note})
    return body | {_TURNS[format]: turns}


def _turns(body: Json, format: str) -> list[Json]:
    given = body.get(_TURNS[format]) or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def _extended(content: Any, text: str, format: str | None = None) -> Any:
    if isinstance(content, str):
        return content.rstrip() + text
    kind = "input_text" if format == RESPONSES else "text" if format else content[-1]["type"]
    return [*content, {"type": kind, "text": text.strip()}]


def _replaced(content: Any, text: str) -> Any:
    """A last block may say that the prompt is to be cached."""
    return [content[-1] | {"text": text}] if content and isinstance(content, list) else text


def _inner(tool: Json) -> str | None:
    """Chat completions nest what the others spell flat."""
    return next((key for key in ("function", "custom") if isinstance(tool.get(key), dict)), None)


def _name(tool: Json) -> str:
    """A provider's own tool may have only a type, such as `web_search`."""
    return (tool[key] if (key := _inner(tool)) else tool).get("name") or tool.get("type", "")


def _described(tools: list[Json], describe: Describe) -> list[Json]:
    kept = []
    for tool in tools:
        spec = tool[key] if (key := _inner(tool)) else tool
        if (text := describe(_name(tool), old := spec.get("description") or "")) is None:
            continue
        changes: Json = {} if text == old else {"description": text}
        if spec.get("tools"):  # A namespace.
            changes["tools"] = _described(spec["tools"], describe)
            if not changes["tools"]:
                continue
        spec = spec | changes
        kept.append(tool | {key: spec} if key else spec)
    return kept
