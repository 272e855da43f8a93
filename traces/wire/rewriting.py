"""Write changed messages and fields back into a request, in its own format, and leave the rest as it is.

No function here changes the body that it is given.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from ...schema.messages import Message, TextPart
from .chat_completions import text_of, turns_in
from .formats import Wire
from .response import Json

OMIT = "omit"
"""As the value of a field, in a study or in an adjustment, this leaves the field out."""


def history_is_at_server(body: Json) -> bool:
    return bool(body.get("previous_response_id") or body.get("conversation"))


def with_fields(body: Mapping[str, Any], fields: Mapping[str, Any]) -> Json:
    """Set fields, or leave out those that are None. A name with dots reaches into an object."""
    body = dict(body)
    for path, value in fields.items():
        name, _, inner = path.partition(".")
        if inner:
            holder = body[name] if isinstance(body.get(name), dict) else {}
            value = with_fields(holder, {inner: value}) or None
        if value is None:
            body.pop(name, None)
        else:
            body[name] = value
    return body


def with_messages(body: Json, messages: Sequence[Message], wire: Wire) -> Json:
    """Return a request whose conversation is `messages`, which were read from it and then edited.

    A result's text may have changed. What the system or the user says may have changed, gone or been added.
    """
    before = wire.read_request(body)
    if before == messages:
        return body
    turns = turns_in(body, wire.turns_field)
    new = body | {wire.turns_field: turns}
    edited = {message.path: message for message in messages}
    emptied: set[int] = set()
    for old in before:
        assert old.path
        message = edited.get(old.path, Message(old.role))
        if message == old:
            continue
        if old.role == "assistant" or (old.role == "tool" and not message.parts):
            raise NotImplementedError("An edit cannot change what a model wrote, or take a result away.")
        if old.role == "tool":
            new = _with_value(new, old.path, message.text)
        elif content := _content(_value_at(new, old.path), _texts(message), wire):
            new = _with_value(new, old.path, content)
        elif len(old.path) == 1:
            new = with_fields(new, {str(old.path[0]): None})
        else:
            emptied.add(int(old.path[1]))
    new = _with_added(new, messages, emptied, wire)
    if new[wire.turns_field] == turns and wire.turns_field in body:
        new[wire.turns_field] = body[wire.turns_field]
    return new


def _with_added(body: Json, messages: Sequence[Message], emptied: set[int], wire: Wire) -> Json:
    """Put each new message after the turn that it follows, and drop the turns that were emptied."""
    added: dict[int, list[Message]] = defaultdict(list)
    follows = -1
    for message in messages:
        if message.path is None:
            added[follows].append(message)
        elif len(message.path) > 1:
            follows = int(message.path[1])
    body, turns = dict(body), []
    for index, turn in enumerate([None, *body[wire.turns_field]], start=-1):
        if turn is not None and index not in emptied:
            turns.append(turn)
        for message in added[index]:
            text = "\n\n".join(_texts(message))
            if message.role == "system" and wire.system_field:
                body[wire.system_field] = _extended(body.get(wire.system_field), text, wire)
            elif message.role == "user" and turns and turns[-1].get("role") == "user":
                # Some templates refuse two turns of the user's in a row.
                turns[-1] = turns[-1] | {"content": _extended(turns[-1]["content"], text, wire)}
            else:
                turns.append({"role": message.role, "content": text})
    return body | {wire.turns_field: turns}


def _content(content: Any, texts: list[str], wire: Wire) -> Any:
    """Put texts in the place of a message's own, block by block, so that each keeps its marks for a cache."""
    if not isinstance(content, list):
        return "\n\n".join(text for text in texts if text)
    blocks = [block for block in content if block["type"] != "tool_result"]
    written = [block for block in content if block["type"] == "tool_result"]
    # Fewer texts take the last blocks, since it is the last that marks a prompt for the cache.
    missing = max(0, len(blocks) - len(texts))
    for block, text in zip_longest(blocks[missing:], texts):
        old = (text_of([block]) or "") if block else ""
        if block and text == old:
            written.append(block)
        elif old.strip() and text.startswith(f"{old.rstrip()}\n"):
            written = _extended([*written, block], text.removeprefix(old.rstrip()).strip(), wire)
        elif text and block and "text" in block:
            written.append(block | {"text": text})
        elif text:
            written.append({"type": wire.text_type, "text": text})
    return written


def _extended(content: Any, text: str, wire: Wire) -> Any:
    if isinstance(content, list):
        return [*content, {"type": wire.text_type, "text": text}]
    return f"{content.rstrip()}\n\n{text}" if content else text


def _texts(message: Message) -> list[str]:
    return [part.text for part in message.parts if isinstance(part, TextPart)]


def _value_at(holder: Any, path: Sequence[str | int]) -> Any:
    for key in path[:-1]:
        holder = holder[key]
    return holder.get(path[-1])


def _with_value(holder: Any, path: Sequence[str | int], value: Any) -> Any:
    key, *inner = path
    copy = holder.copy()
    copy[key] = _with_value(holder[key], inner, value) if inner else value
    return copy
