"""The results of tau-bench (an array of episodes) and of tau2-bench (`simulations`)."""

import re
from collections.abc import Iterator
from typing import Any

from ..source import Episode, TraceFile, dig
from ..transcript import Transcript
from ..wire.chat_completions import read_message
from .configuration import components_of

# The first tau-bench names its model only in the file's name: as its runner writes it, or as published.
_RUN_NAME = re.compile(r"(?P<scaffold>tool-calling|act|react|few-shot)-(?P<model>.+?)-\d+(\.\d+)?_range_")
_DOMAIN = re.compile(r"[-_ ]?(airline|retail)", re.IGNORECASE)
_NO_SETTINGS = ("agent_info", "user_info", "environment_info", "git_commit", "num_trials")
_END_REASONS = {
    "user_stop": "finished",
    "agent_stop": "finished",
    "max_steps": "step_limit",
    "too_many_errors": "tool_errors",
    "timeout": "budget",
    "context_window_exceeded": "context_overflow",
    "agent_error": "invalid_action",
    "infrastructure_error": "error",
    "unexpected_error": "error",
}


def recognise(source: TraceFile) -> bool:
    keys = source.head.keys()
    return {"task_id", "reward", "traj"} <= keys or {"simulations", "info"} <= keys


def read(source: TraceFile) -> Iterator[Episode]:
    if "simulations" in source.head:
        return (_simulation(each, source.head["info"]) for each in source.items("simulations"))
    return (_episode(each, source.path.stem) for each in source.records())


def _episode(result: dict[str, Any], name: str) -> Episode:
    info, run = result.get("info") or {}, _RUN_NAME.match(name)
    domain = _DOMAIN.search(f"{name} {dig(result, 'traj', 0, 'content')}"[:400])
    # The environment gives no `reward_info` when the turns run out.
    end_reason = "step_limit" if "reward_info" in info and not info["reward_info"] else "finished"
    return {
        "task_id": result["task_id"],
        "sample": result.get("trial"),
        "input": dig(info, "task", "instruction"),
        "gold": dig(info, "task", "actions"),
        "messages": result["traj"],
        "end_reason": "error" if info.get("error") else end_reason,
        "error": info.get("error"),
        **_outcome(result["reward"]),
        "defaults": {
            "env": f"tau-{domain[1].lower()}" if domain else "tau-bench",
            "model": run["model"] if run else _DOMAIN.sub("", name) or None,
            "scaffold": run and run["scaffold"],
        },
    }


def _simulation(result: dict[str, Any], info: dict[str, Any]) -> Episode:
    transcript, theirs = Transcript(), set()
    for outer in result.get("messages") or []:
        for message in outer.get("tool_messages") or [outer]:
            if message["role"] == "user":  # The simulated user has tools too, and they are not the agent's.
                theirs = {call["id"] for call in message.get("tool_calls") or []}
            if message["role"] != "tool" or message.get("id") not in theirs:
                transcript.add(
                    read_message(
                        {**message, "tool_call_id": message.get("id"), "is_error": message.get("error")}
                    ),
                    prompt_tokens=dig(message, "usage", "prompt_tokens"),
                    completion_tokens=dig(message, "usage", "completion_tokens"),
                    cost_usd=message.get("cost"),
                )
    return {
        "env": f"tau2-{dig(info, 'environment_info', 'domain_name')}",
        "task_id": result["task_id"],
        "sample": result.get("trial"),
        "input": None,  # The user's opening words differ from trial to trial.
        "model": dig(info, "agent_info", "llm"),
        "scaffold": dig(info, "agent_info", "implementation"),
        "components": {
            **components_of(info, without=_NO_SETTINGS),
            **components_of(dig(info, "agent_info", "llm_args")),
            **components_of(info.get("user_info"), "user.", without=["llm"]),
            **components_of(info.get("environment_info"), without=["domain_name"]),
            "user_model": dig(info, "user_info", "llm"),
        },
        "steps": transcript.steps(),
        "end_reason": _END_REASONS.get(result.get("termination_reason") or "", "unknown"),
        "started_at": result.get("start_time"),
        "duration_s": result.get("duration"),
        "cost_usd": result.get("agent_cost"),
        **_outcome(dig(result, "reward_info", "reward")),
    }


def _outcome(reward: float | None) -> Episode:
    return {} if reward is None else {"score": reward, "solved": abs(float(reward) - 1) <= 1e-6}
