"""Write episodes as one OTLP JSON request, in the OpenTelemetry GenAI conventions."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ...schema import Step, Trajectory
from ...schema.base import digest, known_sum, now
from ..tables.columns import labels_of
from ..wire.response import Json

_INTERNAL, _CLIENT, _ERROR = 1, 3, 2


def write(trajectories: Iterable[Trajectory]) -> Iterator[str]:
    resource = {"attributes": _attributes({"service.name": "whyloop"})}
    yield '{"resourceSpans": ['
    for number, trajectory in enumerate(trajectories):
        scope = {"scope": {"name": "whyloop"}, "spans": _spans(trajectory)}
        if number:
            yield ", "
        yield json.dumps({"resource": resource, "scopeSpans": [scope]})
    yield "]}\n"


def _spans(trajectory: Trajectory) -> list[Json]:
    """Spans follow one another by their durations, as a step's own start may be unknown."""
    arm, trace_id = trajectory.arm, (digest(trajectory.trajectory_id) * 2)[:32]
    began = clock = round((trajectory.started_at or now()).timestamp() * 1e6) * 1000
    spans: list[Json] = []

    def add(name: str, kind: int, seconds: float | None, attributes: Json, *, failed: bool | None) -> None:
        nonlocal clock
        nanoseconds = (seconds or 0) * 1e9
        start, clock = clock, clock + (round(nanoseconds) if 1000 < nanoseconds < 2**62 else 1000)
        spans.append(
            {
                "traceId": trace_id,
                "spanId": digest(trace_id, len(spans))[:16],
                "name": name.strip(),
                "kind": kind,
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(clock),
                "attributes": _attributes({"gen_ai.operation.name": name.split()[0], **attributes}),
                "status": {"code": _ERROR} if failed else {},
            }
        )

    has_user = any(step.source == "user" for step in trajectory.steps)
    unsent = [] if has_user else [_message("user", trajectory.task.input)]
    for number, step in enumerate(trajectory.steps):
        if step.source == "model":
            chat = _chat(trajectory, step, number, unsent)
            add(f"chat {arm.model or ''}", _CLIENT, step.timing.model_s, chat, failed=False)
            unsent = []
        if step.observation and not step.tool_calls:
            unsent.append(_message("system" if step.source == "harness" else "user", step.observation))
        for index, call in enumerate(step.tool_calls):
            tool = {
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.call.id": f"call_{number}_{index}",
                "gen_ai.tool.call.arguments": json.dumps(call.arguments),
                "gen_ai.tool.call.result": call.result,
            }
            seconds = (step.timing.tool_s or 0) / len(step.tool_calls)
            add(f"execute_tool {call.name}", _INTERNAL, seconds, tool, failed=call.is_error)
    agent = {"gen_ai.agent.name": arm.scaffold, "whyloop.episode": json.dumps(labels_of(trajectory))}
    failed = trajectory.end_reason in ("crashed", "error")
    add(f"invoke_agent {arm.scaffold or ''}", _INTERNAL, 0, agent, failed=failed)
    *children, root = spans
    return [
        {**root, "startTimeUnixNano": str(began)},
        *({**span, "parentSpanId": root["spanId"]} for span in children),
    ]


def _chat(trajectory: Trajectory, step: Step, number: int, unsent: list[Json]) -> Json:
    reply = _message("assistant", None if step.tool_calls else step.action)
    if step.thought:
        reply["parts"].insert(0, {"type": "reasoning", "content": step.thought})
    reply["parts"] += [
        {"type": "tool_call", "id": f"call_{number}_{index}", "name": call.name, "arguments": call.arguments}
        for index, call in enumerate(step.tool_calls)
    ]
    reply["finish_reason"] = "tool_call" if step.tool_calls else "stop"
    return {
        "gen_ai.provider.name": trajectory.arm.backend or "unknown",
        "gen_ai.request.model": trajectory.arm.model,
        "gen_ai.usage.input_tokens": known_sum(attempt.prompt_tokens for attempt in step.attempts),
        "gen_ai.usage.output_tokens": known_sum(attempt.completion_tokens for attempt in step.attempts),
        # Only what is new, so that the file grows with an episode's length and not with its square.
        "gen_ai.input.messages": json.dumps([message for message in unsent if message["parts"]]),
        "gen_ai.output.messages": json.dumps([reply]),
        "whyloop.module_id": step.module_id,
    }


def _message(role: str, text: str | None) -> Json:
    return {"role": role, "parts": [{"type": "text", "content": text}] if text else []}


def _attributes(values: dict[str, Any]) -> list[Json]:
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
        if value is not None
    ]
