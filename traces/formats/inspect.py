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
from ..errors import UserError
from ..source import MAX_RECORD_BYTES, MAX_UNZIPPED_BYTES, Episode, NotTraces, TraceFile, dig, too_large
from ..transcript import UNSCORED, last_answer
from ..wire.chat_completions import text_of
from ..wire.response import Json
from .configuration import components_of
from .conversations import own_steps
from .inspect_steps import steps_of, usage_of

SUFFIXES = (".eval",)

_ZSTD = 93
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0, "yes": 1, "true": 1, "no": 0, "false": 0}
_LIMITS = {
    "message": "step_limit",
    "turn": "step_limit",
    "context": "context_overflow",
    "operator": "aborted",
}
# Settings that change how fast an eval runs or which tasks it plays, and not what it finds.
_OPERATIONAL = (
    "adaptive_connections",
    "max_retries",
    "retry_on_error",
    "timeout",
    "attempt_timeout",
    "stream_idle_timeout",
    "extra_headers",
    "limit",
    "sample_id",
    "sample_shuffle",
    "epochs",
    "epochs_reducer",
    "fail_on_error",
    "continue_on_fail",
    "score_on_error",
    "notification",
    "max_samples",
    "max_tasks",
    "max_subprocesses",
    "max_sandboxes",
    "max_dataset_memory",
    "sandbox_cleanup",
    "sandbox_prebuilt",
    "score_display",
    "acp_server",
)


def recognise(source: TraceFile) -> bool:
    return (_is_zip(source) and not source.is_workbook) or dig(source.head, "eval", "task") is not None


def read(source: TraceFile) -> Iterator[Episode]:
    log, n_solved, n_scored, scorer = {}, 0, 0, None
    for log, sample in _samples(source):
        episode = _episode(log, sample, source)
        yield episode
        outcome = dig(episode, "scores", -1)
        if outcome and outcome["solved"] is not None and episode["end_reason"] not in UNSCORED:
            scorer = outcome["scorer"]
            n_scored += 1
            n_solved += outcome["solved"]
    own = (
        each["metrics"]
        for each in dig(log, "results", "scores") or []
        if scorer in (each["name"], f"{each['scorer']}.{each['name']}")
    )
    theirs = next(
        (each[name]["value"] for each in own for name in ("accuracy", "mean") if name in each), None
    )
    if theirs is not None and 0 <= theirs <= 1 and abs(theirs - n_solved / n_scored) > 1e-6:
        source.tell(
            f"For {source.path.name}, Inspect reports {theirs:.3f} and the solve rate is "
            f"{n_solved / n_scored:.3f}. "
            "Here partial credit is no success, each epoch counts by itself, "
            "and invalidated samples are left out. "
            "--metric score goes by the scores."
        )


def _samples(source: TraceFile) -> Iterator[tuple[Json, Json]]:
    """Yield each sample with its log's header."""
    if not _is_zip(source):
        yield from ((source.head, sample) for sample in source.items("samples"))
        return
    with zipfile.ZipFile(source.path) as archive:
        members = {member.filename: member for member in archive.infolist()}  # The last of a name counts.
        # A log that is still being written has no header yet.
        if not (header := members.get("header.json") or members.get("_journal/start.json")):
            raise NotTraces(
                "it is a zip archive, but no Inspect log. Import the folder that it was made from."
            )
        if sum(member.file_size for member in members.values()) > MAX_UNZIPPED_BYTES:
            raise UserError(f"it unzips to more than the limit of {MAX_UNZIPPED_BYTES >> 30} GiB. Split it.")
        log = _unzip(archive, header)
        for name, member in members.items():
            if name.startswith("samples/") and name.endswith(".json"):
                if name.endswith("/sample.json"):
                    raise UserError("its samples are chunked. Import the log that it was converted from.")
                source.place = name
                yield log, _unzip(archive, member)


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


