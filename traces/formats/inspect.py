"""The logs of Inspect AI: .json, and .eval, which is a zip of JSON files."""

import copy
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ...schema.base import known_sum
from ...schema.messages import CallPart, Message, ResultPart
from ..errors import UserError
from ..transcript import Transcript, last_answer
from ..wire.chat_completions import text_of
from .columns import time_of
from .limits import MAX_RECORD_BYTES, MAX_UNZIPPED_BYTES, too_large
from .source import Episode, NotTraces, TraceFile, dig

Json = dict[str, Any]

SUFFIXES = (".eval",)

_ZSTD = 93
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0, "yes": 1, "true": 1, "no": 0, "false": 0}
_LIMITS = {
    "message": "step_limit",
    "turn": "step_limit",
    "context": "context_overflow",
    "operator": "aborted",
}
# Settings that change how fast an eval runs, and not what it finds.
_OPERATIONAL = ("max_connections", "adaptive_connections", "max_retries", "timeout", "attempt_timeout")


def recognise(source: TraceFile) -> bool:
    return (_is_zip(source) and not source.is_workbook) or dig(source.head, "eval", "task") is not None


def read(source: TraceFile) -> Iterator[Episode]:
    if not _is_zip(source):
        yield from (_episode(source.head, sample) for sample in source.items("samples"))
        return
    with zipfile.ZipFile(source.path) as archive:
        members = {member.filename: member for member in archive.infolist()}  # The last of a name counts.
        # A log that is still being written has no header yet.
        if not (header := members.get("header.json") or members.get("_journal/start.json")):
            raise NotTraces("it is a zip file, but not an Inspect log. Unpack it, and import the folder.")
        if sum(member.file_size for member in members.values()) > MAX_UNZIPPED_BYTES:
            raise UserError(f"it unzips to more than the limit of {MAX_UNZIPPED_BYTES >> 30} GiB. Split it.")
        log = _unzip(archive, header)
        for name, member in members.items():
            if name.startswith("samples/") and name.endswith(".json"):
                if name.endswith("/sample.json"):
                    raise UserError("its samples are chunked. Import the log that it was converted from.")
                source.place = name
                yield _episode(log, _unzip(archive, member))


def _is_zip(source: TraceFile) -> bool:
    return source.start.startswith(b"PK\x03\x04") or source.path.suffix.lower() in SUFFIXES


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Json:
    if member.file_size > MAX_RECORD_BYTES:
        raise too_large(f"{member.filename}, unzipped,")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTD):
        raise UserError(f"{member.filename} is not compressed as Inspect does it. Import the original log.")
    if member.compress_type != _ZSTD:
        with archive.open(member) as file:
            return json.loads(file.read(member.file_size))
    # zipfile reads zstd only from Python 3.14, so it hands over the bytes as they are stored.
    stored: Any = copy.copy(member)
    stored.compress_type, stored.file_size, stored.CRC = zipfile.ZIP_STORED, member.compress_size, None
    with archive.open(stored) as file:
        data = pa.CompressedInputStream(file, "zstd").read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {member.filename}")
    return json.loads(data)


def _episode(log: Json, sample: Json) -> Episode:
    spec, asked, target = log["eval"], sample["input"], sample.get("target")
    if isinstance(asked, list):
        asked = "\n".join(text_of(each["content"]) or "" for each in asked if each["role"] == "user")
    steps = _transcript(sample).steps()
    usages = [_usage(each) for each in (sample.get("model_usage") or {}).values()]
    error, limit = dig(sample, "error", "message"), dig(sample, "limit", "type")
    end_reason = _LIMITS.get(limit, "budget") if limit else "finished"
    if error:
        end_reason = "aborted" if error.startswith("Cancelled") else "error"
    return {
        "env": spec["task"],
        "task_id": sample["id"],
        "sample": int(sample.get("epoch", 1)) - 1,
        "model": spec["model"],
        **_arm(log),
        "input": asked,
        "gold": target[0] if isinstance(target, list) and len(target) == 1 else target,
        "answer": dig(sample, "output", "completion") or last_answer(steps),
        "steps": steps,
        "scores": _scores(sample.get("scores") or {}, spec.get("headline_metric") or {}),
        "end_reason": end_reason,
        "error": error,
        "started_at": sample.get("started_at"),
        "duration_s": sample.get("working_time"),
        **{
            name: known_sum(each[name] for each in usages)
            for name in ("prompt_tokens", "completion_tokens", "cost_usd")
        },
        # A retried eval copies its finished samples, which keep their uuid.
        "metadata": {**(sample.get("metadata") or {}), "uuid": sample.get("uuid") or spec.get("run_id")},
    }


