"""Legal calls in a syntax, as a grammar for llguidance."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..messages import Tool
from .calls import SLOT, SLOT_PATTERN, Elements, Json, Keywords, Quoted, Syntax, json_type, types_in

# Spaced as chat templates write calls.
_JSON_STYLE = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False, "lenient": True}
_ANY = "/(?s:.*)/"


def lark_grammar(
    syntax: Syntax,
    tools: Sequence[Tool],
    legal: Sequence[Tool],
    special_tokens: Collection[str],
    *,
    must_call: bool = False,
) -> str:
    """Allow any text, and then any number of legal calls. A call in bare JSON has to be legal too."""
    return _Grammar(syntax, special_tokens).write(tools, legal, must_call)


def can_constrain(syntax: Syntax, special_tokens: Collection[str]) -> bool:
    """No grammar can be made where an answer begins with the same ordinary text as a call."""
    return (
        not syntax.trigger or syntax.trigger in special_tokens or syntax.trigger not in "".join(syntax.answer)
    )


class _Grammar:
    def __init__(self, syntax: Syntax, special_tokens: Collection[str]) -> None:
        self._syntax = syntax
        self._special = special_tokens
        self._rules = [f"ANY: {_ANY}"]
        # Of a model's thousands, only those in the marks matter. One that is a word could cut a name in two.
        marks = repr(syntax)
        tags = sorted((each for each in special_tokens if each in marks and not each.isalnum()), key=len)
        self._parts = re.compile(f"({'|'.join(map(re.escape, [SLOT, *reversed(tags)]))})")

    def write(self, tools: Sequence[Tool], legal: Sequence[Tool], must_call: bool) -> str:
        syntax, trigger = self._syntax, self._syntax.trigger
        banned = [_bare_start(tool) for tool in tools if all(tool.name != each.name for each in legal)]
        if trigger and not legal:
            banned.append(_regex(trigger))
        self._rules.append(f"TEXT: {_ANY}" + "".join(f" & ~/(?s:.*){each}(?s:.*)/" for each in banned))
        before, behind = (f"({self._mark(each)})?" if each.strip() else "" for each in syntax.answer)
        replies = [f"{before} TEXT {behind}"]
        for tool in legal:
            lead = self._rule(f"{'' if must_call else 'TEXT '}/{_bare_start(tool)}/", lazy=True)
            key = json.dumps(f', "{syntax.keys[1] if syntax.keys and not trigger else "arguments"}": ')
            replies.append(f'{before} {lead} {key} {self._json(_closed_schema(tool))} "}}"')
        if legal and trigger:
            calls = " | ".join(
                f"{self._mark(tool.name + syntax.middle)} {self._arguments(tool)}" for tool in legal
            )
            call = self._rule(f"({calls}) {self._mark(syntax.closing)}")
            more = "" if syntax.between is None else f"({self._mark(syntax.between)} {call})*"
            opening = self._mark(syntax.opening.lstrip().removeprefix(trigger))
            lead, ending = self._text_until(trigger, "TEXT"), self._mark(syntax.ending)
            replies.append(f"{before} {lead} {opening} {call} {more} {ending}")
            if must_call:
                replies = [f"{self._mark(trigger)} {opening} {call} {more} {ending}"]
        elif must_call:
            del replies[0]
        return "\n".join([f"start: {' | '.join(replies)}", *self._rules])

    def _arguments(self, tool: Tool) -> str:
        match self._syntax.arguments:
            case Json():
                return self._json(_closed_schema(tool))
            case Quoted(quote):
                return self._quoted(tool.parameters, quote, tool)
            case Keywords():
                pairs = {
                    key: f"{self._mark(f'{key}=')} {self._json(each, tool)}"
                    for key, each in tool.properties.items()
                }
                return self._members(pairs, tool.parameters.get("required", ()), '", "')
            case Elements() as marks:
                elements = {
                    key: self._element(marks, key, schema, tool) for key, schema in tool.properties.items()
                }
                return self._members(
                    elements, tool.parameters.get("required", ()), self._mark(marks.separator)
                )

    def _element(self, marks: Elements, key: str, schema: Any, tool: Tool) -> str:
        types, after_key = types_in(schema), dict(marks.after_key)
        end = self._mark(marks.after_value)
        if choices := _choices(schema):
            values = [self._mark(after_key["string"] + each) + f" {end}" for each in choices]
        elif "string" in types or not (types or "$ref" in schema):
            values = [f"{self._mark(after_key['string'])} {self._text_until(marks.after_value.strip())}"]
        else:
            starts = {after_key.get(kind, after_key["number"]) for kind in types or after_key}
            values = [f"({' | '.join(map(self._mark, sorted(starts)))}) {self._json(schema, tool)} {end}"]
        return self._rule(f"{self._mark(marks.before_key + key)} ({' | '.join(values)})")

    def _quoted(self, schema: Any, quote: str, tool: Tool) -> str:
        types, schema = types_in(schema), schema if isinstance(schema, Mapping) else {}
        if choices := _choices(schema):
            return self._rule(" | ".join(self._mark(quote + each + quote) for each in choices))
        if "properties" in schema:
            members = {
                key: f"{self._mark(f'{key}:')} {self._quoted(each, quote, tool)}"
                for key, each in sorted(schema["properties"].items())  # As the template orders them.
            }
            comma = '","'
            return self._rule(f'"{{" {self._members(members, schema.get("required", ()), comma)} "}}"')
        if types == {"array"}:
            item = self._quoted(schema.get("items"), quote, tool)
            return self._rule(f'"[" ({item} ("," {item})*)? "]"')
        if types and types.isdisjoint({"string", "array", "object"}):
            return self._json(schema, tool)
        text = self._rule(f"{self._mark(quote)} {self._text_until(quote)}")
        if types == {"string"}:
            return text
        # Any value. The tool's schema still judges it afterwards.
        value = f"rule_{len(self._rules)}"
        pair = rf"/[\w.-]+:/ {value}"
        nested = f'"[" ({value} ("," {value})*)? "]" | "{{" ({pair} ("," {pair})*)? "}}"'
        return self._rule(rf"{text} | /-?[\d.]+|true|false|null/ | {nested}")

    def _members(self, members: Mapping[str, str], required: Sequence[str], separator: str) -> str:
        """Allow the members in order, the optional ones left out or not, with a separator between two."""
        first = later = '""'
        for key, member in reversed(list(members.items())):
            if key in required:
                first = self._rule(f"{member} {later}")
                later = self._rule(f"({separator} {member}) {later}")
            else:
                first = self._rule(f"{member} {later} | {first}")
                later = self._rule(f"({separator} {member})? {later}")
        return first

    def _text_until(self, mark: str, text: str = "ANY") -> str:
        """Text cannot hold a special token. An ordinary tag ends the text only if the rule is lazy."""
        first, *rest = filter(None, self._parts.split(mark))
        lead = self._rule(f"{text} {self._mark(first)}", lazy=first not in self._special)
        return f"{lead} {self._mark(''.join(rest))}"

    def _mark(self, mark: str) -> str:
        def spelled(part: str) -> str:
            if part in self._special:
                return f"<[{self._special[part]}]>" if isinstance(self._special, Mapping) else part
            if part == SLOT:
                return f"/{SLOT_PATTERN.replace('{0', '{1')}/"
            return json.dumps(part, ensure_ascii=False)

        return " ".join(map(spelled, filter(None, self._parts.split(mark)))) or '""'

    def _json(self, schema: Mapping[str, Any], tool: Tool | None = None) -> str:
        shared = {
            key: tool.parameters[key] for key in ("$defs", "definitions") if tool and key in tool.parameters
        }
        return self._rule(f"%json {json.dumps({**schema, **shared, 'x-guidance': _JSON_STYLE})}")

    def _rule(self, body: str, *, lazy: bool = False) -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}[lazy]: {body}" if lazy else f"{name}: {body}")
        return name


def _closed_schema(tool: Tool) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, **tool.parameters}


def _choices(schema: Any) -> list[str]:
    values = schema.get("enum", ()) if isinstance(schema, Mapping) else ()
    return list(values) if all(json_type(each) == "string" for each in values) else []


def _bare_start(tool: Tool) -> str:
    return r'\{\s{0,9}"name"\s?:\s?' + _regex(json.dumps(tool.name, ensure_ascii=False))


def _regex(text: str) -> str:
    return re.sub(r"[\\/.+*?()|\[\]{}^$]", r"\\\g<0>", text)
