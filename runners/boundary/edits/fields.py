"""Fields of a server's request that a study sets, as `request.reasoning_effort=low`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ....traces.errors import UserError

REQUEST_PREFIX = "request."
OMIT, UNCHANGED = "omit", "unchanged"

_WORDS = {OMIT: None, "": None, "on": True, "off": False}
_CONVERSATION = ("model", "messages", "input", "prompt", "system", "tools")


def fields_in(values: Mapping[str, str]) -> dict[str, Any]:
    """Those among an arm's component values. None leaves a field out."""
    names = sorted(name for name in values if name.startswith(REQUEST_PREFIX))
    return {name.removeprefix(REQUEST_PREFIX): _value(name, values[name]) for name in names}


def spell_field(name: str, given: str) -> str:
    """Check it, and give its value one spelling."""
    field = name.removeprefix(REQUEST_PREFIX)
    if not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", field):
        raise UserError(f"{name!r} names no field. Write it as in request.reasoning_effort.")
    if field.partition(".")[0] in _CONVERSATION:
        raise UserError(f"{name} cannot be set, as the study's model, prompts and tools decide it.")
    if given.strip() == UNCHANGED:
        return UNCHANGED
    if (value := _value(name, given)) is None:
        return OMIT
    is_word = isinstance(value, str) and value[:1].isalpha() and _value(name, value) == value
    return value if is_word and value != UNCHANGED else json.dumps(value, ensure_ascii=False)


def with_fields(body: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """A name with dots reaches into an object, and leaves its other fields."""
    body = dict(body)
    for path, value in fields.items():
        name, _, inner = path.partition(".")
        if inner:
            value = (
                with_fields(body[name] if isinstance(body.get(name), dict) else {}, {inner: value}) or None
            )
        if value is None:
            body.pop(name, None)
        else:
            body[name] = value
    return body


def _value(name: str, given: str) -> Any:
    """JSON, or else text."""
    if (text := given.strip()) in _WORDS:
        return _WORDS[text]
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        if text[0] in '[{"':
            raise UserError(f"The value of {name} is not valid JSON: {text[:80]}") from None
        return text
