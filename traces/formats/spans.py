"""Read OpenTelemetry spans, and the messages of the model calls in them.

Spans come from OTLP JSON, from Tempo and Jaeger exports, and from dumps with a span a record. Messages may
follow the convention of any instrumentation.
"""

import base64
import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

from ...schema.messages import Message, ResultPart
from ..source import MAX_RECORD_BYTES, TraceFile, dig, too_large
from ..tables.columns import time_of
from ..transcript import parse_arguments
from ..wire.chat_completions import read_message, text_of
from ..wire.response import Json
from .conversations import is_item, messages_in

# Jaeger keeps traces in `data`; Tempo calls resource spans `batches`; their newer APIs wrap them once more.
_CONTAINERS = ("resourceSpans", "batches", "data", "trace", "result")
_NESTED = re.compile(
    r"(openinference|llm(?!.invocation))(\..*)?|tool|input|output|gen_ai(\.(usage|request|response|operation|tool|agent))?"
)
_ROLES = {
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_THOUGHTS = ("reasoning", "thinking")
_CALLS = ("tool_call", "tool_use", "function_call", "toolUse")
_RESULTS = ("tool_call_response", "tool_result", "function_response", "toolResult")
_MESSAGE_EVENTS = [f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool")]


class Span(NamedTuple):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: float
    end: float
    failed: bool
    attributes: Json
    """A span's own attributes override those of its resource."""
    events: list[tuple[str, Json]]


def has_spans(head: Json) -> bool:
    wrapped = (dig(head, key, "resourceSpans") for key in ("trace", "result"))
    found = (dig(head, "batches", 0, "resource"), dig(head, "data", 0, "spans"), *wrapped)
    return "resourceSpans" in head or any(each is not None for each in found) or _is_bare(head)


def traces(source: TraceFile) -> Iterator[list[Span]]:
    groups = source.records() if _is_bare(source.head) else source.items(*_CONTAINERS)
    return spooled((span for group in groups for span in _spans(group)), source)


def spooled(spans: Iterable[Span], source: TraceFile) -> Iterator[list[Span]]:
    """Yield each trace's spans by their start. They may lie anywhere in the file, so they wait on disk."""
    with closing(sqlite3.connect("")) as spool:
        spool.execute("create table spans (trace text, start real, span text)")
        rows = ((span.trace_id, span.start, json.dumps(span)) for span in spans)
        spool.executemany("insert into spans values (?, ?, ?)", rows)
        spool.execute("create index in_order on spans (trace, start)")
        if spool.execute(
            f"select 1 from spans group by trace having sum(length(span)) > {MAX_RECORD_BYTES}"
        ).fetchone():
            raise too_large("a trace")
        ordered = spool.execute("select trace, span from spans order by trace, start, rowid")
        for trace_id, rows in groupby(ordered, key=lambda row: row[0]):
            source.place = f"trace {trace_id}"
            own = (Span(*json.loads(text)) for _, text in rows)
            yield list({span.span_id: span for span in own}.values())  # An exporter may send one twice.


def _is_bare(record: Json) -> bool:
    return (
        _is_flat(record) or bool(dig(record, "spans", 0, "spanID")) or _is_flat(dig(record, "spans", 0) or {})
    )


def _is_flat(record: Json) -> bool:
    return isinstance(record, dict) and bool(_field(record, "span_id") and _field(record, "trace_id"))


def _field(span: Json, *names: str) -> Any:
    """Find a field in snake or camel case, and maybe under `context`."""
    for name in names:
        camel = re.sub(r"_(\w)", lambda match: match[1].upper(), name)
        for found in (
            span.get(name),
            span.get(camel),
            span.get(f"context.{name}"),
            dig(span, "context", name),
        ):
            if found not in (None, ""):
                return found
    return None


def seconds_at(time: str | float | None) -> float:
    """Return the seconds since 1970. A number may be in any unit from seconds to nanoseconds."""
    if isinstance(time, str) and not time.isdigit():
        return parsed.timestamp() if (parsed := time_of(time)) else 0
    return next(each for each in (float(time or 0) / 1000**power for power in range(5)) if each < 1e11)


def _spans(group: Json) -> Iterator[Span]:
    if _is_flat(group):
        yield _flat_span(group)
        return
    for span in group.get("spans") or []:
        process = span.get("process") or dig(group, "processes", span.get("processID")) or {}
        yield _flat_span(span) if _is_flat(span) else _jaeger_span(span, process)
    resource = _pairs(dig(group, "resource", "attributes"))
    for scope in group.get("scopeSpans") or group.get("instrumentationLibrarySpans") or []:
        yield from (_otlp_span(span, resource) for span in scope.get("spans") or [])


def _otlp_span(span: Json, resource: Json) -> Span:
    trace_id = span["traceId"]
    return Span(
        base64.b64decode(trace_id).hex() if trace_id.endswith("=") else trace_id.lower(),  # Tempo's spelling.
        span["spanId"],
        span.get("parentSpanId"),
        span.get("name", ""),
        int(span.get("startTimeUnixNano", 0)) / 1e9,
        int(span.get("endTimeUnixNano", 0)) / 1e9,
        dig(span, "status", "code") in (2, "STATUS_CODE_ERROR"),
        resource | _pairs(span.get("attributes")),
        [(event.get("name", ""), _pairs(event.get("attributes"))) for event in span.get("events") or []],
    )


def _jaeger_span(span: Json, process: Json) -> Span:
    tags = {
        "service.name": process.get("serviceName"),
        **_pairs(process.get("tags")),
        **_pairs(span.get("tags")),
    }
    logs = [_pairs(log.get("fields")) for log in span.get("logs") or []]
    return Span(
        span["traceID"],
        span["spanID"],
        dig(span, "references", 0, "spanID") or span.get("parentSpanID"),
        span.get("operationName", ""),
        span["startTime"] / 1e6,
        (span["startTime"] + span["duration"]) / 1e6,
        tags.get("error") is True or tags.get("otel.status_code") == "ERROR",
        tags,
        [(fields.get("event", ""), fields) for fields in logs],
    )


def _flat_span(span: Json) -> Span:
    # Phoenix keeps the kind outside the attributes, and its tables have a column for each of those.
    kind = {"openinference.span.kind": span["span_kind"]} if "span_kind" in span else {}
    columns = {
        name.removeprefix("attributes."): value
        for name, value in span.items()
        if name.startswith("attributes.") and value is not None
    }
    status = (
        dig(span, "status", "status_code"),
        dig(span, "status", "code"),
        _field(span, "status_code"),
        span.get("status"),
    )
    return Span(
        _field(span, "trace_id").removeprefix("0x"),
        _field(span, "span_id"),
        _field(span, "parent_id", "parent_span_id"),
        span.get("name", ""),
        seconds_at(_field(span, "start_time", "start_time_unix_nano")),
        seconds_at(_field(span, "end_time", "end_time_unix_nano")),
        any(each in (2, "ERROR", "STATUS_CODE_ERROR") for each in status),
        {
            **_attributes(dig(span, "resource", "attributes")),
            **kind,
            **_attributes(columns),
            **_attributes(span.get("attributes")),
        },
        [(event.get("name", ""), _attributes(event.get("attributes"))) for event in span.get("events") or []],
    )


def _attributes(given: Any) -> Json:
    """Attributes may come as OTLP's pairs, as JSON in a text, or nested at their dots."""
    given = json.loads(given) if isinstance(given, str) else given
    if isinstance(given, list):
        return _pairs(given)
    flat = {}
    for name, value in (given or {}).items():
        if isinstance(value, list | dict) and _NESTED.fullmatch(name):
            items = enumerate(value) if isinstance(value, list) else value.items()
            flat |= _attributes({f"{name}.{key}": item for key, item in items})
        else:
            flat[name] = value
    return flat


def _pairs(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _value(pair.get("value")) for pair in pairs or []}


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_value(item) for item in value["arrayValue"].get("values") or []]
    if "kvlistValue" in value:
        return _pairs(value["kvlistValue"].get("values"))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def inputs(span: Span) -> list[Message]:
    attributes = _with_details(span)
    said = [
        {"role": name.split(".")[1], **fields, "tool_call_id": fields.get("id")}
        for name, fields in span.events
        if name in _MESSAGE_EVENTS
    ]
    found = (
        _parsed(attributes.get("gen_ai.input.messages"))
        or _indexed(attributes, "llm.input_messages")
        or _indexed(attributes, "gen_ai.prompt")
        or said
        or dig(_parsed(attributes.get("gcp.vertex.agent.llm_request")), "contents")
        or _parsed(attributes.get("gen_ai.prompt") or attributes.get("input.value"))
    )
    system = _parsed(attributes.get("gen_ai.system_instructions"))
    return [*_messages([{"content": system}] if system else [], "system"), *_messages(found, "user")]


def output(span: Span) -> Message:
    attributes = _with_details(span)
    chosen = [
        _parsed(fields.get("message")) or fields for name, fields in span.events if name == "gen_ai.choice"
    ]
    found = (
        _parsed(attributes.get("gen_ai.output.messages"))
        or _indexed(attributes, "llm.output_messages")
        or _indexed(attributes, "gen_ai.completion")
        or [each if isinstance(each, dict) else {"content": each} for each in chosen]
        or dig(_parsed(attributes.get("gcp.vertex.agent.llm_response")), "content")
        or _parsed(attributes.get("gen_ai.completion") or attributes.get("output.value"))
    )
    found = (
        dig(found, "choices", 0)
        or (dig(found, "output") if dig(found, "output", 0, "type") else None)
        or found
    )
    # The Responses API gives each call of one reply as a message of its own.
    pieces = [each for each in _messages(found, "assistant") if each.role == "assistant"]
    text = next(filter(None, (each.text for each in pieces)), None)
    reasoning = next(filter(None, (each.reasoning for each in pieces)), None)
    return Message.of(
        "assistant", text, [call for each in pieces for call in each.calls], reasoning=reasoning
    )


def _with_details(span: Span) -> Json:
    attributes = dict(span.attributes)
    for name, fields in span.events:
        if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
            attributes |= fields
    return attributes


def _parsed(value: Any) -> Any:
    """Structure may come as JSON in a string."""
    return parse_arguments(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _indexed(attributes: Json, prefix: str) -> list[Any]:
    """Rebuild the list that `prefix.0.role`, `prefix.1.role` and so on were flattened from."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, leaf = key.removeprefix(f"{prefix}.").split(".")
            node = tree
            for name in path:
                node = node.setdefault(name, {})
            node[leaf] = value
    return _listed({key: value for key, value in tree.items() if key.isdigit()})


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [value[key] for key in sorted(value, key=int)] if all(map(str.isdigit, value)) else [value]
    if isinstance(value, list):
        return value
    return [value] if value else []


def _messages(found: Any, role: str) -> Iterator[Message]:
    for entry in _listed(dig(found, "messages") or found):
        item = dig(entry, "message") or entry
        item = item if isinstance(item, dict) else {"content": item}
        if is_item(item):
            yield from messages_in([item])
            continue
        named = _ROLES.get(item.get("role", ""), item.get("role") or role)
        calls = [dig(call, "tool_call") or call for call in _listed(_parsed(item.get("tool_calls")))]
        pieces: dict[str, list[Any]] = {"content": [], "reasoning": [], "call": calls, "result": []}
        for kind, piece in map(_piece, _parts(item)):
            pieces[kind].append(piece)
        yield from pieces["result"]
        if pieces["content"] or not pieces["result"]:
            texts = {kind: "\n".join(pieces[kind]) or None for kind in ("content", "reasoning")}
            yield read_message(
                {"role": named, **texts, "tool_calls": calls, "tool_call_id": item.get("tool_call_id")}
            )


def _parts(message: Json) -> list[Json]:
    if parts := message.get("parts") or message.get("contents"):
        return [part.get("message_content") or part for part in _listed(parts)]
    content = _parsed(message.get("content"))
    if isinstance(content, list) and content and all(map(_is_part, content)):
        return content
    return [] if content is None else [{"text": text_of(message["content"])}]


def _is_part(value: Any) -> bool:
    """Content may also be a tool's own JSON, which stays text."""
    kinds = ("text", "image", "image_url", *_THOUGHTS, *_CALLS, *_RESULTS)
    return isinstance(value, dict) and (value.get("type") or next(iter(value), None)) in kinds


def _piece(part: Json) -> tuple[str, Any]:
    """A part names its kind in `type`, or is wrapped in a key of that name."""
    kind = part.get("type") or next((key for key in (*_CALLS, *_RESULTS) if part.get(key)), "text")
    body = part[kind] if isinstance(part.get(kind), dict) else part
    call_id = first_of(body, "id", "tool_use_id", "toolUseId")
    if kind in _CALLS:
        arguments = first_of(body, "arguments", "args", "input")
        return "call", {"id": call_id, "name": body.get("name"), "arguments": arguments}
    if kind in _RESULTS:
        content = text_of(first_of(body, "response", "result", "content"))
        return "result", Message("tool", [ResultPart(content or "", call_id)])
    if kind in _THOUGHTS:
        return "reasoning", text_of(first_of(body, "content", "text", "thinking")) or ""
    if "text" in kind:
        return "content", text_of(first_of(body, "text", "content")) or ""
    return "content", f"[{kind}]"


def first_of(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
