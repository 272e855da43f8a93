"""The trajectories of SWE-agent (.traj) and of mini-swe-agent (.traj.json)."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ...schema.messages import Message, ResultPart
from ..transcript import Transcript
from ..wire.chat_completions import read_call, read_message, text_of
from .source import Episode, TraceFile, dig

SUFFIXES = (".traj",)

# The first that the exit status holds counts: "submitted (exit_cost)" ran out of money.
_END_REASONS = {
    "exit_cost": "budget",
    "exit_total_execution_time": "budget",
    "limitsexceeded": "budget",
    "timeexceeded": "budget",
    "context": "context_overflow",
    "format": "retries_exhausted",
    "exit_command_timeout": "tool_errors",
    "error": "error",
    "exit_api": "error",
    "interrupt": "aborted",
    "submitted": "finished",
    "exit_forfeit": "finished",
    "exit_command": "finished",
}


def recognise(source: TraceFile) -> bool:
    head = source.head
    return bool(
        dig(head, "history", 0, "role")
        or dig(head, "trajectory", 0, "action") is not None
        or {"trajectory", "history", "info"} <= head.keys()
        or str(head.get("trajectory_format")).startswith("mini-swe-agent")
    )


def read(source: TraceFile) -> Iterator[Episode]:
    for run in source.records():
        info = run.get("info") or {}
        config = run.get("replay_config") or info.get("config") or {}
        config = json.loads(config) if isinstance(config, str) else config
        stats, status = info.get("model_stats") or {}, str(info.get("exit_status")).lower()
        end_reason = next((ours for theirs, ours in _END_REASONS.items() if theirs in status), "unknown")
        yield {
            "task_id": run.get("instance_id") or dig(config, "problem_statement", "id"),
            "model": dig(config, "agent", "model", "name") or dig(config, "model", "model_name"),
            "scaffold": "mini-swe-agent" if "trajectory_format" in run else "swe-agent",
            "components": {
                "parser": dig(config, "agent", "tools", "parse_function", "type"),
                "temperature": dig(config, "agent", "model", "temperature"),
            },
            "steps": _transcript(run).steps(),
            # A submission is not a solution: only the benchmark's own evaluation can say.
            "answer": info.get("submission"),
            "end_reason": end_reason,
            "error": info["exit_status"] if end_reason == "error" else None,
            # A replayed or local model leaves zeros, which mean unknown.
            "prompt_tokens": stats.get("tokens_sent") or None,
            "completion_tokens": stats.get("tokens_received") or None,
            "cost_usd": stats.get("instance_cost") or None,
            "metadata": {"exit_status": info.get("exit_status")},
            "defaults": {"env": "swe-agent", "task_id": source.path.stem.removesuffix(".traj")},
        }


def _transcript(run: dict[str, Any]) -> Transcript:
    history = [
        {"tool_call_id": dig(message, "tool_call_ids", 0), **message}
        for message in run.get("history") or run.get("messages") or []
        if not message.get("is_demo") and message["role"] != "exit"
    ]
    opening = list(takewhile(lambda message: message["role"] != "assistant", history))
    transcript = Transcript(map(read_message, opening))
    if not run.get("trajectory"):
        for message in history[len(opening) :]:  # Without native calls, a command's output comes as the user.
            transcript.add(
                read_message({**message, "role": "tool"} if message["role"] == "user" else message)
            )
        return transcript
    # `trajectory` has each output whole, and `history` has the native calls.
    calls = defaultdict(list)
    for message in reversed(history):
        if message["role"] == "assistant":
            calls[message.get("action")].append(message.get("tool_calls"))
    for step in run["trajectory"]:
        action, thought = (step.get("action") or "").strip(), step.get("thought")
        if not action:
            role = "system" if (thought or "").startswith("Exit due to") else "assistant"
            transcript.add(Message.of(role, text_of(step.get("response") or thought)))
            continue
        command = [{"name": action.split()[0], "arguments": {"command": action}}]
        native = calls[step["action"]].pop() if calls[step["action"]] else None
        made = step.get("tool_calls") or native or command
        turn = transcript.add(Message.of("assistant", text_of(thought), map(read_call, made)))
        turn.action, turn.timing = action, {"tool_s": step.get("execution_time")}
        turn.attempts[0]["reply"] = step.get("response") or turn.attempts[0]["reply"]
        transcript.add(Message("tool", [ResultPart(text_of(step.get("observation")) or "")]))
    return transcript
