"""The rollouts that Codex keeps of its sessions."""

import re
from collections.abc import Iterator
from itertools import groupby

from ...schema.messages import Message
from ..source import Episode, TraceFile, dig
from ..transcript import Transcript
from ..wire.formats import RESPONSES
from ..wire.response import Json
from .configuration import components_of

# What Codex itself says in the user's name.
_CONTEXT = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|skill)|# AGENTS\.md instructions)"
)
_NO_SETTINGS = (
    "model",
    "root_turn_id",
    "current_date",
    "timezone",
    "permission_profile",
    "workspace_roots",
)
_ENDINGS = {"task_complete": "finished", "turn_aborted": "aborted"}
_USAGE = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "reused_tokens": "cached_input_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
}


def recognise(source: TraceFile) -> bool:
    return source.head.get("type") == "session_meta" and "payload" in source.head


def read(source: TraceFile) -> Iterator[Episode]:
    session, context, total, ending = source.head["payload"], {}, None, "unknown"
    items: list[Json] = []
    messages: list[Message] = []
    usages: list[Json] = []
    for record in source.records():
        kind, payload = record.get("type"), record.get("payload") or {}
        if kind == "response_item":
            items.append(payload)
        elif kind == "turn_context":
            context = context or payload
        elif payload.get("type") == "token_count":
            # The count is repeated whenever a rate limit changes.
            if (info := payload.get("info")) and info["total_token_usage"] != total:
                total = info["total_token_usage"]
                usages.append(info["last_token_usage"])
                messages += _messages(items, is_one_reply=True)
                items = []
        elif payload.get("type") in _ENDINGS:
            ending = "error" if payload.get("error") else _ENDINGS[payload["type"]]
        elif kind != "session_meta":
            source.tell("Passed over {n} of Codex's records that only repeat a turn, or are none.")
    transcript, counts = Transcript(), iter(usages)
    for message in [*messages, *_messages(items, is_one_reply=False)]:
        usage = next(counts, {}) if message.role == "assistant" else {}
        is_context = message.role == "user" and _CONTEXT.match(message.text or "")
        said = Message.of("system", message.text) if is_context else message
        transcript.add(said, **{ours: usage.get(theirs) for ours, theirs in _USAGE.items()})
    if dig(session, "source", "subagent"):
        source.tell("{n} rollouts are of sub-agents. Each is an episode of the scaffold codex-subagent.")
    yield {
        "model": context.get("model"),
        "scaffold": "codex-subagent" if dig(session, "source", "subagent") else "codex",
        "components": components_of(context, without=_NO_SETTINGS) | {"version": session.get("cli_version")},
        "steps": transcript.steps(),
        "end_reason": ending,
        "started_at": session.get("timestamp"),
        **{
            name: sum(each.get(_USAGE[name], 0) for each in usages) or None
            for name in ("prompt_tokens", "completion_tokens")
        },
        "metadata": {"uuid": session.get("id")},
        "defaults": {"env": "codex"},
    }


def _messages(items: list[Json], *, is_one_reply: bool) -> list[Message]:
    """A result is logged as soon as it is there, which may be before the same reply's next call."""
    if is_one_reply:
        stretches = groupby(items, lambda item: item.get("role", "assistant") == "assistant")
        items = [
            item
            for _, some in stretches
            for item in sorted(some, key=lambda each: each["type"].endswith("_output"))
        ]
    return RESPONSES.read_request({"input": items})
