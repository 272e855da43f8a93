"""Spans in the OpenTelemetry GenAI or the OpenInference conventions. A trace is an episode."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from ...schema.messages import Message
from ..transcript import DraftStep, Transcript, Waiting, parse_arguments
from ..wire.chat_completions import text_of
from .source import Episode, TraceFile
from .span_messages import first_of, inputs, output
from .spans import Span, has_spans, traces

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
    for spans in traces(source):
        by_id = {span.span_id: span for span in spans}
        root = next((span for span in spans if span.parent_id not in by_id), spans[0])
        work = _innermost([span for span in spans if _kind(span)], by_id)
        ours = parse_arguments(root.attributes.get("whyloop.episode"))
        if not work and not ours:
            continue  # A health check, say.
        models = (first_of(span.attributes, *_MODEL) for span in work if _kind(span) == "model")
        agents = (first_of(span.attributes, "gen_ai.agent.name", "agent.name") for span in spans)
        yield {
            "model": next(filter(None, models), None),
            "scaffold": next(filter(None, agents), None),
            "steps": _transcript(work).steps(),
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
    """`model`, `tool NAME`, or None for the spans that only hold those."""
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


def _wrapper(span: Span, by_id: dict[str, Span], nearest: dict[str | None, Span | None]) -> Span | None:
    """`nearest` remembers the model or tool span at or above each id, so that no path is climbed twice."""
    above, climbed = span.parent_id, []
    while above in by_id and above not in nearest:
        nearest[above] = None  # This ends the climb where a damaged file's parents form a ring.
        climbed.append(above)
        above = by_id[above].parent_id
    parent = nearest.get(above)
    nearest |= dict.fromkeys(climbed, parent)
    return parent if parent and parent is not span and _kind(parent) == _kind(span) else None


def _transcript(work: list[Span]) -> Transcript:
    transcript = Transcript()
    earlier: list[Message] = []
    not_run = Waiting(_keys)
    for span in work:
        if _kind(span) != "model":
            _add_tool(transcript, span, not_run)
            continue
        sent = inputs(span)
        for message in _news(sent, earlier):
            if all(map(transcript.awaits, message.results)):
                transcript.add(message)
        earlier, reply = sent, output(span)
        if span.failed and not reply.text and not reply.calls:
            continue
        usage = {name: first_of(span.attributes, *keys) for name, keys in _USAGE.items()}
        turn = transcript.add(reply, **usage, served_by=span.attributes.get("gen_ai.response.model"))
        turn.timing = {"started_at": datetime.fromtimestamp(span.start, UTC), "model_s": _seconds(span)}
        not_run.add(turn)
    return transcript


def _news(sent: list[Message], earlier: list[Message]) -> list[Message]:
    """Each call repeats the history. What follows the model's last turn in it is new."""
    if not earlier:
        return [message for message in sent if message.role != "assistant"]
    last = list(takewhile(lambda message: message.role != "assistant", reversed(sent)))[::-1]
    if len(last) < len(sent):
        return last
    seen = set(map(repr, earlier))
    return [message for message in sent if repr(message) not in seen]


def _keys(call: dict[str, Any]) -> list[Hashable]:
    """The ways to tell which call a tool's span ran, the surest first."""
    arguments = json.dumps(call["arguments"], sort_keys=True)
    known = [(field, call[field]) for field in ("call_id", "name") if call[field]]
    return [key for each in known for key in ((each, arguments), each)]


def _add_tool(transcript: Transcript, span: Span, not_run: Waiting) -> None:
    """Join a tool's span to the call that asked for it. Without captured content, it is the only record."""
    attributes, name = span.attributes, str(_kind(span)).removeprefix("tool ")
    call_id = first_of(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
    arguments = parse_arguments(first_of(attributes, *_ARGUMENTS))
    call = {"name": name, "arguments": arguments, "call_id": call_id}
    if asked := next(filter(None, map(not_run.find, _keys(call))), None):
        turn, call = asked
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
    for fields in (
        fields for span in spans for name, fields in span.events if name == "gen_ai.evaluation.result"
    ):
        label = str(fields.get("gen_ai.evaluation.score.label")).lower()
        yield {
            "scorer": fields.get("gen_ai.evaluation.name", "evaluation"),
            "score": fields.get("gen_ai.evaluation.score.value"),
            "solved": {"pass": True, "correct": True, "fail": False, "incorrect": False}.get(label),
            "feedback": fields.get("gen_ai.evaluation.explanation"),
        }


def _seconds(span: Span) -> float:
    return round(max(0, span.end - span.start), 6)
