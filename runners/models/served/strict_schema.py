"""A JSON schema in the subset that providers can decode by. Calls are still checked against the whole one."""

from typing import Any

from ....traces.errors import UserError

_KEPT = {"type", "enum", "const", "title", "description", "pattern"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def strict_schema(schema: Any, place: str = "the reply") -> dict[str, Any]:
    schema = dict(schema) if isinstance(schema, dict) else {}
    if len(schema.get("allOf", ())) == 1:
        schema = schema.pop("allOf")[0] | schema
    definitions = {
        key: {name: strict_schema(each, name) for name, each in schema[key].items()}
        for key in ("$defs", "definitions")
        if key in schema
    }
    if "$ref" in schema:
        return {"$ref": schema["$ref"], **definitions}
    strict = {key: value for key, value in schema.items() if key in _KEPT} | definitions
    if schema.get("format") in _FORMATS:
        strict["format"] = schema["format"]
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
    if "properties" in schema and (schema["properties"] or not schema.get("additionalProperties")):
        properties = {name: strict_schema(each, name) for name, each in schema["properties"].items()}
        closed = {"properties": properties, "required": [*properties], "additionalProperties": False}
        return {"type": "object"} | strict | closed
    if options := schema.get("anyOf") or schema.get("oneOf"):
        strict.pop("type", None)
        shared = {"type": schema["type"]} if types else {}
        return strict | {"anyOf": [strict_schema(shared | each, place) for each in options]}
    if "array" in types:
        tuple_items = {"anyOf": schema["prefixItems"]} if "prefixItems" in schema else None
        return strict | {"items": strict_schema(tuple_items or schema.get("items"), place)}
    if "object" in types or not (types or strict.keys() & {"enum", "const"}):
        # To close it would forbid every value but {}, and the model would be blamed.
        raise UserError(
            f"This server decodes only by closed schemas, and {place!r} may hold any keys or values. "
            "Give it a type with named properties, or use --vary constrain=off."
        )
    return strict
