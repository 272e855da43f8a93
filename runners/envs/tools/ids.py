"""Which parameters take an id, and which ids the model has read for each."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ...messages import Action, Call, Tool, Turn
from ..base import IdCheck, invents_id

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_TOKEN = re.compile(r"\w(?:[\w:./@+-]*\w)?")
_LOOKS_LIKE_ID = re.compile(r"[^\W\d].*\d.*|.+@.+|(?=.*[a-f])[\da-f-]{7,}", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)["'`]([^\s"'`]+)["'`]""")
_INTEGER = re.compile(r"-?\d{1,30}")
_JSON_TYPES = {str: "string", int: "integer", type(None): "null"}
# The loop asks about all of an episode's results at each step.
_REMEMBERED = 1024
_BEFORE_NUMBERS = {"id", "number", "no", "and", "or"}


class Seen(NamedTuple):
    value: str
    kinds: frozenset[str] = frozenset()
    """The kinds say what the value is the id of. With none, it could be anything's."""


def implied_ids(schema: Mapping[str, Any]) -> tuple[str, ...]:
    """Find parameters such as `id`, `ticket_id` and `playerIds`, unless the schema lists their values."""
    return tuple(
        name
        for name, each in schema.get("properties", {}).items()
        if _words(name)[-1:] == ["id"] and not {"enum", "const", "$ref"} & _element(each).keys()
    )


class Ids:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._kinds = {_kind(name) for tool in tools for name in tool.ids} - {""}
        self._listings = {tool.name for tool in tools if not tool.ids}
        self._in_tool_names = {word for tool in tools for word in _words(tool.name)}

    def in_request(self, text: str) -> list[Seen]:
        return list(self._in_text(text))

    @lru_cache(_REMEMBERED)  # noqa: B019 (a cache on the instance could not be sent to Ray)
    def in_result(self, tool_name: str, text: str) -> list[Seen]:
        kinds = self._named(tool_name)
        try:
            return list(self._in_json(_json_values(text), kinds, is_id=True))
        except (ValueError, RecursionError):
            tokens = _TOKEN.findall(text)
            numbers = [Seen(token) for token in tokens if token[0].isdigit()]
            # A listing of plain words, such as "kitchen, hall" from list_rooms.
            words = [Seen(token, kinds) for token in tokens if kinds and tool_name in self._listings]
            return [*self._in_text(text), *numbers] or words

    def in_turn(self, turn: Turn) -> list[Seen]:
        seen = self.in_request(turn.user) if turn.user else []
        if not isinstance(turn.action, Action):
            return seen
        for call, result in zip(turn.action.calls, turn.results, strict=False):
            if not (result.withheld or result.is_error):  # An error may only echo an invented id.
                seen += self.in_result(call.name, result.text)
        return seen

    def allowed(self, tool: Tool, name: str, seen: Iterable[Seen]) -> list[Any]:
        """Return the ids for one parameter, in its type."""
        kind = _kind(name)
        # No tool is named after an assignee, so nothing tells which of the ids are assignees'.
        any_kind = kind not in self._in_tool_names
        values = dict.fromkeys(
            each.value for each in seen if any_kind or not each.kinds or kind in each.kinds
        )
        types = _types(_element(tool.properties[name]))
        allowed: list[Any] = list(values) if "string" in types else []
        if types & {"integer", "number"}:
            allowed += [int(each) for each in values if _INTEGER.fullmatch(each)]
        return allowed

    def legal(self, seen: Sequence[Seen]) -> list[Tool]:
        return [narrow for tool in self._tools if (narrow := self._narrowed(tool, seen))]

    def _narrowed(self, tool: Tool, seen: Sequence[Seen]) -> Tool | None:
        properties = dict(tool.properties)
        for name in tool.ids:
            values = self.allowed(tool, name, seen)
            if values and takes_list(properties[name]):
                properties[name] = {"type": "array", "items": _one_of(values)}
            elif "null" in _types(properties[name]):
                properties[name] = _one_of([*values, None])
            elif values:
                properties[name] = _one_of(values)
            elif name in tool.parameters.get("required", ()):
                return None
            else:
                del properties[name]
        return replace(tool, parameters={**tool.parameters, "properties": properties}) if tool.ids else tool

    def _named(self, label: str) -> frozenset[str]:
        return frozenset(self._kinds.intersection(_words(label)))

    def _in_json(self, value: Any, kinds: frozenset[str], is_id: bool) -> Iterator[Seen]:
        """`kinds` are those that the nearest key names or, above every key, the tool's own name."""
        if isinstance(value, list):
            for item in value:
                yield from self._in_json(item, kinds, is_id)
        elif isinstance(value, dict):
            for key, item in value.items():
                words, kind = _words(key), _kind(key)
                if key.isdigit() or _LOOKS_LIKE_ID.fullmatch(key):
                    yield Seen(key, kinds)
                if words == ["id"]:
                    yield from self._in_json(item, kinds, is_id=True)
                elif words[-1:] == ["id"] or kind in self._kinds:
                    known = kind in self._kinds or kind in self._in_tool_names
                    yield from self._in_json(item, frozenset([kind] if known else []), is_id=True)
                else:
                    yield from self._in_json(item, self._named(key), is_id=False)
        elif is_id and value not in (None, "") and not isinstance(value, bool):
            yield Seen(str(value), kinds)
        elif isinstance(value, str):
            yield from self._in_text(value)

    def _in_text(self, text: str) -> Iterator[Seen]:
        """A bare number is an id only after `#`, "id" or the name of a kind: 20 in "down to 20" is none."""
        before, kinds = "", None
        for match in _TOKEN.finditer(text):
            token, word = match[0], _singular(match[0].lower())
            if _LOOKS_LIKE_ID.fullmatch(token) or before == "id" or text.endswith("#", 0, match.start()):
                yield Seen(token)
            elif token[0].isdigit() and kinds is not None:
                yield Seen(token, kinds)
            elif word in self._kinds:
                kinds = frozenset([word])
            elif word not in _BEFORE_NUMBERS:
                kinds = None
            before = word
        yield from (Seen(token) for token in _QUOTED.findall(text))


