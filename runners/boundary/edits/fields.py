"""Fields of a server's request that a study sets, as in `request.reasoning_effort=low`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....traces.errors import UserError
from ....traces.wire.rewriting import OMIT, with_fields
from ...messages import Request
from . import UNCHANGED, Edit, Edits

REQUEST_PREFIX = "request."

_WORDS = {OMIT: None, "": None, "on": True, "off": False}
_CONVERSATION = ("model", "messages", "input", "prompt", "system", "tools")


def fields_set_by(edits: Edits) -> dict[str, Any]:
    """Return the fields that an arm sets. None leaves a field out."""
    return dict(edits.of("fields").apply(Request()).fields or {})


def _set(request: Request, value: str, names: Sequence[str]) -> Request:
    fields = {name: _value(name, value) for name in names}
    if request.http and with_fields(request.http.body, fields) == request.http.body:
        return request
    return replace(request, fields=dict(sorted({**(request.fields or {}), **fields}.items())))


def _spell(name: str, given: str) -> str:
    field = name.removeprefix(REQUEST_PREFIX)
    if not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", field):
        raise UserError(f"{name!r} names no field. Write it as in request.reasoning_effort.")
    if field.partition(".")[0] in _CONVERSATION:
        raise UserError(f"{name} cannot be set, as the study's model, prompts and tools decide it.")
    if given.strip() == UNCHANGED:
        return UNCHANGED
    value = _value(name, given)
    if value is None:
        return OMIT
    is_word = isinstance(value, str) and value[:1].isalpha() and _value(name, value) == value
    return value if is_word and value != UNCHANGED else json.dumps(value, ensure_ascii=False)


def _value(name: str, given: str) -> Any:
    """Read a value as JSON, or else as text."""
    text = given.strip()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        if text[0] in '[{"':
            raise UserError(f"The value of {name} is not valid JSON: {text[:80]}") from None
        return text


EDITS = [
    Edit(
        "request.FIELD",
        "fields",
        _set,
        about="a field of the requests to a server",
        values="unchanged, JSON, TEXT, omit",
        spell=_spell,
    )
]
