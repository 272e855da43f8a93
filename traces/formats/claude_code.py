"""The transcripts that Claude Code keeps of its sessions, and what it prints as `stream-json`."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from ...schema.messages import Message
from ..source import Episode, TraceFile, dig
from ..tables.columns import time_of
from ..transcript import first_input, last_answer
from ..wire.formats import MESSAGES
from ..wire.response import Json
from .configuration import components_of
from .conversations import Threads, own_steps, reply_in

_SETTINGS = ("version", "claude_code_version", "effort", "permissionMode", "output_style")
_NO_MODEL = "<synthetic>"


def recognise(source: TraceFile) -> bool:
    head = source.head
    is_transcript = bool({"sessionId", "leafUuid", "messageId"} & head.keys())
    is_stream = {"session_id", "subtype"} <= head.keys()
    return isinstance(head.get("type"), str) and (is_transcript or is_stream) and "traceId" not in head


def owner(path: Path) -> Path | None:
    """A sub-agent's file is read with its session's."""
    if "subagents" in path.parts:
        return Path(f"{Path(*path.parts[: path.parts.index('subagents')])}.jsonl")
    return _sessions_beside(path.parent).get(path) if path.name.startswith("agent-") else None


def read(source: TraceFile) -> Iterator[Episode]:
    beside = (
        path for path, session in _sessions_beside(source.path.parent).items() if session == source.path
    )
    subagent_files = [*sorted((source.path.with_suffix("") / "subagents").rglob("*.jsonl")), *beside]
    turns: dict[Any, Json] = {}
    facts: Json = {}
    offered: Json = {}
    for record in chain(source.records(), *(TraceFile(path).records() for path in subagent_files)):
        facts = {
            name: record[name] for name in (*_SETTINGS, "sessionId", "session_id") if name in record
        } | facts
        if record.get("subtype") == "init":
            offered = {name: record.get(name) for name in ("tools", "mcp_servers")}
        elif record.get("type") in ("user", "assistant") and record.get("message"):
            _merge(turns, record)
        elif cost := record.get("totalCostUSD") or record.get("total_cost_usd"):
            facts["cost_usd"] = None if record.get("hasUnknownModelCost") else cost
        else:
            source.tell("Passed over {n} of Claude Code's records that are no turns, such as reminders.")
    if not turns:
        return
    ordered = list(turns.values())
    if subagent_files:
        ordered.sort(key=lambda record: record.get("timestamp", ""))
    threads = Threads()
    for record in ordered:
        _add(threads, record)
    steps = threads.steps()
    own = [record for record in ordered if _thread(record) is None]
    models = (step.attempts[0].served_by for step in own_steps(steps) if step.attempts)
    has_failed = bool(own and own[-1].get("isApiErrorMessage"))
    yield {
        "model": next(filter(None, models), None),
        "scaffold": "claude-code",
        "components": components_of({name: facts.get(name) for name in _SETTINGS} | offered),
        "steps": steps,
        "input": first_input(own_steps(steps) or steps),
        "answer": last_answer(own_steps(steps)),
        "started_at": ordered[0].get("timestamp"),
        "cost_usd": facts.get("cost_usd"),
        **({"end_reason": "error", "error": own_steps(steps)[-1].observation} if has_failed else {}),
        "metadata": {"uuid": facts.get("sessionId") or facts.get("session_id")},
        "defaults": {"env": "claude-code"},
    }


def _merge(turns: dict[Any, Json], record: Json) -> None:
    """Each block of a reply has a line of its own, with the whole reply's usage so far."""
    message, line = record["message"], record.get("uuid") or len(turns)
    reply_id = message.get("id") if record["type"] == "assistant" else None
    first = turns.setdefault((_thread(record), reply_id or line), record | {"lines": {line}})
    if line not in first["lines"]:
        first["lines"].add(line)
        first["message"] = message | {"content": [*first["message"]["content"], *message["content"]]}


def _thread(record: Json) -> str | None:
    if call_id := record.get("parent_tool_use_id"):
        return call_id
    return record.get("agentId", "side") if record.get("isSidechain") else None


def _add(threads: Threads, record: Json) -> None:
    message, thread = record["message"], _thread(record)
    if record["type"] == "assistant" and message.get("model") != _NO_MODEL:
        if isinstance(message["content"], str):
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        reply, attempt = reply_in(message)
        threads.add(reply, thread, **attempt).timing["started_at"] = time_of(record.get("timestamp"))
        return
    is_harness = record["type"] == "assistant" or record.get("isMeta") or record.get("isCompactSummary")
    for turn in MESSAGES.read_request({"messages": [{"role": record["type"]} | message]}):
        threads.add(Message.of("system", turn.text) if is_harness and turn.role != "tool" else turn, thread)


@lru_cache(1)
def _sessions_of(paths: tuple[Path, ...]) -> dict[Path, Path]:
    heads = {path: TraceFile(path).head_or_empty for path in paths}
    return {
        path: path.with_name(f"{Path(str(dig(head, 'sessionId'))).name}.jsonl")
        for path, head in heads.items()
    }


def _sessions_beside(folder: Path) -> dict[Path, Path]:
    """Older versions keep a sub-agent's file beside that of its session."""
    return _sessions_of(tuple(sorted(folder.glob("agent-*.jsonl"))))
