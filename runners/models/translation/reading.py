"""Read an agent's request as what all formats have in common, and name what they do not.

Each format's own kinds of tools become plain functions. Settings get the names that chat completions use.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ....schema.base import to_json
from ....schema.messages import CallPart, Message, Tool
from ....schema.request_log import RequestLog
from ....traces.capture.exchange import Exchange
from ....traces.wire.chat_completions import as_blocks, turns_in
from ....traces.wire.formats import CHAT, MESSAGES, RESPONSES, Wire
from ....traces.wire.openai_responses import output_items
from ....traces.wire.response import LIMITS, Json, limit_in, object_in
from ....traces.wire.rewriting import OMIT

BUDGETS = {"low": 4096, "medium": 16384, "high": 32768}
"""The most tokens of thinking that each effort stands for."""

# These say how a response travels and where it is kept, which is the proxy's business.
_TRANSPORT = ("model", "stream", "stream_options", "store", "include")
# Agents offer these unasked, and can do without them. Any other tool of a provider's is their way to work.
_OPTIONAL_TOOLS = ("web_search", "web_fetch", "tool_search", "image_generation", "advisor")
_BILLING_HEADER = "x-anthropic-billing-header:"
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_PLAIN_BLOCKS = ("text", "tool_use", "thinking", "redacted_thinking")


class Untranslatable(Exception):
    """The request holds something that the model has to get, and cannot. The message names it."""


@dataclass
class Reading:
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    options: Json = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)
    """What was left out or changed, in the form of adjustments."""
    items: dict[str, Json] = field(default_factory=dict)
    """For each tool of the Responses API, what an item that calls it starts from."""

    def item_of(self, call: CallPart) -> Json:
        """Write a call of a plain function as a call of the tool that the agent offered."""
        text = call.arguments if isinstance(call.arguments, str) else to_json(call.arguments)
        item = self.items.get(call.name or "", {"type": "function_call", "name": call.name})
        item = item | {"call_id": call.call_id}
        if item["type"] == "function_call":
            return item | {"arguments": text or "{}"}
        arguments = object_in(text) or {}
        if item["type"] == "tool_search_call":
            return item | {"arguments": arguments}
        return item | {"input": arguments["input"] if isinstance(arguments.get("input"), str) else text}

    def add_function(self, name: str, description: str | None, schema: Json | None, spec: Json) -> None:
        self.tools[name] = Tool(name, description or "", schema or {"type": "object", "properties": {}})
        if spec.get("strict"):
            self.changes["strict tools"] = OMIT
        for key in spec.keys() & {"input_examples", "output_schema", "allowed_callers"}:
            self.changes[f"{key} of tools"] = OMIT

    def leave_out_tool(self, spec: Json) -> None:
        if not spec["type"].startswith(_OPTIONAL_TOOLS):
            raise Untranslatable(f"its tool of the type {spec['type']}")
        self.changes[f"tool {spec.get('name') or spec['type']}"] = OMIT

    def take_options(self, fields: Json, prefix: str = "") -> None:
        for name, value in fields.items():
            if value is not None and name not in _TRANSPORT:
                self.options.setdefault(prefix + name, value)


def read(wire: Wire, body: Json, earlier: Sequence[Exchange]) -> Reading:
    """`earlier` are the episode's exchanges, for a request that leaves its history to the server."""
    reading, rest = Reading(), {name: value for name, value in body.items() if name not in LIMITS}
    if wire is RESPONSES:
        _read_responses(rest, reading, earlier)
    elif wire is MESSAGES:
        _read_messages(rest, reading)
    else:
        _read_chat(rest, reading)
    reading.take_options(rest | {"max_tokens": limit_in(body)})
    options = reading.options
    if options.get("tool_choice") == "auto" or not reading.tools:
        options.pop("tool_choice", None)
    if options.get("parallel_tool_calls") or not reading.tools:
        options.pop("parallel_tool_calls", None)
    if options.get("response_format") == {"type": "text"}:
        del options["response_format"]
    if isinstance(choice := options.get("tool_choice"), dict):
        name = choice.get("function", {}).get("name")
        if name not in reading.tools:
            raise Untranslatable(f"its tool_choice of {name or choice.get('type')}")
    return reading


# Each reader takes the fields that it has dealt with out of `body`.


def _read_chat(body: Json, reading: Reading) -> None:
    if (body.pop("n", None) or 1) > 1:
        raise Untranslatable("its n of more than 1")
    for name in ("functions", "audio"):
        if body.get(name):
            raise Untranslatable(f"its field {name}")
    for tool in body.pop("tools", None) or ():
        if "function" in tool:
            spec = tool["function"]
            reading.add_function(spec["name"], spec.get("description"), spec.get("parameters"), spec)
        else:
            reading.leave_out_tool(tool)
    turns = body.pop("messages")
    if any(turn.get("name") and turn["role"] != "tool" for turn in turns):
        reading.changes["names of speakers"] = OMIT
    _note_detail(turns, reading)
    reading.messages = CHAT.read_request({"messages": turns})
    if isinstance(body.get("stop"), str):
        body["stop"] = [body["stop"]]


