"""Calls as JSON: those that are well formed, and near misses."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple, NoReturn

from ...schema.messages import CallPart
from ..messages import Call, Fault, Tool

MAX_DEPTH = 64

_SPACE = re.compile(r"\s*+")
_LOOSE_CALL = re.compile(r'(?:\[\s*+)?\{\s*+"(?:name|tool|function|type|arguments|parameters)"')
_BARE_CALL = re.compile(r'\{\s*+"name"\s?:\s?"[^"]++", "arguments": ')
_LOOSE_TRIES = 8


class Malformed(Exception):
    """A call cannot be read. The message is for the model to read."""


class Found(NamedTuple):
    before: str
    calls: list[Call]
    went_on: bool = False
    """Other text follows the calls, so no more of them were coming."""
    span: range = range(0)
    """Where in the text the calls are."""


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


@cache
def _decoder(strict: bool) -> json.JSONDecoder:
    return json.JSONDecoder(parse_constant=_no_constant, strict=strict)


def json_at(text: str, start: int = 0, *, strict: bool = True) -> tuple[Any, int]:
    """The value that begins there, and the place after it and any spaces."""
    try:
        value, end = _decoder(strict).raw_decode(text, skip(text, start))
    except (ValueError, RecursionError) as error:
        raise Malformed(
            f"The call is not valid JSON ({getattr(error, 'msg', 'a value is out of bounds')})."
        ) from None
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, (dict, list))
        )
        if not (level := [item for items in nested for item in items]):
            return value, skip(text, end)
    raise Malformed("The call is nested too deeply.")


def as_call(value: Any) -> Call:
    if not isinstance(value, Mapping) or not isinstance(value.get("name"), str):
        raise Malformed('A call is a JSON object with a "name" and "arguments".')
    arguments = value.get("arguments")
    if isinstance(arguments, str):
        text = arguments.strip() or "null"
        arguments, end = json_at(text)
        if end < len(text):
            raise Malformed("There is text after the arguments.")
    if not isinstance(arguments, dict | None):
        raise Malformed('"arguments" has to be a JSON object.')
    return Call(value["name"], arguments or {}, str(value["id"]) if value.get("id") else None)


def call_of(part: CallPart) -> Call:
    """Read a call that a server took out of the text."""
    return as_call({"name": part.name, "arguments": part.arguments, "id": part.call_id})


def bare_call(text: str) -> Found | None:
    """A call with no marks around it, as a constraint completes one that the model began that way."""
    start = _BARE_CALL.search(text)
    with suppress(Malformed):
        return Found(text[: start.start()], [as_call(json_at(text, start.start())[0])]) if start else None


def loose_calls(text: str) -> Found | None:
    """A near miss: a call as bare or fenced JSON, in a broken tag, or with the keys of another format."""
    for _, match in zip(range(_LOOSE_TRIES), _LOOSE_CALL.finditer(text), strict=False):
        try:
            value, _ = json_at(text, match.start(), strict=False)
            return Found(
                text[: match.start()], [*map(_loose_call, value if isinstance(value, list) else [value])]
            )
        except Malformed:
            continue
    return None


def _loose_call(value: Any) -> Call:
    fields = value if isinstance(value, dict) else {}
    fields = fields["function"] if isinstance(fields.get("function"), dict) else fields
    names = (fields[key] for key in ("name", "tool", "function") if key in fields)
    arguments = (fields[key] for key in ("arguments", "parameters", "args") if key in fields)
    return as_call({"name": next(names, None), "arguments": next(arguments, None)})


def skip(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at


def fault_in(call: Call, tools: Sequence[Tool]) -> Fault | None:
    schema = next((tool.parameters for tool in tools if tool.name == call.name), None)
    if schema is None:
        names = ", ".join(tool.name for tool in tools) or "none"
        return Fault("unknown_tool", f"There is no tool {call.name[:80]!r}. The tools are: {names}.")
    if error := next(_validator(json.dumps(schema)).iter_errors(call.arguments), None):
        place = "".join(f"{part}: " for part in error.absolute_path)
        return Fault("bad_arguments", f"Bad arguments for {call.name}: {place}{error.message[:300]}.")
    return None


@lru_cache(maxsize=1024)
def _validator(schema_json: str) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = json.loads(schema_json)
    # With an empty registry, a `$ref` to a URL is never fetched.
    return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
