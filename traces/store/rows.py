"""Turn records into flat rows, and back."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ...schema import Arm, Attempt, Module, Score, Step, Task, Timing, ToolCall, Trajectory
from ...schema.base import Record, to_json
from ...schema.run import Design, Run
from ..redaction import Redactor

Row = dict[str, Any]
R = TypeVar("R", bound=Record)


def run_row(run: Run) -> Row:
    as_json = {name: to_json(getattr(run, name)) for name in ("config", "levels", "replay_needs")}
    maps = {name: _map(getattr(run, name)) for name in ("environment", "added_components")}
    return {**vars(run), **as_json, **maps}


def design_row(design: Design, run_id: str) -> Row:
    row = design.model_dump()
    return row | {name: to_json(row[name]) for name in ("contrasts", "pieces", "cuts")} | {"run_id": run_id}


def arm_rows(arm: Arm, run_id: str) -> Iterator[tuple[str, Row]]:
    names = ("components", "tags", "fingerprints", "revisions", "adjustments", "files", "neutral")
    maps = {name: _map(getattr(arm, name)) for name in names}
    yield "arms", {**vars(arm), **maps, "run_id": run_id}
    for index, module in enumerate(arm.modules):
        yield "modules", {**vars(module), "arm_id": arm.arm_id, "run_id": run_id, "module_index": index}


def score_rows(trajectory_id: str, scores: list[Score], run_id: str) -> Iterator[tuple[str, Row]]:
    for index, score in enumerate(scores):
        place = {"trajectory_id": trajectory_id, "run_id": run_id, "score_index": index}
        yield "scores", vars(score) | place


def step_rows(trajectory_id: str, steps: Sequence[Step]) -> Iterator[tuple[str, Row]]:
    for number, step in enumerate(steps):
        place = {"trajectory_id": trajectory_id, "step": number}
        shown = {"shown_whole": True, "shown": None} if step.shown == step.observation else {}
        yield "steps", {**vars(step), **vars(step.timing), **place, "shown_whole": False, **shown}
        for index, call in enumerate(step.tool_calls):
            stored = {"arguments": to_json(call.arguments), **_result_in(step.observation, call.result)}
            yield "tool_calls", {**vars(call), **place, **stored, "call_index": index}
        for index, attempt in enumerate(step.attempts):
            yield "attempts", {**vars(attempt), **place, "attempt": index}


def trajectory_rows(trajectory: Trajectory, run_id: str, redactor: Redactor) -> Iterator[tuple[str, Row]]:
    """Yield (table, row). A row may hold more keys than its table has columns."""
    yield from step_rows(trajectory.trajectory_id, redactor.steps(trajectory.steps))
    yield from score_rows(trajectory.trajectory_id, trajectory.scores, run_id)
    # The labels and the outcome are repeated here, so that this table alone gives a solve rate.
    outcome = vars(trajectory.outcome) if trajectory.outcome else {}
    outcome = {**outcome, "solved": trajectory.solved}
    row = {**outcome, **vars(trajectory.arm), **vars(trajectory.task), **vars(trajectory)}
    maps = {name: _map(getattr(trajectory, name)) for name in ("metadata", "acted", "side_effects")}
    yield "trajectories", {**row, "run_id": run_id, **maps}


def arm_from(row: Row, modules: list[Row]) -> Arm:
    return _record(Arm, row, modules=[_record(Module, module) for module in modules])


def trajectory_from(row: Row, arm: Arm, parts: Mapping[str, list[Row]]) -> Trajectory:
    """Rebuild a trajectory from its rows, which are in order."""
    calls, attempts = defaultdict(list), defaultdict(list)
    observations = {step["step"]: step["observation"] for step in parts["steps"]}
    for call in parts["tool_calls"]:
        result = _result_of(call, observations.get(call["step"]))
        calls[call["step"]].append(
            _record(ToolCall, call, arguments=json.loads(call["arguments"]), result=result)
        )
    for attempt in parts["attempts"]:
        attempts[attempt["step"]].append(_record(Attempt, attempt))
    steps = [
        _record(
            Step,
            step,
            timing=_record(Timing, step),
            tool_calls=calls[step["step"]],
            attempts=attempts[step["step"]],
        )
        for step in parts["steps"]
    ]
    scores = [_record(Score, score) for score in parts["scores"]]
    return _record(Trajectory, row, arm=arm, task=_record(Task, row), steps=steps, scores=scores)


def _record(kind: type[R], row: Row, **given: Any) -> R:
    return kind(**{name: row[name] for name in kind.model_fields if row.get(name) is not None} | given)


def _result_in(observation: str | None, result: str | None) -> Row:
    """Point into the observation where it holds the result, so that the text is stored once."""
    if not observation or not result or (start := observation.find(result)) < 0:
        return {}
    return {"result": None, "result_start": start + 1, "result_length": len(result)}


def _result_of(call: Row, observation: str | None) -> str | None:
    if call["result_start"] is None or observation is None:
        return call["result"]
    return observation[call["result_start"] - 1 :][: call["result_length"]]


def _map(mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    # DuckDB compares maps in order.
    return sorted(mapping.items())
