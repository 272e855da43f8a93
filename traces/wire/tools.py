"""Read the tools that a request offers, and write changes to them back. All formats spell them much alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ...schema.messages import Tool
from .response import Json

_NOT_FOUND = "There is no such tool."
# Responses also has tools in these items of its input.
_ITEMS = ("additional_tools", "tool_search_output")


def read_tools(body: Json) -> list[Tool]:
    """A namespace is a tool with no schema, followed by the tools in it."""
    return [_read(spec) for spec in _specs_in(body)]


def namespaces_in(body: Json) -> set[str]:
    return {_name_of(spec) for spec in _specs_in(body) if spec.get("tools")}


def with_tools(body: Json, tools: Sequence[Tool], write_tool: Callable[[Tool], Json]) -> Json:
    """Return a request that offers `tools`. What did not change stays as it was written."""
    before = read_tools(body)
    if before == tools:
        return body
    known = {tool.name for tool in before}
    gone = known - {tool.name for tool in tools}
    edited = {tool.name: tool for tool in tools if tool not in before}
    written = _rewritten(body.get("tools") or [], edited, gone)
    written += [write_tool(tool) for tool in tools if tool.name not in known]
    body = body | {"tools": written}
    if not written:
        del body["tools"]
    if isinstance(body.get("input"), list):
        items = [
            item | {"tools": _rewritten(item["tools"], edited, gone)} if _has_tools(item) else item
            for item in body["input"]
        ]
        body["input"] = [item for item in items if item.get("type") != "additional_tools" or item["tools"]]
    if gone and "messages" in body:
        body["messages"] = [_without_references(gone, turn) for turn in body["messages"]]
    if not read_tools(body):
        needless = ("tool_choice", "parallel_tool_calls")
        return {name: value for name, value in body.items() if name not in needless}
    return _without_choice_of(gone, body)


def _specs_in(holder: Json) -> Iterator[Json]:
    for spec in map(_spec_of, holder.get("tools") or []):
        yield spec
        yield from _specs_in(spec)
    if isinstance(holder.get("input"), list):
        for item in filter(_has_tools, holder["input"]):
            yield from _specs_in(item)


def _has_tools(item: Json) -> bool:
    return item.get("type") in _ITEMS and "tools" in item


def _without_references(gone: set[str], holder: Json) -> Json:
    """Anthropic refuses a result that loads a tool which is not there."""
    if not isinstance(blocks := holder.get("content"), list) or not blocks:
        return holder
    kept = [
        _without_references(gone, block) if block.get("type") == "tool_result" else block
        for block in blocks
        if block.get("type") != "tool_reference" or block["tool_name"] not in gone
    ]
    return holder | {"content": kept or _NOT_FOUND}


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


def _rewritten(written: list[Json], edited: Mapping[str, Tool], gone: set[str]) -> list[Json]:
    kept = []
    for entry in written:
        spec = dict(_spec_of(entry))
        old = _read(spec)
        if old.name in gone:
            continue
        new = edited.get(old.name, old)
        if new.description != old.description:
            spec["description"] = new.description
        if new.parameters != old.parameters:
            spec["input_schema" if "input_schema" in spec else "parameters"] = new.parameters
        if spec.get("tools"):
            spec["tools"] = _rewritten(spec["tools"], edited, gone)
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