def _arm(log: Json) -> Episode:
    """The plan follows from the arguments, so it counts only where there are none: one switch, one factor."""
    spec, plan = log["eval"], dig(log, "plan", "steps") or []
    arguments = {**(spec.get("task_args") or {}), **(spec.get("solver_args") or {})}
    if not arguments:
        for step in plan:
            for name, value in (step.get("params") or {}).items():
                arguments[f"{step['solver']}.{name}" if name in arguments else name] = value
    settings = {**(dig(log, "plan", "config") or {}), **(spec.get("model_generate_config") or {})}
    settings |= {name: value for name, value in (spec.get("config") or {}).items() if name.endswith("_limit")}
    return {
        "scaffold": spec.get("solver") or "+".join(step["solver"] for step in plan),
        "components": {name: value for name, value in settings.items() if name not in _OPERATIONAL}
        | arguments,
    }


def _transcript(sample: Json) -> Transcript:
    events = [event for event in sample.get("events") or [] if event.get("event") == "model"]
    by_reply = {dig(event, "output", "choices", 0, "message", "id"): event for event in events}
    transcript = Transcript()
    for message in sample.get("messages") or []:
        event = by_reply.get(message["id"], {}) if message.get("id") else {}
        output = event.get("output") or {}
        cut = dig(output, "choices", 0, "stop_reason") == "max_tokens"
        turn = transcript.add(
            _message(message, sample.get("attachments") or {}),
            **_usage(output.get("usage") or {}),
            verdict="truncated" if cut else "accepted",
            served_by=output.get("model"),
        )
        if event:
            turn.timing = {"started_at": time_of(event["timestamp"]), "model_s": output.get("time")}
    return transcript


def _message(message: Json, attachments: dict[str, str]) -> Message:
    def resolved(text: str) -> str:
        return attachments.get(text.removeprefix("attachment://"), text)

    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    said = [{**part, "text": resolved(part["text"])} if "text" in part else part for part in parts]
    is_exemplar = message["role"] == "assistant" and message.get("source") == "input"
    text = text_of([part for part in said if part["type"] != "reasoning"]) or dig(message, "error", "message")
    if message["role"] == "tool":
        result = ResultPart(text or "", message.get("tool_call_id"), is_error=bool(message.get("error")))
        return Message("tool", [result])
    reasoning = "\n".join(
        resolved((part.get("summary") if part.get("redacted") else part["reasoning"]) or "")
        for part in parts
        if part["type"] == "reasoning"
    )
    calls = [
        CallPart(call["function"], call.get("arguments"), call["id"])
        for call in message.get("tool_calls") or []
    ]
    return Message.of("system" if is_exemplar else message["role"], text_of(text), calls, reasoning=reasoning)


def _usage(usage: Json) -> Json:
    prompt, completion = usage.get("input_tokens"), usage.get("output_tokens")
    cached = (usage.get("input_tokens_cache_read") or 0) + (usage.get("input_tokens_cache_write") or 0)
    # Inspect now counts cached tokens apart from the input. Older logs had them inside it.
    if prompt is not None and prompt + cached + (completion or 0) <= usage.get("total_tokens", 0):
        prompt += cached
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "reused_tokens": usage.get("input_tokens_cache_read"),
        "cost_usd": usage.get("total_cost"),
    }


def _scores(scores: Json, headline: Json) -> list[Json]:
    """Inspect's headline score, by default its first, goes last, where an episode's outcome stands."""
    found = []
    for scorer, score in scores.items():
        values = score.get("value")
        for key, value in values.items() if isinstance(values, dict) else [(None, values)]:
            number = _number(value)
            is_named = headline.get("scorer") in (None, scorer)
            is_headline = is_named and headline.get("score") in (None, key, scorer)
            fields = {"score": number, "solved": None if number is None else number >= 1}
            name = f"{scorer}.{key}" if key else scorer
            found.append((is_headline, {"scorer": name, "feedback": score.get("explanation"), **fields}))
    return [score for _, score in sorted(found, key=lambda pair: not pair[0])][::-1]


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        number = float(_GRADES.get(value, _GRADES.get(str(value).lower(), value)))
        return number if math.isfinite(number) else None
    return None
