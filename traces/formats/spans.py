"""Read OpenTelemetry spans out of OTLP JSON, Tempo and Jaeger exports, and the SDK's console output."""

import base64
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

from .columns import time_of
from .limits import MAX_RECORD_BYTES, too_large
from .source import TraceFile, dig

Json = dict[str, Any]

# Jaeger keeps traces in `data`; Tempo calls resource spans `batches`; their newer APIs wrap them once more.
_CONTAINERS = ("resourceSpans", "batches", "data", "trace", "result")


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
    """The spans of each trace, by their start. They may lie anywhere in the file, so they wait on disk."""
    with closing(sqlite3.connect("")) as spool:
        spool.execute("create table spans (trace text, start real, span text)")
        for group in source.records() if _is_bare(source.head) else source.items(*_CONTAINERS):
            rows = ((span.trace_id, span.start, json.dumps(span)) for span in _spans(group))
            spool.executemany("insert into spans values (?, ?, ?)", rows)
        spool.execute("create index in_order on spans (trace, start)")
        if spool.execute(
            f"select 1 from spans group by trace having sum(length(span)) > {MAX_RECORD_BYTES}"
        ).fetchone():
            raise too_large("a trace")
        ordered = spool.execute("select trace, span from spans order by trace, start, rowid")
        for trace_id, rows in groupby(ordered, key=lambda row: row[0]):
            source.place = f"trace {trace_id}"
            spans = (Span(*json.loads(text)) for _, text in rows)
            yield list({span.span_id: span for span in spans}.values())  # An exporter may send one twice.


def _is_bare(record: Json) -> bool:
    return bool(dig(record, "context", "span_id") or dig(record, "spans", 0, "spanID"))


def _spans(group: Json) -> Iterator[Span]:
    if "context" in group:
        yield _console_span(group)
        return
    for span in group.get("spans") or []:
        yield _jaeger_span(span, span.get("process") or dig(group, "processes", span.get("processID")) or {})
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


def _console_span(span: Json) -> Span:
    start, end = (time_of(span.get(key)) for key in ("start_time", "end_time"))
    # Phoenix keeps it outside the attributes.
    kind = {"openinference.span.kind": span["span_kind"]} if "span_kind" in span else {}
    return Span(
        span["context"]["trace_id"].removeprefix("0x"),
        span["context"]["span_id"],
        span.get("parent_id"),
        span.get("name", ""),
        start.timestamp() if start else 0,
        end.timestamp() if end else 0,
        "ERROR" in (dig(span, "status", "status_code"), span.get("status_code")),
        {**(dig(span, "resource", "attributes") or {}), **kind, **(span.get("attributes") or {})},
        [(event.get("name", ""), event.get("attributes") or {}) for event in span.get("events") or []],
    )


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
