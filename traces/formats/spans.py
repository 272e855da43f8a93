"""Read OpenTelemetry spans out of OTLP JSON, Tempo and Jaeger exports, and dumps with a span a record."""

import base64
import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

from ..source import MAX_RECORD_BYTES, TraceFile, dig, too_large
from ..tables.columns import time_of

Json = dict[str, Any]

# Jaeger keeps traces in `data`; Tempo calls resource spans `batches`; their newer APIs wrap them once more.
_CONTAINERS = ("resourceSpans", "batches", "data", "trace", "result")
_NESTED = re.compile(
    r"(openinference|llm(?!.invocation))(\..*)?|tool|input|output|gen_ai(\.(usage|request|response|operation|tool|agent))?"
)


class Span(NamedTuple):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: float
    end: float
    failed: bool
    attributes: Json
    """Over those of its resource."""
    events: list[tuple[str, Json]]


def has_spans(head: Json) -> bool:
    wrapped = (dig(head, key, "resourceSpans") for key in ("trace", "result"))
    found = (dig(head, "batches", 0, "resource"), dig(head, "data", 0, "spans"), *wrapped)
    return "resourceSpans" in head or any(each is not None for each in found) or _is_bare(head)


def traces(source: TraceFile) -> Iterator[list[Span]]:
    groups = source.records() if _is_bare(source.head) else source.items(*_CONTAINERS)
    return spooled((span for group in groups for span in _spans(group)), source)


def spooled(spans: Iterable[Span], source: TraceFile) -> Iterator[list[Span]]:
    """The spans of each trace, by their start. They may lie anywhere in the file, so they wait on disk."""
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
    """In snake or camel case, and maybe under `context`."""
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
    """Since 1970. A number may count seconds, or their thousandths down to nanoseconds."""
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
        name[11:]: value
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
    """They may come as OTLP's pairs, as JSON in a text, or nested at their dots."""
    given = json.loads(given) if isinstance(given, str) else given
    if isinstance(given, list):
        return _pairs(given)
    flat = {}
    for name, value in (given or {}).items():
        items = (
            enumerate(value)
            if isinstance(value, list)
            else value.items()
            if isinstance(value, dict)
            else None
        )
        if items is not None and _NESTED.fullmatch(name):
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
