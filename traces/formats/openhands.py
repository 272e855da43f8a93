"""OpenHands: a conversation that its SDK saved, an evaluation's output.jsonl, or a list of events."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...schema import Step
from ...schema.base import known_sum
from ...schema.messages import CallPart, Message, ResultPart
from ..source import Episode, TraceFile, dig
from ..transcript import Transcript, last_answer
from ..wire.chat_completions import read_call, text_of
from ..wire.response import Json
from .configuration import components_of
from .conversations import reply_in

_STATE = "base_state.json"
_RUN_DETAILS = (
    "llm",
    "llm_config",
    "agent_class",
    "dataset",
    "dataset_split",
    "data_split",
    "eval_limit",
    "git_commit",
    "selected_instances_file",
    "lmnr",
    "kind",
    "base_resource_factor",
    "max_resource_factor",
)
_CLIENT_DETAILS = (
    "model",
    "timeout",
    "stream",
    "stream_idle_timeout",
    "num_retries",
    "retry_multiplier",
    "retry_min_wait",
    "retry_max_wait",
    "openrouter_site_url",
    "openrouter_app_name",
)
_ENDINGS = {
    "maximum iteration": "step_limit",
    "maxiterations": "step_limit",
    "stuck": "step_limit",
    "budget": "budget",
}


def recognise(source: TraceFile) -> bool:
    head = source.head
    is_state = isinstance(dig(head, "agent", "llm"), dict) and "workspace" in head
    return is_state or {"instance_id", "history", "test_result"} <= head.keys() or _is_event(head)


def owner(path: Path) -> Path | None:
    return path.parent.with_name(_STATE) if path.parent.name == "events" else None


def read(source: TraceFile) -> Iterator[Episode]:
    if _is_event(source.head):
        if not source.opening.startswith(b"[") and source.path.parent.name == "events":
            raise source.unsupported(f"one event of an OpenHands conversation that has no {_STATE}")
        yield _episode(source.records(), {}, [], source) | {"defaults": {"env": "openhands"}}
    elif "workspace" in source.head and "history" not in source.head:
        state, files = source.head, sorted(source.path.with_name("events").glob("event-*.json"))
        events = (event for file in files for event in TraceFile(file).records())
        config = state["agent"] | {name: state.get(name) for name in ("max_iterations", "stuck_detection")}
        status = state.get("execution_status", "")
        metrics = list((dig(state, "stats", "usage_to_metrics") or {}).values())
        yield _episode(events, config, metrics, source) | {
            "end_reason": _ENDINGS.get(status, status if status in ("finished", "error") else "unknown"),
            "metadata": {"uuid": state.get("id")},
            "defaults": {"env": "openhands"},
        }
    else:
        yield from (_evaluated(output, source) for output in source.records())


def _is_event(head: Json) -> bool:
    is_new = str(head.get("kind")).endswith("Event")
    return {"id", "source"} <= head.keys() and (
        is_new or {"action", "args"} <= head.keys() or {"observation", "extras"} <= head.keys()
    )


def _evaluated(output: Json, source: TraceFile) -> Episode:
    config, error, result = output.get("metadata") or {}, output.get("error"), output["test_result"] or {}
    events = (
        event for each in output["history"] or [] for event in (each if isinstance(each, list) else [each])
    )
    verdicts = (
        dig(output, "report", "resolved"),
        dig(result, "report", "resolved"),
        result.get("resolved"),
        result.get("score"),
    )
    ending = next(
        (ours for theirs, ours in _ENDINGS.items() if theirs in str(error).lower()),
        "error" if error else "finished",
    )
    solved = next((each for each in verdicts if isinstance(each, bool)), None)
    episode = _episode(events, config, [output.get("metrics") or {}], source)
    return episode | {
        "env": config.get("dataset"),
        "task_id": output["instance_id"],
        "answer": result.get("git_patch") or episode["answer"],
        "solved": solved,
        "end_reason": "unknown" if ending == "error" and solved is not None else ending,
        "error": error,
        "defaults": {"env": "openhands"},
    }


def _episode(events: Iterable[Json], config: Json, metrics: list[Json], source: TraceFile) -> Episode:
    """The totals are OpenHands's own, which count a condenser's calls too."""
    llm = config.get("llm") or config.get("llm_config") or {}
    usages = {each.get("response_id"): each for some in metrics for each in some.get("token_usages") or []}
    steps = _steps(events, usages, source)
    last = next((call for step in steps[-1:] for call in step.tool_calls if call.name == "finish"), None)
    return {
        "model": llm.get("model"),
        "scaffold": "openhands",
        "components": components_of(config, without=_RUN_DETAILS)
        | components_of(llm, without=_CLIENT_DETAILS)
        | {"agent": config.get("agent_class")},
        "steps": steps,
        "answer": dig(last.arguments, "message") if last else last_answer(steps),
        "cost_usd": known_sum(each.get("accumulated_cost") for each in metrics) or None,
        **{
            name: known_sum(dig(each, "accumulated_token_usage", name) for each in metrics) or None
            for name in ("prompt_tokens", "completion_tokens")
        },
    }


def _steps(events: Iterable[Json], usages: dict[str, Json], source: TraceFile) -> list[Step]:
    """Each call of a reply is an event of its own."""
    turns: dict[Any, tuple[Message, Json]] = {}
    for number, event in enumerate(events):
        message, reply_id, attempt = _read(event) if "kind" in event else _read_before_sdk(event)
        if message is None:
            source.tell("Passed over {n} of OpenHands's events that are no turns, such as changes of state.")
        elif reply_id in turns:
            reply = turns[reply_id][0]
            reply.parts = [*reply.parts, *(call for call in message.calls if call not in reply.calls)]
        else:
            usage = usages.get(reply_id or "", {}) if reply_id else {}
            counts = {name: usage[name] for name in ("prompt_tokens", "completion_tokens") if name in usage}
            turns[reply_id or number] = message, attempt | counts
    transcript = Transcript()
    for message, attempt in turns.values():
        transcript.add(message, **attempt)
    return transcript.steps()


def _read(event: Json) -> tuple[Message | None, str | None, Json]:
    reply_id = event.get("llm_response_id")
    match event["kind"]:
        case "SystemPromptEvent":
            return Message.of("system", dig(event, "system_prompt", "text")), None, {}
        case "MessageEvent":
            logged = event["llm_message"]
            text, reasoning = text_of(logged["content"]), logged.get("reasoning_content")
            return Message.of(logged["role"], text, reasoning=reasoning), reply_id, {}
        case "ActionEvent":
            text, reasoning = text_of(event.get("thought")) or None, event.get("reasoning_content")
            calls = [read_call(event["tool_call"])]
            return Message.of("assistant", text, calls, reasoning=reasoning), reply_id, {}
        case "ObservationEvent" | "AgentErrorEvent" | "UserRejectObservation":
            seen = event.get("observation") or {}
            text = text_of(seen.get("content") or event.get("error") or event.get("rejection_reason") or seen)
            result = ResultPart(text or "", event["tool_call_id"], is_error=seen.get("is_error", not seen))
            return Message("tool", [result]), None, {}
    return None, None, {}


def _read_before_sdk(event: Json) -> tuple[Message | None, str | None, Json]:
    """Before the SDK, an event was an `action` or an `observation`."""
    call = event.get("tool_call_metadata") or {}
    arguments = event.get("args") or {}
    action = event.get("action")
    is_agents = bool(action) and event["source"] == "agent"
    if action == "system" or (action == "message" and event["source"] == "user"):
        return Message.of("system" if action == "system" else "user", arguments.get("content")), None, {}
    if is_agents and dig(call, "model_response", "choices"):
        message, attempt = reply_in(call["model_response"])
        return message, call["model_response"].get("id"), attempt
    if action == "message":
        return Message.of("assistant", arguments.get("content")), None, {}
    if is_agents and action not in ("null", "condensation", "change_agent_state", "recall"):
        made = CallPart(call.get("function_name", action), arguments, call.get("tool_call_id"))
        return Message.of("assistant", arguments.get("thought") or None, [made]), None, {}
    if event.get("observation") not in (None, "null", "agent_state_changed", "recall"):
        result = ResultPart(
            event.get("content") or "", call.get("tool_call_id"), is_error=event["observation"] == "error"
        )
        return Message("tool", [result]), None, {}
    return None, None, {}
