"""The notations in which templates write a call's arguments."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any
from warnings import catch_warnings

from ......schema.base import to_json
from ..parsing import Malformed, json_at, skip
from .marks import after, pattern

Schemas = Mapping[str, Any]
"""The JSON schema of each of a tool's parameters."""

_KEY = re.compile(r"[\w.:@$-]++(?: [\w.:@$-]++(?![=\w]))*+")
_CDATA = re.compile(r"<!\[CDATA\[(.*)\]\]>", re.S)
_KEYWORD = re.compile(r"\s*+,?\s*+(\w++)\s*+=\s*+")
_END_OF_KEYWORD = re.compile(r",\s*+\w++\s*+=|\)\s*+[,\]]")
_LONGEST_LITERAL, _MOST_FALSE_ENDS = 100_000, 64


@dataclass(frozen=True)
class Json:
    def write(self, arguments: Mapping[str, Any]) -> str:
        return to_json(arguments)

    def read(self, text: str, at: int, schemas: Schemas, closing: str) -> tuple[Any, int]:
        return json_at(text, at)


@dataclass(frozen=True)
class Elements:
    """Each argument is an element, as in `<parameter=city>Oslo</parameter>`. Text stands as it is."""

    before_key: str
    after_key: tuple[tuple[str, str], ...]
    """For each JSON type, as some templates name it there."""
    after_value: str
    separator: str

    def write(self, arguments: Mapping[str, Any]) -> str:
        return self.separator.join(
            f"{self.before_key}{key}{dict(self.after_key)[json_type(value)]}"
            f"{value if isinstance(value, str) else to_json(value)}{self.after_value}"
            for key, value in arguments.items()
        )

    def read(self, text: str, at: int, schemas: Schemas, closing: str) -> tuple[Any, int]:
        arguments = {}
        while (start := self._next_key(text, at)) is not None:
            key = _KEY.match(text, skip(text, start))
            marks = [(mark, after(mark, text, key.end())) for _, mark in self.after_key] if key else []
            if not key or not (opened := [(mark, at) for mark, at in marks if at is not None]):
                raise Malformed(
                    f"An argument begins as {self.write({'NAME': ''}).removesuffix(self.after_value).strip()}"
                )
            mark, start = opened[0]
            end, at = self._end_of_value(text, start, closing)
            # The template's own line breaks around a value are no part of it.
            value = text[start:end].removeprefix(mark[len(mark.rstrip()) :])
            value = value.removesuffix(self.after_value[: -len(self.after_value.lstrip())])
            value = plain[1] if (plain := _CDATA.fullmatch(value)) else value
            arguments[key[0]] = _typed(value, schemas.get(key[0], {}))
        return arguments, at

    def _next_key(self, text: str, at: int) -> int | None:
        return after(self.before_key, text, after(self.separator, text, at) or at)

    def _end_of_value(self, text: str, start: int, closing: str) -> tuple[int, int]:
        """An end tag that neither another argument nor the call's end follows is part of the text."""
        for end in pattern(self.after_value).finditer(text, start):
            if self._next_key(text, end.end()) is not None or after(closing, text, end.end()) is not None:
                return end.span()
        raise Malformed(f"The last argument does not end with {self.after_value.strip()}{closing.rstrip()}")


@dataclass(frozen=True)
class Quoted:
    """Gemma 4's: JSON with bare keys, whose texts stand between two of a special token."""

    quote: str

    def write(self, arguments: Any) -> str:
        if isinstance(arguments, Mapping):
            return "{" + ",".join(f"{key}:{self.write(value)}" for key, value in arguments.items()) + "}"
        if isinstance(arguments, list):
            return "[" + ",".join(map(self.write, arguments)) + "]"
        return self.quote + arguments + self.quote if isinstance(arguments, str) else to_json(arguments)

    def read(self, text: str, at: int, schemas: Schemas, closing: str) -> tuple[Any, int]:
        quote, pieces, depth = re.escape(self.quote), [], 0
        piece = re.compile(rf"{quote}(?P<text>.*?){quote}|(?P<key>[\w.-]++)(?=\s*+:)|[\w.+-]++|[^<]", re.S)
        while found := piece.match(text, at := skip(text, at)):
            pieces.append(to_json(found[found.lastgroup]) if found.lastgroup else found[0])
            depth, at = depth + (found[0] in "{[") - (found[0] in "]}"), found.end()
            if not depth:
                break
        return json_at("".join(pieces))[0], at


@dataclass(frozen=True)
class Keywords:
    """As in a Python call, `city='Oslo', days=2`, but the templates that write it escape nothing."""

    def write(self, arguments: Mapping[str, Any]) -> str:
        return ", ".join(f"{key}={to_json(value)}" for key, value in arguments.items())

    def read(self, text: str, at: int, schemas: Schemas, closing: str) -> tuple[Any, int]:
        arguments = {}
        while key := _KEYWORD.match(text, at):
            arguments[key[1]], at = self._value(text, key.end())
        return arguments, at

    def _value(self, text: str, start: int) -> tuple[Any, int]:
        for end in islice(_END_OF_KEYWORD.finditer(text, start), _MOST_FALSE_ENDS):
            written = text[start : end.start()].rstrip()
            if (value := _literal(written)) is not written:
                return value, end.start()
            if len(written) > 1 and written[0] == written[-1] in "'\"":
                return written[1:-1], end.start()
        raise Malformed("An argument is written as NAME=VALUE, with a text in quotes.")


Notation = Json | Elements | Quoted | Keywords


def json_type(value: Any) -> str:
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


def types_in(schema: Any) -> set[str]:
    """Those that a schema names. Empty if it names none."""
    if not isinstance(schema, Mapping):
        return set()
    if "enum" in schema:
        return set(map(json_type, schema["enum"]))
    named = schema.get("type", [])
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return {named} if isinstance(named, str) else set(named).union(*map(types_in, options))


def _typed(text: str, schema: Any) -> Any:
    """Only the schema tells the number 7 from the text 7."""
    types = types_in(schema)
    value = text if types == {"string"} else _literal(text.strip())
    kind = json_type(value)
    is_allowed = kind in types or (kind == "number" and "integer" in types)
    return value if kind != "string" and (is_allowed or "string" not in types) else text


def _literal(text: str) -> Any:
    """Templates write JSON, or else what Python prints."""
    with suppress(Malformed):
        value, end = json_at(text)
        if end == len(text):
            return value
    if len(text) < _LONGEST_LITERAL and (text[:1] in "[{'" or text in ("True", "False", "None")):
        with (
            suppress(Malformed, ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            catch_warnings(action="ignore"),
        ):
            return json_at(json.dumps(ast.literal_eval(text)))[0]
    return text
