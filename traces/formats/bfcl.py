"""The Berkeley Function Calling Leaderboard's files.

A score file lists only the failures of its result file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...schema.base import cell, known_sum
from ...schema.messages import CallPart, Message
from ..errors import UserError
from ..source import Episode, TraceFile
from ..transcript import Transcript
from ..wire.response import Json

_NAME = re.compile(r"BFCL_v\d+_(?P<set>.+)_(score|result)")


def recognise(source: TraceFile) -> bool:
    head = source.head
    is_result = {"id", "result"} <= head.keys() and bool(
        "input_token_count" in head or _NAME.fullmatch(source.path.stem)
    )
    return is_result or {"accuracy", "correct_count", "total_count"} <= head.keys()


def owner(path: Path) -> Path | None:
    return _twin(path, "result", "score")


def read(source: TraceFile) -> Iterator[Episode]:
    named, header = _NAME.fullmatch(source.path.stem), source.head
    if is_scored := "total_count" in header:
        failures = {each["id"]: each for each in source.records() if "id" in each}
        beside = _twin(source.path, "score", "result")
        if beside:
            results = list(TraceFile(beside).records())
        else:
            results = _counted(failures, header, named and named["set"], source)
        if len(results) != header["total_count"] or len(results) - len(failures) != header["correct_count"]:
            raise UserError(
                f"it counts {header['correct_count']} right of {header['total_count']}, "
                f"which does not fit its {len(failures)} failures and {len(results)} results. "
                "Run `bfcl evaluate` again."
            )
    else:
        failures, results = {}, source.records()
        source.tell(
            "{n} of BFCL's result files have no score file, so they have no outcomes. Run `bfcl evaluate`."
        )
    folders = source.path.absolute().parts[:-1]
    below = [folders[at + 1] for at in range(len(folders) - 1) if folders[at] in ("score", "result")]
    model = next((each["model_name"] for each in failures.values() if "model_name" in each), None)
    for result in results:
        failure = failures.get(result["id"], {})
        reply = result.get("result", failure.get("model_result_raw"))
        verdict = {
            "scorer": "bfcl",
            "solved": not failure,
            "score": float(not failure),
            "feedback": cell(failure.get("error")) or None,
        }
        yield {
            "env": "bfcl",
            "task_id": result["id"],
            "kind": re.sub(r"_[\d-]+$", "", result["id"]),
            "model": model,
            "steps": Transcript(map(_reply, _replies(reply, result))).steps(),
            "gold": cell(failure.get("possible_answer")),
            "scores": [verdict] if is_scored else [],
            "end_reason": "finished",
            "prompt_tokens": _total(result.get("input_token_count")),
            "completion_tokens": _total(result.get("output_token_count")),
            "duration_s": _total(result.get("latency")),
            "defaults": {"model": below[-1] if below else None},
        }


def _twin(path: Path, own: str, other: str) -> Path | None:
    """A score file and its result file lie in one folder, or at the same place under `result` and `score`."""
    if not path.name.endswith(f"_{own}.json"):
        return None
    name, folders = path.name.removesuffix(f"{own}.json") + f"{other}.json", path.absolute().parent.parts
    mirrors = (
        Path(*folders[:at], other, *folders[at + 1 :]) for at, each in enumerate(folders) if each == own
    )
    return next(filter(Path.is_file, (folder / name for folder in (path.parent, *mirrors))), None)


def _counted(failures: Json, header: Json, named: str | None, source: TraceFile) -> list[Json]:
    """Most sets number their tasks from 0, which gives the ids of those that passed."""
    prefix = next(iter(failures), f"{named or source.path.stem}_0").rpartition("_")[0]
    ids = [f"{prefix}_{number}" for number in range(min(header["total_count"], 1_000_000))]
    if prefix.startswith("live") or not failures.keys() <= set(ids):
        raise UserError(
            "it lists only the tasks that failed, and the others' ids cannot be told from them. "
            "Put its result file beside it, or keep BFCL's folders score and result side by side."
        )
    source.tell(
        "{n} of BFCL's score files have no result file, so their tasks are taken to be numbered from 0."
    )
    return [{"id": each} for each in ids]


def _replies(reply: Any, result: Json) -> list[Any]:
    """A task of several turns has a list of replies for each."""
    if isinstance(result.get("input_token_count"), list) and isinstance(reply, list):
        return [each for turn in reply for each in turn]
    return [] if reply is None else [reply]


def _reply(reply: Any) -> Message:
    if isinstance(reply, list) and all(isinstance(each, dict) for each in reply):
        return Message("assistant", [CallPart(*pair) for each in reply for pair in each.items()])
    return Message.of("assistant", cell(reply))


def _total(counts: Any) -> float | None:
    return known_sum(map(_total, counts)) if isinstance(counts, list) else counts