def _episode(log: Json, sample: Json, source: TraceFile) -> Episode:
    spec, question, target = log["eval"], sample["input"], sample.get("target")
    if isinstance(question, list):
        question = "\n".join(text_of(each["content"]) or "" for each in question if each["role"] == "user")
    steps = steps_of(sample, source)
    usages = [usage_of(each) for each in (sample.get("model_usage") or {}).values()]
    error, limit = dig(sample, "error", "message"), dig(sample, "limit", "type")
    scores = sample.get("scores") or {}
    edits = sum(len(each.get("history") or ()) for each in scores.values())
    if not error:
        end_reason = _LIMITS.get(limit, "budget") if limit else "finished"
    elif error.startswith("Cancelled"):
        end_reason = "aborted"
    else:  # Inspect counts any score that a sample has, as with `score_on_error`.
        end_reason = "unknown" if scores else "error"
    if invalidation := sample.get("invalidation"):
        end_reason = "skipped"
        error = f"It was invalidated: {invalidation.get('reason') or 'no reason is given'}"
        edits += 1
        source.tell(
            "{n} of Inspect's samples were invalidated, and are left out. Its own metrics still count them."
        )
    return {
        "env": spec["task"],
        "task_id": sample["id"],
        "sample": int(sample.get("epoch", 1)) - 1,
        "model": spec["model"],
        **_arm(log),
        "input": question,
        "gold": target[0] if isinstance(target, list) and len(target) == 1 else target,
        "answer": dig(sample, "output", "completion") or last_answer(own_steps(steps)),
        "steps": steps,
        "scores": _scores(scores, spec.get("headline_metric") or {}),
        "end_reason": end_reason,
        "error": error,
        "started_at": sample.get("started_at"),
        "duration_s": sample.get("working_time"),
        **{
            name: known_sum(each[name] for each in usages)
            for name in ("prompt_tokens", "completion_tokens", "cost_usd")
        },
        # A retried eval copies its finished samples, which keep their uuid.
        "metadata": {
            **(sample.get("metadata") or {}),
            "uuid": sample.get("uuid") or spec.get("run_id"),
            "score_edits": edits or None,
        },
        "solved_at_one": True,
    }


def _arm(log: Json) -> Episode:
    """Beside arguments, the plan's parameters begin with `plan.`, as they often just follow from those."""
    spec, plan = log["eval"], dig(log, "plan", "steps") or []
    arguments, parameters = {**(spec.get("task_args") or {}), **(spec.get("solver_args") or {})}, {}
    for step in plan:
        for name, value in (step.get("params") or {}).items():
            if name not in arguments or arguments[name] != value:
                parameters[f"{step['solver']}.{name}" if name in parameters else name] = value
    settings = {
        **(spec.get("config") or {}),
        **(spec.get("model_generate_config") or {}),
        **(dig(log, "plan", "config") or {}),
    }
    settings |= {
        "base_url": spec.get("model_base_url"),
        "sandbox": spec.get("sandbox"),
        "task_version": spec.get("task_version") or None,
    }
    roles = dict(spec.get("model_roles") or {})
    for name, role in roles.items():
        if isinstance(role, dict) and components_of(role).keys() <= {"model"}:
            roles[name] = role.get("model")
    return {
        "scaffold": spec.get("solver") or "+".join(step["solver"] for step in plan),
        "components": components_of(settings, without=_OPERATIONAL)
        | components_of(spec.get("model_args"), "model_args.")
        | components_of(roles, "role.")
        | components_of(parameters, "plan." if arguments else "")
        | {name: value for name, value in arguments.items() if value is not None},
    }


def _scores(scores: Json, headline: Json) -> list[Json]:
    """Inspect's headline score, by default its first, goes last, where an episode's outcome stands."""
    found = []
    for scorer, score in scores.items():
        values = score.get("value")
        by_key = values if isinstance(values, dict) else {None: values}
        for key, value in by_key.items():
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
