"""Read the tools that a request offers, and write changes to them back. All formats spell them much alike."""

from collections.abc import Callable, Mapping, Sequence

from ...schema.messages import Tool
from .response import Json


def read_tools(body: Json) -> list[Tool]:
    """A namespace is a tool with no schema, followed by the tools in it."""
    tools = []
    for spec in map(_spec_of, body.get("tools") or []):
        tools.append(_read(spec))
        tools += read_tools(spec)
    return tools


def with_tools(body: Json, tools: Sequence[Tool], write_tool: Callable[[Tool], Json]) -> Json:
    """Return a request that offers `tools`. What did not change stays as it was written."""
    before = read_tools(body)
    if before == tools:
        return body
    known = {tool.name for tool in before}
    written = _rewritten(body.get("tools") or [], {tool.name: tool for tool in tools})
    written += [write_tool(tool) for tool in tools if tool.name not in known]
    if not written:
        gone = ("tools", "tool_choice", "parallel_tool_calls")
        return {name: value for name, value in body.items() if name not in gone}
    return _without_choice_of(known - {tool.name for tool in tools}, body | {"tools": written})


def _nested_under(tool: Json) -> str | None:
    """Chat completions nest what the others spell flat."""
    return next((key for key in ("function", "custom") if isinstance(tool.get(key), dict)), None)


def _spec_of(tool: Json) -> Json:
    key = _nested_under(tool)
    return tool[key] if key else tool


def _name_of(tool: Json) -> str:
    """A provider's own tool may have only a type, such as `web_search`."""
    return _spec_of(tool).get("name") or tool.get("type", "")


def _read(spec: Json) -> Tool:
    schema = spec.get("parameters") or spec.get("input_schema") or {}
    is_function = spec.get("type", "function") == "function" and "format" not in spec
    return Tool(_name_of(spec), spec.get("description") or "", schema, has_schema=bool(schema or is_function))


def _rewritten(written: list[Json], tools: Mapping[str, Tool]) -> list[Json]:
    kept = []
    for entry in written:
        spec = dict(_spec_of(entry))
        old = _read(spec)
        new = tools.get(old.name)
        if new is None:
            continue
        if new.description != old.description:
            spec["description"] = new.description
        if new.parameters != old.parameters:
            spec["input_schema" if "input_schema" in spec else "parameters"] = new.parameters
        if spec.get("tools"):
            spec["tools"] = _rewritten(spec["tools"], tools)
            if not spec["tools"]:
                continue
        key = _nested_under(entry)
        kept.append(entry | {key: spec} if key else spec)
    return kept


def _without_choice_of(gone: set[str], body: Json) -> Json:
    """Servers refuse a choice of a tool that is not there."""
    choice = body.get("tool_choice")
    if not isinstance(choice, dict):
        return body
    holder = choice.get("allowed_tools", choice)
    allowed = [each for each in holder.get("tools", ()) if _name_of(each) not in gone]
    if _name_of(choice) in gone or (holder.get("tools") and not allowed):
        return {name: value for name, value in body.items() if name != "tool_choice"}
    if not allowed:
        return body
    holder = holder | {"tools": allowed}
    return body | {"tool_choice": choice | {"allowed_tools": holder} if "allowed_tools" in choice else holder}
