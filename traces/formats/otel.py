"""Spans in the OpenTelemetry GenAI or the OpenInference conventions. A trace is an episode."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise, takewhile
from typing import Any

from ...schema.messages import Message
from ..source import Episode, TraceFile
from ..transcript import DraftStep, Transcript, Waiting, parse_arguments
from ..wire.chat_completions import text_of
from .configuration import components_of
from .spans import Span, first_of, has_spans, inputs, output, traces

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content")
_MODEL = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model")
_TOOL = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_USAGE = {
    "prompt_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "completion_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "reused_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cost_usd": ("gen_ai.usage.cost", "llm.cost.total"),
}
_NO_SETTINGS = (
    "model",
    "model_name",
    "messages",
    "input",
    "prompt",
    "tools",
    "functions",
    "stream",
    "stream_options",
    "user",
    "metadata",
    "previous_response_id",
    "instructions",
    "system",
    "_type",
    "store",
)
_CALLS_AT_ONCE = 16
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    "input.value",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
    "output.value",
)


def recognise(source: TraceFile) -> bool:
    return has_spans(source.head)


def read(source: TraceFile) -> Iterator[Episode]:
    return episodes_of(traces(source), source)


def episodes_of(found: Iterable[list[Span]], source: TraceFile) -> Iterator[Episode]:
    for spans in found:
        by_id = {span.span_id: span for span in spans}
        root = next((span for span in spans if span.parent_id not in by_id), spans[0])
        work = _without_echoes(_innermost([span for span in spans if _kind(span)], by_id))
        ours = parse_arguments(root.attributes.get("whyloop.episode"))
        totals = _totals(spans, work, by_id)
        if not (work or ours or totals):
            source.tell(
                "Passed over {n} traces that hold no call of a model or a tool, such as health checks."
            )
            continue
        requests = [span.attributes for span in work if _kind(span) == "model"]
        if totals and not requests:
            requests = [span.attributes for span in spans]
        models = (first_of(each, *_MODEL) for each in requests)
        agents = (first_of(span.attributes, "gen_ai.agent.name", "agent.name") for span in spans)
        yield {
            "model": next(filter(None, models), None),
            "scaffold": next(filter(None, agents), None),
            "components": _settings(requests[0]) if requests else {},
            "steps": _transcript(work, source).steps(),
            **totals,
            "started_at": datetime.fromtimestamp(root.start, UTC),
            **({"end_reason": "error", "error": f"The span {root.name} failed."} if root.failed else {}),
            "scores": list(_scores(spans)),
            "metadata": {
                "trace_id": root.trace_id,
                **{k: v for k, v in root.attributes.items() if len(str(v)) <= 200},
            },
            "defaults": {
                "env": "otel",
                "task_id": root.trace_id,
                "scaffold": root.attributes.get("service.name"),
            },
            **ours,
        }


def _kind(span: Span) -> str | None:
    """Return `model`, `tool NAME`, or None for the spans that only hold those."""
    attributes = span.attributes
    named = first_of(
        attributes,
        "openinference.span.kind",
        "gen_ai.operation.name",
        "llm.request.type",
        "traceloop.span.kind",
    )
    if str(named).lower() in ("tool", "execute_tool"):
        return f"tool {first_of(attributes, *_TOOL) or span.name}"
    is_model = named in ("LLM", "completion", *_MODEL_OPERATIONS) if named else first_of(attributes, *_MODEL)
    return "model" if is_model else None


def _innermost(spans: list[Span], by_id: dict[str, Span]) -> list[Span]:
    """A framework and its client may each make a span for one call. Merge them into the inner one."""
    nearest: dict[str | None, Span | None] = {span.span_id: span for span in spans}
    outer = {span.span_id: _wrapper(span, by_id, nearest) for span in spans}
    inside = Counter(wrapper.span_id for wrapper in outer.values() if wrapper)
    kept = []
    for span in spans:
        if span.span_id not in inside:
            wrapper = outer[span.span_id]
            if wrapper and inside[wrapper.span_id] == 1:
                span = span._replace(attributes=wrapper.attributes | span.attributes)
            kept.append(span)
    return kept


def _without_echoes(spans: list[Span]) -> list[Span]:
    """A client's span may also lie beside its framework's, with another name and the same reply."""
    kept: list[Span] = []
    if _has_overlap(spans):
        spans = sorted(spans, key=lambda span: (span.start, -span.end))
    for span in spans:
        recent = range(max(0, len(kept) - _CALLS_AT_ONCE), len(kept))
        at = next((at for at in recent if _is_echo(span, kept[at])), None)
        if at is None:
            kept.append(span)
        else:  # With the client's name, it cannot take in a second call that ran beside this one.
            kept[at] = kept[at]._replace(name=span.name, attributes=span.attributes | kept[at].attributes)
    return kept


def _has_overlap(spans: list[Span]) -> bool:
    return any(second.start < first.end for first, second in pairwise(spans))


def _is_echo(inner: Span, outer: Span) -> bool:
    if (
        inner.end > outer.end
        or inner.start >= outer.end
        or inner.name == outer.name
        or {_kind(inner), _kind(outer)} != {"model"}
    ):
        return False
    tokens = [
        [first_of(each.attributes, *_USAGE[name]) for name in ("prompt_tokens", "completion_tokens")]
        for each in (inner, outer)
    ]
    if all(count is not None for each in tokens for count in each):
        return tokens[0] == tokens[1]
    replies = [(reply.text, [call.name for call in reply.calls]) for reply in (output(inner), output(outer))]
    return replies[0] == replies[1] and any(replies[0])


def _totals(spans: list[Span], work: list[Span], by_id: dict[str, Span]) -> dict[str, float]:
    """Take from agents' spans the usage that no model's has. Only the outermost count, as they are sums."""
    totals = {}
    for name in ("prompt_tokens", "completion_tokens", "cost_usd"):
        counts = {
            span.span_id: float(count)
            for span in spans
            if (count := first_of(span.attributes, *_USAGE[name])) is not None
        }
        if counts and all(first_of(span.attributes, *_USAGE[name]) is None for span in work):
            nearest: dict[str | None, Span | None] = {each: by_id[each] for each in counts}
            totals[name] = sum(
                count for each, count in counts.items() if not _above(by_id[each], by_id, nearest)
            )
    return totals


def _settings(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of a request as components."""
    given = parse_arguments(attributes.get("llm.invocation_parameters"))
    parameters = {
        name.removeprefix("gen_ai.request."): value
        for name, value in attributes.items()
        if name.startswith("gen_ai.request.")
    }
    return components_of(parameters | (given if isinstance(given, dict) else {}), without=_NO_SETTINGS)


