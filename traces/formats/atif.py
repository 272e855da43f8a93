"""Harbor's Agent Trajectory Interchange Format, v1.0 to v1.8."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import Any

from ...schema import Step, Trajectory
from ...schema.base import known_sum
from ...schema.messages import CallPart, Message, ResultPart
from ..errors import UserError
from ..source import Episode, TraceFile, dig
from ..tables.columns import labels_of, time_of
from ..transcript import DraftStep, Transcript, last_answer
from ..wire.chat_completions import text_of
from .configuration import components_of
from .conversations import as_object

_NEWEST = "ATIF-v1.8"
_SOURCES = {"model": "agent", "user": "user", "harness": "system"}
_PER_EPISODE = re.compile(
    r"(.*_)?(ids?|index|task|input|question|goal|parent_agent)|git.*|(user_|original_|initial_)?(prompt|instruction)"
)
Document = dict[str, Any]
Referred = Callable[[Document, str | None], Iterable[Document]]
"""Reads the file to which a document refers by this path."""


def recognise(source: TraceFile) -> bool:
    head = source.head
    has_steps = bool(dig(head, "steps", 0, "step_id")) and isinstance(head.get("agent"), dict)
    return has_steps or str(head.get("schema_version")).startswith("ATIF")


def read(source: TraceFile) -> Iterator[Episode]:
    for document in source.records():
        agent, steps = document["agent"], steps_of([document])
        ids = {name: document.get(name) for name in ("session_id", "trajectory_id")}
        models = (step.get("model_name") for step in document["steps"])
        yield {
            "model": agent.get("model_name") or next(filter(None, models), None),
            "scaffold": agent["name"],
            "components": {**_settings(agent.get("extra") or {}), "version": agent.get("version")},
            "steps": steps,
            "answer": answer_of(steps),
            **_totals(document, steps),
            "metadata": {**(document.get("extra") or {}), **ids, "whyloop": None},
            "defaults": {"env": "atif", "task_id": ids["trajectory_id"] or ids["session_id"]},
            **(dig(document, "extra", "whyloop") or {}),
        }


def steps_of(documents: Iterable[Document], beside: Referred = lambda document, path: ()) -> list[Step]:
    """Each document, sub-agent and continuation is a segment. A sub-agent follows the step that called it."""
    return list(_steps(documents, beside, count(), None))


def answer_of(steps: list[Step]) -> str | None:
    """The answer is the first agent's last word, and never a sub-agent's."""
    own = [step for step in steps if step.parent_segment is None]
    first = next((step.module_id for step in own if step.source == "model"), None)
    return last_answer([step for step in own if step.module_id == first])


def _steps(
    documents: Iterable[Document], beside: Referred, segments: Iterator[int], parent: int | None
) -> Iterator[Step]:
    for document in documents:
        if not str(version := document.get("schema_version", _NEWEST)).startswith("ATIF-v1."):
            raise UserError(f"it is {version}, and this whyloop reads up to {_NEWEST}. Upgrade whyloop.")
        segment, embedded = next(segments), document.get("subagent_trajectories") or []
        for step in document["steps"]:
            if step.get("is_copied_context"):
                continue
            module_id = dig(step, "extra", "module_id") or document["agent"]["name"]
            yield _turn(step).step(segment=segment, parent_segment=parent, module_id=module_id)
            for ref in _references(step):
                own = [each for each in embedded if each.get("trajectory_id", "") == ref.get("trajectory_id")]
                embedded = [each for each in embedded if each not in own]
                yield from _steps(
                    own or beside(document, ref.get("trajectory_path")), beside, segments, segment
                )
        # No step says that it called these.
        yield from _steps(embedded, beside, segments, segment)
        copied = [step for step in document["steps"] if step.get("is_copied_context")]
        for ref in chain.from_iterable(map(_references, copied)):
            yield from _steps(beside(document, ref.get("trajectory_path")), beside, segments, segment)
        yield from _steps(
            beside(document, document.get("continued_trajectory_ref")), beside, segments, parent
        )


def _references(step: Document) -> list[Document]:
    results = dig(step, "observation", "results") or []
    return [ref for result in results for ref in result.get("subagent_trajectory_ref") or []]


def _turn(step: Document) -> DraftStep:
    metrics, transcript = step.get("metrics") or {}, Transcript()
    calls = [
        CallPart(call["function_name"], call.get("arguments"), call["tool_call_id"])
        for call in step.get("tool_calls") or []
    ]
    role = "assistant" if step["source"] == "agent" else step["source"]
    turn = transcript.add(
        Message.of(role, text_of(step["message"]), calls, reasoning=text_of(step.get("reasoning_content"))),
        **{name: metrics.get(name) for name in ("prompt_tokens", "completion_tokens", "cost_usd")},
        reused_tokens=metrics.get("cached_tokens"),
        served_by=step.get("model_name"),
    )
    for result in dig(step, "observation", "results") or []:
        call_id = result.get("source_call_id")
        if (text := text_of(result.get("content"))) is None:
            continue
        if calls and (call_id or len(calls) == 1):
            transcript.add(Message("tool", [ResultPart(text, call_id)]))
        else:
            turn.observed.append(text)
    if step.get("llm_call_count") == 0 and turn.source == "model":
        turn.source, turn.attempts = "harness", []
    turn.timing["started_at"] = time_of(step.get("timestamp"))
    return turn


def _settings(extra: Document) -> Document:
    """Agents also keep here what differs with each episode, which would make an arm of every one."""
    return {name: value for name, value in components_of(extra).items() if not _PER_EPISODE.fullmatch(name)}


def _totals(document: Document, steps: list[Step]) -> Document:
    """`final_metrics` may count other files too, so it only stands in for figures that no step has."""
    if any(step.get("is_copied_context") for step in document["steps"]):
        return {}
    return {
        name: dig(document, "final_metrics", f"total_{name}")
        for name in ("prompt_tokens", "completion_tokens", "cost_usd")
        if all(getattr(attempt, name) is None for step in steps for attempt in step.attempts)
    }


def write(trajectories: Iterable[Trajectory]) -> Iterator[str]:
    for trajectory in trajectories:
        steps = [_step(step, number) for number, step in enumerate(trajectory.steps)]
        if all(step.source != "user" for step in trajectory.steps):  # ATIF needs at least one step.
            steps.insert(0, {"source": "user", "message": trajectory.task.input or ""})
        arm = trajectory.arm
        document = {
            "schema_version": _NEWEST,
            "session_id": trajectory.trajectory_id,
            "trajectory_id": trajectory.trajectory_id,
            "agent": _known(name=arm.scaffold or "whyloop", version=arm.arm_id, model_name=arm.model),
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": _known(
                total_prompt_tokens=trajectory.prompt_tokens,
                total_completion_tokens=trajectory.completion_tokens,
                total_cost_usd=trajectory.cost_usd,
                total_steps=len(steps),
            ),
            "extra": {"whyloop": labels_of(trajectory)},
        }
        yield json.dumps(document) + "\n"


def _step(step: Step, number: int) -> Document:
    timestamp = step.timing.started_at and step.timing.started_at.isoformat()
    common = _known(timestamp=timestamp, extra=_known(module_id=step.module_id, segment=step.segment))
    if step.source != "model" and not step.tool_calls:
        message = "\n".join(filter(None, [step.action, step.observation]))
        return {"source": _SOURCES[step.source], "message": message, **common}
    calls = {f"call_{number}_{index}": call for index, call in enumerate(step.tool_calls)}
    results = [
        {"source_call_id": id_, "content": c.result} for id_, c in calls.items() if c.result is not None
    ]
    if not results and step.observation is not None:
        results = [{"content": step.observation}]
    tool_calls = [
        {"tool_call_id": call_id, "function_name": call.name, "arguments": as_object(call.arguments)}
        for call_id, call in calls.items()
    ]
    written = _known(
        source="agent",
        message="" if calls else step.action or "",
        tool_calls=tool_calls or None,
        observation={"results": results} if results else None,
        **common,
    )
    if step.source != "model":
        return {**written, "llm_call_count": 0}
    metrics = _known(
        prompt_tokens=known_sum(attempt.prompt_tokens for attempt in step.attempts),
        completion_tokens=known_sum(attempt.completion_tokens for attempt in step.attempts),
        cached_tokens=known_sum(attempt.reused_tokens for attempt in step.attempts),
        cost_usd=known_sum(attempt.cost_usd for attempt in step.attempts),
    )
    return written | _known(
        reasoning_content=step.thought, metrics=metrics or None, llm_call_count=len(step.attempts) or None
    )


def _known(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value is not None}
