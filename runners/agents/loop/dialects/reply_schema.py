"""Legal calls as a JSON schema, which is the constraint that servers take."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....messages import Call, Tool
from ....syntax.parsing import fault_in


def reply_schema(legal: Sequence[Tool]) -> dict[str, Any]:
    """One legal call or an answer, in the subset that OpenAI's strict mode takes."""
    calls, definitions = [], {}
    for tool in legal:
        arguments = _strict(_hoisted(tool, definitions))
        calls.append(_closed({"name": {"type": "string", "enum": [tool.name]}, "arguments": arguments}))
    schema = _closed({"action": {"anyOf": [*calls, _closed({"answer": {"type": "string"}})]}})
    return schema | ({"$defs": _strict(definitions)} if definitions else {})


def without_nulls(call: Call, tools: Sequence[Tool]) -> Call:
    """Undo `_strict`, under which a null stands for an optional parameter that is left out."""

    def pruned(value: Any, required: Collection[str] = ()) -> Any:
        if isinstance(value, dict):
            return {
                name: pruned(item) for name, item in value.items() if item is not None or name in required
            }
        return [*map(pruned, value)] if isinstance(value, list) else value

    schema = next((tool.parameters for tool in tools if tool.name == call.name), {})
    shorter = replace(call, arguments=pruned(call.arguments, schema.get("required", ())))
    return call if fault_in(shorter, tools) else shorter


def _hoisted(tool: Tool, definitions: dict[str, Any]) -> dict[str, Any]:
    """A tool's parameters, with its definitions moved to those that all tools share, at the root."""
    parameters = dict(tool.parameters)
    if parameters.keys() <= {"type", "title", "description", "$schema"}:
        parameters |= {"type": "object", "properties": {}}
    own = {
        (key, name): each
        for key in ("$defs", "definitions")
        for name, each in parameters.pop(key, {}).items()
    }
    clashes = any(definitions.get(name, each) != each for (_, name), each in own.items())
    prefix = f"{len(definitions)}_" if clashes else ""

    def moved(schema: Any) -> Any:
        text = re.sub(r'"\$ref": "#/(\$defs|definitions)/', f'"$ref": "#/$defs/{prefix}', json.dumps(schema))
        return json.loads(text)

    definitions |= {prefix + name: moved(each) for (_, name), each in own.items()}
    return moved(parameters) if own else parameters


def _closed(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _strict(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_strict, schema)]
    if not isinstance(schema, Mapping):
        return schema
    strict = {key: _strict(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        needed = schema.get("required", [])
        optional = {name: {"anyOf": [each, {"type": "null"}]} for name, each in strict["properties"].items()}
        return strict | _closed(
            {name: each if name in needed else optional[name] for name, each in strict["properties"].items()}
        )
    return strict