def _note_detail(turns: Sequence[Json], reading: Reading) -> None:
    for turn in turns:
        content = turn.get("content") or turn.get("output")
        if not isinstance(content, list):
            continue
        for block in content:
            match block:
                case {"detail": str(detail)} | {"image_url": {"detail": str(detail)}} if detail != "auto":
                    reading.changes["detail of images"] = OMIT


def _read_messages(body: Json, reading: Reading) -> None:
    for name in ("thread", "mcp_servers", "container"):
        if body.get(name):
            raise Untranslatable(f"its field {name}")
    found: dict[str, bool] = {}
    turns = [_plain_turn(turn, reading, found) for turn in body.pop("messages")]
    if turns and turns[-1]["role"] == "assistant":
        raise Untranslatable("the start of a reply, which it has written for the model to continue")
    # Anthropic takes this block out too. It changes between requests, and would spoil the server's cache.
    blocks = as_blocks(body.pop("system", None))
    system = [_plain_block(each, reading, found) for each in blocks if not _is_billing_header(each)]
    reading.messages = MESSAGES.read_request({"system": system, "messages": turns})

    tools = body.pop("tools", None) or ()
    # With the server's own search gone, nothing would find a deferred tool.
    may_defer = not any(str(tool.get("type")).startswith("tool_search") for tool in tools)
    for tool in tools:
        if (tool.get("type") or "custom") != "custom":
            reading.leave_out_tool(tool)
        elif found.get(tool["name"], not (may_defer and tool.get("defer_loading"))):
            reading.add_function(tool["name"], tool.get("description"), tool.get("input_schema"), tool)

    choice = body.pop("tool_choice", None) or {"type": "auto"}
    output = dict(body.pop("output_config", None) or {})
    wanted = output.pop("format", None) or body.pop("output_format", None)
    named = {"type": "function", "function": {"name": choice.get("name")}}
    options = {
        "tool_choice": {"any": "required", "tool": named}.get(choice["type"], choice["type"]),
        "parallel_tool_calls": not choice.get("disable_parallel_tool_use"),
        "stop": body.pop("stop_sequences", None),
        "reasoning_effort": _effort(body.pop("thinking", None) or {}, output.pop("effort", None)),
        "response_format": wanted and {"type": "json_schema", "json_schema": wanted},
    }
    reading.take_options(options)
    reading.take_options(output, "output_config.")


def _is_billing_header(block: Json) -> bool:
    return block.get("text", "").startswith(_BILLING_HEADER) and "\n" not in block["text"].strip()


def _plain_turn(turn: Json, reading: Reading, found: dict[str, bool]) -> Json:
    for name in turn.keys() - {"role", "content"}:
        reading.changes[f"{name} of a message"] = OMIT
    if isinstance(turn["content"], str):
        return turn
    if turn["role"] == "assistant":
        for block in turn["content"]:
            if block["type"] not in _PLAIN_BLOCKS:
                raise Untranslatable(f"its block of the type {block['type']}")
    return turn | {"content": [_plain_block(block, reading, found) for block in turn["content"]]}


def _plain_block(block: Json, reading: Reading, found: dict[str, bool]) -> Json:
    """Turn a block that is text in all but its type into text. `found` notes the tools that come and go."""
    if block.get("cache_control"):
        reading.changes["cache_control"] = OMIT
    if block.get("citations"):
        reading.changes["citations"] = OMIT
    match block:
        case {"type": "tool_result", "content": list(inner)}:
            return block | {"content": [_plain_block(each, reading, found) for each in inner]}
        case {"type": "tool_reference", "tool_name": name} | {
            "tool": {"type": "tool_reference", "name": name}
        }:
            if block["type"] == "tool_removal":
                found[name] = False
                return {"type": "text", "text": f"The tool {name} can no longer be called."}
            found[name] = True
            return {"type": "text", "text": f"The tool {name} can now be called."}
        case {"type": "document", "source": {"type": "text", "data": text}}:
            lines = [block.get("title"), block.get("context"), text]
        case {"type": "search_result", "content": list(inner)}:
            lines = [block.get("title"), block.get("source"), *(each["text"] for each in inner)]
        case _:
            return block
    return {"type": "text", "text": "\n".join(line for line in lines if line)}


def _effort(thinking: Json, effort: str | None) -> str | None:
    match thinking:
        case {"type": "disabled"}:
            return "none"
        case {"budget_tokens": budget} if not effort:
            return next((name for name, most in BUDGETS.items() if budget <= most), "high")
        case {"type": "adaptive"}:
            return effort or "high"
    return effort


