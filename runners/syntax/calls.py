"""How a model writes its calls, and how they are found in a reply. A tag in a value or in prose is text.

A mark is the fixed text that a template puts around a call's name and arguments. A notation is the way in
which it writes the arguments themselves.
"""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import Any
from warnings import catch_warnings

from ...schema.base import to_json
from ..messages import Call, Tool
from .parsing import Found, Malformed, as_call, json_at, skip

SLOT = "\0"
"""In a mark, a slot stands for a word that varies, such as a call's id or number."""

SLOT_PATTERN = r"[\w.-]{0,64}"

_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]|\w+|.", re.S)


def tokens(mark: str) -> list[str]:
    """Split a mark into tags, words and single characters. Marks are only ever cut between these."""
    return _TOKEN.findall(mark)


def is_tag(token: str) -> bool:
    return len(token) > 2 and token[0] in "<["


@cache
def pattern(mark: str) -> re.Pattern[str]:
    """Match the mark with any spacing, since models keep to a template's tags and not to its line breaks."""
    parts = [SLOT_PATTERN if token == SLOT else re.escape(token) for token in tokens(mark) if token.strip()]
    return re.compile(r"\s*+".join(parts))


def after(mark: str | re.Pattern[str], text: str, at: int) -> int | None:
    """Return the place after the mark, if it comes next."""
    found = (pattern(mark) if isinstance(mark, str) else mark).match(text, skip(text, at))
    return found.end() if found else None


Schemas = Mapping[str, Any]
"""The JSON schema of each of a tool's parameters."""

_KEY = re.compile(r"[\w.:@$-]++(?: [\w.:@$-]++(?![=\w]))*+")
_CDATA = re.compile(r"<!\[CDATA\[(.*)\]\]>", re.S)
_KEYWORD = re.compile(r"\s*+,?\s*+(\w++)\s*+=\s*+")
_END_OF_KEYWORD = re.compile(r",\s*+\w++\s*+=|\)\s*+[,\]]")
_LONGEST_LITERAL = 100_000
_MOST_FALSE_ENDS = 64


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
    """Each JSON type has its own mark after the key, as some templates name the type there."""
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
            opened = [(mark, at) for mark, at in marks if at is not None]
            if not key or not opened:
                example = self.write({"NAME": ""}).removesuffix(self.after_value).strip()
                raise Malformed(f"An argument begins as {example}")
            mark, start = opened[0]
            end, at = self._end_of_value(text, start, closing)
            # The template's own line breaks around a value are no part of it.
            value = text[start:end].removeprefix(mark[len(mark.rstrip()) :])
            value = value.removesuffix(self.after_value[: -len(self.after_value.lstrip())])
            if cdata := _CDATA.fullmatch(value):
                value = cdata[1]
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
    """Gemma 4 writes JSON with bare keys, whose texts stand between two of a special token."""

    quote: str

    def write(self, arguments: Any) -> str:
        if isinstance(arguments, Mapping):
            return "{" + ",".join(f"{key}:{self.write(value)}" for key, value in arguments.items()) + "}"
        if isinstance(arguments, list):
            return "[" + ",".join(map(self.write, arguments)) + "]"
        return self.quote + arguments + self.quote if isinstance(arguments, str) else to_json(arguments)

    def read(self, text: str, at: int, schemas: Schemas, closing: str) -> tuple[Any, int]:
        quote = re.escape(self.quote)
        piece = re.compile(rf"{quote}(?P<text>.*?){quote}|(?P<key>[\w.-]++)(?=\s*+:)|[\w.+-]++|[^<]", re.S)
        pieces, depth = [], 0
        while found := piece.match(text, skip(text, at)):
            pieces.append(to_json(found[found.lastgroup]) if found.lastgroup else found[0])
            at = found.end()
            if found[0] in ("{", "["):
                depth += 1
            elif found[0] in ("}", "]"):
                depth -= 1
            if not depth:
                break
        return json_at("".join(pieces))[0], at


@dataclass(frozen=True)
class Keywords:
    """Arguments are written as in a Python call, `city='Oslo', days=2`, but nothing is escaped."""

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
    """Return the JSON types that a schema names, which may be none."""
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


_NAME = re.compile(r"[\w.-]++")
_BARE_START = re.compile(r'\s*+(?:<\|python_tag\|>)?\s*+(?=\{\s*+"(?:name|type)")')


