"""Langfuse's observations and scores, as its pages, its API and its exports to a bucket write them."""

import re
from collections.abc import Iterator
from typing import Any

from ...schema.base import cell, known_sum
from ..source import Episode, TraceFile, Verdict, Verdicts, dig
from ..tables.columns import parse_number
from ..tables.reader import read_table
from ..transcript import parse_arguments
from ..wire.response import Json
from .configuration import components_of
from .otel import episodes_of
from .spans import Span, seconds_at, spooled

_KINDS = {"GENERATION": "LLM", "TOOL": "TOOL", "AGENT": "AGENT"}
_HOLDERS = ("data", "traces", "observations", "scores")
_CSV_HEADER = re.compile(
    rb"(?=.*\btrace_?id\b)(?=.*\bstart_?time\b)(?=.*\bparent_?observation)", re.IGNORECASE
)


def recognise(source: TraceFile) -> bool:
    if not source.is_json:
        return bool(_CSV_HEADER.match(source.start))
    return any(_is_observation(row) or _is_score(row) for row in _rows(source.head))


def read(source: TraceFile) -> Iterator[Episode | Verdicts]:
    traces: dict[str, Json] = {}
    verdicts: dict[str, Verdict] = {}

    def spans() -> Iterator[Span]:
        if source.is_json:
            records = source.records()
        else:
            _, rows = read_table(source.path, ["id", "type", "name"])
            records = (row for _, row in rows)
        for row in (row for record in records for row in _rows(record)):
            if _is_observation(row):
                yield _span(row)
            elif _is_score(row) and not row.get("observation_id"):
                verdicts[row.get("id") or str(len(verdicts))] = _verdict(row)
            elif _is_score(row):
                source.tell(
                    "Passed over {n} of Langfuse's scores that are of one observation, not of a trace."
                )
            elif "id" in row:
                traces[row["id"]] = row

    for episode in episodes_of(spooled(spans(), source), source):
        trace = traces.get(episode["metadata"]["trace_id"], {})
        metadata = parse_arguments(trace.get("metadata"))
        named = {name: trace.get(name) or episode["metadata"].get(name) for name in ("version", "release")}
        yield episode | {
            "scaffold": episode["scaffold"] or trace.get("name") or episode["metadata"].get("trace_name"),
            "components": episode["components"] | components_of(named),
            "metadata": episode["metadata"] | (metadata if isinstance(metadata, dict) else {}),
            "defaults": episode["defaults"] | {"env": "langfuse"},
        }
    if verdicts:
        yield Verdicts(list(verdicts.values()))


def _rows(record: Any) -> Iterator[Json]:
    """Yield a record and all that it holds, with the API's names spelled as the bucket's."""
    if isinstance(record, dict):
        yield {re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower(): value for name, value in record.items()}
        yield from _rows(record.get("trace"))
        for name in _HOLDERS:
            if isinstance(record.get(name), list):
                for each in record[name]:
                    yield from _rows(each)


def _is_observation(row: Json) -> bool:
    return {"id", "trace_id", "type", "start_time"} <= row.keys() and str(row["type"]).isupper()


def _is_score(row: Json) -> bool:
    return {"trace_id", "name", "value", "data_type"} <= row.keys()


def _span(row: Json) -> Span:
    given, metadata = (parse_arguments(row.get(name)) for name in ("usage_details", "metadata"))
    # Cached and reasoning tokens are counted apart, under names that hold `input` or `output`.
    usage = given or {
        side: _number(dig(row, "usage", side) or row.get(f"{side}_usage")) for side in ("input", "output")
    }
    read, wrote = (
        known_sum(count for name, count in usage.items() if side in name) for side in ("input", "output")
    )
    cost = row.get("total_cost") or row.get("calculated_total_cost") or dig(row, "cost_details", "total")
    attributes = {
        **(metadata if isinstance(metadata, dict) else {}),
        **{name: row.get(name) for name in ("trace_name", "version", "release")},
        "openinference.span.kind": _KINDS.get(row["type"], "CHAIN"),
        "llm.model_name": row.get("provided_model_name") or row.get("model"),
        "llm.invocation_parameters": row.get("model_parameters"),
        "llm.token_count.prompt": read if read or wrote else None,
        "llm.token_count.completion": wrote if read or wrote else None,
        "llm.cost.total": _number(cost) or None,
        "input.value": cell(row.get("input")),
        "output.value": cell(row.get("output")),
    }
    start = seconds_at(row["start_time"])
    return Span(
        row["trace_id"],
        row["id"],
        row.get("parent_observation_id") or None,
        row.get("name") or "",
        start,
        seconds_at(row.get("end_time")) or start,
        row.get("level") == "ERROR",
        {name: value for name, value in attributes.items() if value not in (None, "")},
        [],
    )


def _verdict(row: Json) -> Verdict:
    is_number = row["data_type"] in ("BOOLEAN", "NUMERIC")
    score = _number(row["value"]) if is_number else None
    feedback = row.get("comment") if is_number else row.get("string_value") or cell(row["value"])
    solved = score == 1 if row["data_type"] == "BOOLEAN" else None
    return Verdict(
        row["trace_id"], {"scorer": row["name"], "solved": solved, "score": score, "feedback": feedback}
    )


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, bool) else parse_number(cell(value))