def _read_responses(body: Json, reading: Reading, earlier: Sequence[Exchange]) -> None:
    for name in ("conversation", "prompt", "background"):
        if body.get(name):
            raise Untranslatable(f"its field {name}")
    _add_tools(body.pop("tools", None) or (), reading)
    items = [*_history(body.pop("previous_response_id", None), earlier), *turns_in(body, "input")]
    body.pop("input", None)
    plain = [each for item in items if (each := _plain_item(item, reading))]
    _note_detail(plain, reading)
    reading.messages = RESPONSES.read_request(
        {"instructions": body.pop("instructions", None), "input": plain}
    )

    choice = body.pop("tool_choice", None)
    if isinstance(choice, dict) and "name" in choice:
        choice = {"type": "function", "function": {"name": _flat_name(choice)}}
    text, reasoning = (dict(body.pop(name, None) or {}) for name in ("text", "reasoning"))
    wanted = text.pop("format", None)
    if wanted and wanted["type"] == "json_schema":
        wanted = {"type": "json_schema", "json_schema": wanted}
    effort = reasoning.pop("effort", None)
    reading.take_options(
        {"tool_choice": choice, "response_format": wanted, "reasoning_effort": effort} | text
    )
    reading.take_options(reasoning, "reasoning.")


def _history(response_id: str | None, earlier: Sequence[Exchange]) -> list[Json]:
    """Return the items up to a response and with it, which a server of the Responses API would have kept."""
    if not response_id:
        return []
    requests = RequestLog()
    held: dict[str | None, list[Json]] = {None: []}
    for each in earlier:
        request = json.loads(requests.apply(each.edit))
        before = held.get(request.get("previous_response_id"))
        if each.wire is RESPONSES and each.reply and each.response_id and before is not None:
            said = output_items(each.reply.message, each.response_id)
            held[each.response_id] = [*before, *turns_in(request, "input"), *said]
    if response_id not in held:
        raise Untranslatable("its previous_response_id, which names no response of this episode")
    return held[response_id]


def _flat_name(spec: Json) -> str:
    """`functions` is the namespace of the tools that have none."""
    namespace = spec.get("namespace") or "functions"
    return spec["name"] if namespace == "functions" else f"{namespace}__{spec['name']}"


def _add_tools(tools: Sequence[Json], reading: Reading, *, found: bool = False) -> None:
    """A deferred tool is offered once the agent's search has `found` it."""
    may_defer = not found and any(_is_own_search(tool) for tool in tools)
    for tool in tools:
        if tool["type"] != "namespace":
            if not (may_defer and tool.get("defer_loading")):
                _add_tool(tool, {}, reading)
            continue
        about = tool.get("description")
        for inner in tool["tools"]:
            if not (may_defer and inner.get("defer_loading")):
                description = "\n\n".join(filter(None, [about, inner.get("description")]))
                _add_tool(inner | {"description": description}, {"namespace": tool["name"]}, reading)
                about = None  # The first tool tells of the whole namespace.


def _is_own_search(tool: Json) -> bool:
    return (tool["type"], tool.get("execution")) == ("tool_search", "client")


def _add_tool(tool: Json, namespace: Json, reading: Reading) -> None:
    description, schema = tool.get("description") or "", tool.get("parameters")
    if _is_own_search(tool):
        reading.add_function("tool_search", description, schema, tool)
        reading.items["tool_search"] = {"type": "tool_search_call", "execution": "client"}
    elif tool["type"] in ("function", "custom"):
        name, kind = _flat_name(tool | namespace), "function_call"
        if tool["type"] == "custom":
            kind, schema = "custom_tool_call", _FREE_TEXT
            description += "\n\nGive the whole text as the argument `input`."
            if grammar := (tool.get("format") or {}).get("definition"):
                description += f" It has to follow this grammar:\n{grammar}"
                reading.changes[f"grammar of {name}"] = "described"
        reading.add_function(name, description, schema, tool)
        reading.items[name] = {"type": kind, "name": tool["name"], **namespace}
    else:
        reading.leave_out_tool(tool)


def _plain_item(item: Json, reading: Reading) -> Json | None:
    arguments: Any = item.get("arguments")
    match item.get("type") or "message":
        case "message" if "role" in item:
            return item
        case "reasoning" | "function_call_output" | "custom_tool_call_output":
            return item
        case "additional_tools":
            _add_tools(item["tools"], reading)
            return None
        case "tool_search_output":
            known = set(reading.tools)
            _add_tools(item["tools"], reading, found=True)
            names = ", ".join(name for name in reading.tools if name not in known) or "none"
            output = f"More tools that can now be called: {names}."
            return {"type": "function_call_output", "call_id": item["call_id"], "output": output}
        case "function_call":
            name = _flat_name(item)
        case "custom_tool_call":
            name, arguments = _flat_name(item), to_json({"input": item["input"]})
        case "tool_search_call":
            name = "tool_search"
        case kind:
            raise Untranslatable(f"its item of the type {kind if 'type' in item else 'item_reference'}")
    return {"type": "function_call", "call_id": item["call_id"], "name": name, "arguments": arguments}