@dataclass(frozen=True)
class Syntax:
    """A call is `opening` NAME `middle` ARGUMENTS `closing`. More open with `between`, until `ending`."""

    opening: str
    middle: str
    closing: str
    between: str | None
    """There is no mark between calls where a reply holds one call at most."""
    ending: str = ""
    arguments: Notation = Json()
    keys: tuple[str, str] | None = None
    """Where a call is one JSON object, these keys hold its name and its arguments, in any order."""
    answer: tuple[str, str] = ("", "")
    """The marks that stand around a reply that is no call."""
    variants: tuple[str, str] | None = None
    """Patterns that match `opening` and `middle`, where the model has more spellings than its template."""

    def write(self, calls: Sequence[Call]) -> str:
        text = ""
        for number, call in enumerate(calls):
            start = self.between if number and self.between else self.opening
            text += f"{start}{call.name}{self.middle}".replace(SLOT, str(number))
            text += self.arguments.write(call.arguments) + self.closing.replace(SLOT, str(number))
        return text + self.ending

    def read(self, text: str, tools: Sequence[Tool]) -> Found:
        """Read the first run of calls. What follows may be the model playing the tools, and is dropped."""
        opening, closing, between = self._read_marks
        if not (first := self._first_call(text)):
            return Found(self._plain(text), [])
        calls, at, start = [], first.end(), first.end()
        while start is not None:
            call, at = self._call_at(text, start, tools)
            if (at := after(closing, text, at)) is None:
                raise Malformed(f"The call does not end with {closing.strip()}.")
            calls.append(call)
            start = self._next_call(text, at)
        rest = text[skip(text, at) :]
        sequels = [(between or opening).lstrip(), self.ending.strip()[:-1]]
        may_go_on = any(mark.startswith(rest) for mark in sequels)
        return Found(self._unwrapped(text[: first.start()]), calls, not may_go_on, range(first.start(), at))

    @property
    def trigger(self) -> str:
        """The trigger is the start of `opening`, which shows that a call was meant. Bare JSON has none."""
        opening = self._read_marks[0].strip()
        first = "".join(tokens(opening)[:1])
        return first if is_tag(first) else re.split(rf"[\n{SLOT}]", opening)[0]

    @cached_property
    def _read_marks(self) -> tuple[str, str, str | None]:
        """Return `opening`, `closing` and `between`, without what they hold of a JSON object."""
        if not self.keys:
            return self.opening, self.closing, self.between
        between = None if self.between is None else self.between.rpartition("{")[0]
        return self.opening.rpartition("{")[0], self.closing.partition("}")[2], between

    def _first_call(self, text: str) -> re.Match[str] | None:
        if not self.trigger:
            return self._bare_call(text)
        opening = self.variants[0] if self.variants else pattern(self._read_marks[0]).pattern
        return re.search(opening + (r"(?=\s*+\{)" if self.keys else r"(?=\s*+\w)"), text)

    def _bare_call(self, text: str) -> re.Match[str] | None:
        """JSON with no key for arguments may well be the answer."""
        if self.keys and re.search(rf'"(?:{self.keys[1]}|arguments)"\s*+:', text):
            return _BARE_START.match(text)
        return None

    def _next_call(self, text: str, at: int) -> int | None:
        between = self._read_marks[2]
        start = None if between is None else after(between, text, at)
        # With no tag between two calls, only the next one's own start tells it from the end.
        is_marked = any(map(is_tag, tokens(between or ""))) or not self.keys
        return start if start is not None and (is_marked or text.startswith("{", skip(text, start))) else None

    def _call_at(self, text: str, at: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        if self.keys:
            value, at = json_at(text, at)
            if isinstance(value, dict):
                value = value | {
                    ours: value[key]
                    for ours, key in zip(("name", "arguments"), self.keys, strict=True)
                    if key in value
                }
            return as_call(value), at
        name = _NAME.match(text, skip(text, at))
        middle = re.compile(self.variants[1]) if self.variants else self.middle
        if not name or (start := after(middle, text, name.end())) is None:
            raise Malformed(self._advice)
        schemas = next((tool.properties for tool in tools if tool.name == name[0]), {})
        arguments, at = self.arguments.read(text, start, schemas, self.closing)
        return as_call({"name": name[0], "arguments": arguments}), at

    def _plain(self, text: str) -> str:
        answer = self._unwrapped(text)
        if self.trigger and re.search(rf"^[ \t]*+{re.escape(self.trigger)}", answer, re.M):
            raise Malformed(self._advice)
        return answer

    def _unwrapped(self, text: str) -> str:
        before, behind = (mark.strip() for mark in self.answer)
        text = text.split(before, 1)[-1] if before else text
        return text.partition(behind)[0] if behind else text

    @property
    def _advice(self) -> str:
        return f"A call is written as {' '.join(self.write([Call('NAME', {})]).split())} with its arguments."


TAGS = Syntax(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    "}\n</tool_call>",
    '\n<tool_call>\n{"name": "',
    keys=("name", "arguments"),
)
"""Hermes and Qwen write JSON in tags, which is also what our own prompt asks for."""

# The template of gpt-oss puts the recipient before the channel, and the model after it.
HARMONY = Syntax(
    "<|channel|>commentary to=functions.",
    " <|constrain|>json<|message|>",
    "",
    None,
    answer=("<|channel|>final<|message|>", ""),
    variants=(
        r"(?:<\|channel\|>\w++ )?to=functions\.",
        r"(?:<\|channel\|>|<\|constrain\|>|[\w ]){0,40}<\|message\|>",
    ),
)