def _wrapper(span: Span, by_id: dict[str, Span], nearest: dict[str | None, Span | None]) -> Span | None:
    parent = _above(span, by_id, nearest)
    return parent if parent and _kind(parent) == _kind(span) else None


def _above(span: Span, by_id: dict[str, Span], nearest: dict[str | None, Span | None]) -> Span | None:
    """`nearest` remembers the wanted span at or above each id, so that no path is climbed twice."""
    above, climbed = span.parent_id, []
    while above in by_id and above not in nearest:
        nearest[above] = None  # This ends the climb where a damaged file's parents form a ring.
        climbed.append(above)
        above = by_id[above].parent_id
    parent = nearest.get(above)
    nearest |= dict.fromkeys(climbed, parent)
    return None if parent is span else parent


def _transcript(work: list[Span], source: TraceFile) -> Transcript:
    transcript = Transcript()
    previous: list[Message] = []
    not_run = Waiting(_keys)
    for span in work:
        if _kind(span) != "model":
            _add_tool(transcript, span, not_run)
            continue
        sent = inputs(span)
        for message in _new_messages(sent, previous):
            # An agent that writes code gets results without having made a call.
            is_bare = bool(transcript.turns) and not (
                transcript.turns[-1].calls or transcript.turns[-1].observed
            )
            if is_bare or all(map(transcript.awaits, message.results)):
                transcript.add(
                    message if message.role in ("system", "tool") else Message("user", message.parts)
                )
        previous, reply = sent, output(span)
        if span.failed and not reply.text and not reply.calls:
            source.tell("Passed over {n} spans of model calls that failed with no reply.")
            continue
        usage = {name: first_of(span.attributes, *keys) for name, keys in _USAGE.items()}
        turn = transcript.add(reply, **usage, served_by=span.attributes.get("gen_ai.response.model"))
        turn.timing = {"started_at": datetime.fromtimestamp(span.start, UTC), "model_s": _seconds(span)}
        not_run.add(turn)
    return transcript


def _new_messages(sent: list[Message], previous: list[Message]) -> list[Message]:
    """Each call repeats the history. What follows the model's last turn in it is new."""
    if not previous:
        return [message for message in sent if message.role != "assistant"]
    last = list(takewhile(lambda message: message.role != "assistant", reversed(sent)))[::-1]
    if len(last) < len(sent):
        return last
    seen = set(map(repr, previous))
    return [message for message in sent if repr(message) not in seen]


def _keys(call: dict[str, Any]) -> list[Hashable]:
    """List the ways to tell which call a tool's span ran, the surest first."""
    arguments = json.dumps(call["arguments"], sort_keys=True)
    known = [(field, call[field]) for field in ("call_id", "name") if call[field]]
    return [key for each in known for key in ((each, arguments), each)]


def _add_tool(transcript: Transcript, span: Span, not_run: Waiting) -> None:
    """Join a tool's span to the call that asked for it. Without captured content, it is the only record."""
    attributes, name = span.attributes, str(_kind(span)).removeprefix("tool ")
    call_id = first_of(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
    arguments = parse_arguments(first_of(attributes, *_ARGUMENTS))
    call = {"name": name, "arguments": arguments, "call_id": call_id}
    if waiting := next(filter(None, map(not_run.find, _keys(call))), None):
        turn, call = waiting
        not_run.drop(call)
    else:
        if not transcript.turns or transcript.turns[-1].source == "user":
            transcript.turns.append(DraftStep("harness"))
        turn = transcript.turns[-1]
        turn.calls.append(call)
    call["is_error"] = span.failed
    turn.timing["tool_s"] = turn.timing.get("tool_s", 0) + _seconds(span)
    if (result := text_of(first_of(attributes, *_RESULT))) is not None:
        turn.resolve(call, result)


def _scores(spans: list[Span]) -> Iterator[dict[str, object]]:
    results = (fields for span in spans for name, fields in span.events if name == "gen_ai.evaluation.result")
    for fields in results:
        label = str(fields.get("gen_ai.evaluation.score.label")).lower()
        yield {
            "scorer": fields.get("gen_ai.evaluation.name", "evaluation"),
            "score": fields.get("gen_ai.evaluation.score.value"),
            "solved": {"pass": True, "correct": True, "fail": False, "incorrect": False}.get(label),
            "feedback": fields.get("gen_ai.evaluation.explanation"),
        }


def _seconds(span: Span) -> float:
    return round(max(0, span.end - span.start), 6)