class SeenIds(IdCheck):
    """Each result is read once, and the tool is narrowed only to the ids that matter for the call."""

    def __init__(self, ids: Ids, tools: Sequence[Tool], request: str) -> None:
        self._ids, self._tools = ids, tools
        self._by_value: dict[str, set[Seen]] = {}
        self._any: dict[tuple[frozenset[str], bool], Seen] = {}
        self._note(ids.in_request(request))

    def add(self, turn: Turn) -> None:
        self._note(self._ids.in_turn(turn))

    def invents(self, call: Call) -> bool | None:
        given = []
        for value in call.arguments.values():
            given += value if isinstance(value, list) else [value]
        seen = [each for value in given for each in self._by_value.get(_plain(value), ())]
        return invents_id(call, self._tools, self._ids.legal([*seen, *self._any.values()]))

    def _note(self, seen: Iterable[Seen]) -> None:
        for each in seen:
            self._by_value.setdefault(_plain(each.value), set()).add(each)
            # A tool is legal only once each of its parameters has some id.
            self._any.setdefault((each.kinds, bool(_INTEGER.fullmatch(each.value))), each)


def _plain(value: object) -> str:
    """Give "007", 7 and 7.0 one spelling."""
    text = str(value).removesuffix(".0")
    return str(int(text)) if _INTEGER.fullmatch(text) else text


def takes_list(schema: Any) -> bool:
    return "array" in _types(schema)


def _json_values(text: str) -> list[Any]:
    """An MCP server sends a list as one value after another."""
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def _one_of(values: Sequence[Any]) -> dict[str, Any]:
    types = list(dict.fromkeys(_JSON_TYPES[type(value)] for value in values))
    return {"type": types if len(types) > 1 else types[0], "enum": values}


def _singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<!s)s$", "", re.sub(r"ies$|ie$", "y", word))


def _words(name: str) -> list[str]:
    return [_singular(word.lower()) for word in _WORD.findall(name)]


def _kind(name: str) -> str:
    """`source_group_id`, `groupIds` and `group` all take a group's."""
    return next((word for word in reversed(_words(name)) if word != "id"), "")


def _variants(schema: Any) -> list[Mapping[str, Any]]:
    variants = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    return [each for each in variants if isinstance(each, dict)]


def _types(schema: Any) -> set[str]:
    given = [each.get("type", "string") for each in _variants(schema)] or ["string"]
    return {name for each in given for name in ([each] if isinstance(each, str) else each)}


def _element(schema: Any) -> Mapping[str, Any]:
    """Return the schema of one id, where the parameter may be a list of them."""
    for each in _variants(schema):
        if takes_list(each):
            return each["items"] if isinstance(each.get("items"), dict) else {}
    return schema if isinstance(schema, dict) else {}
