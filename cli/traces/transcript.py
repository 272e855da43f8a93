"""One episode, or two, as a terminal shows them."""

import json
from itertools import groupby
from typing import Any

from ...schema import Step, Trajectory
from ...traces import UserError
from .layout import Row, one_line, print_field, say

_INDENT = 16


def print_transcript(episode: Trajectory) -> None:
    _print_fields(_summary(episode) | {"input": episode.task.input, "gold": episode.task.gold})
    for number, step in enumerate(episode.steps):
        print()
        say(_step_title(number, step))
        for index, attempt in enumerate(step.attempts):
            if attempt.verdict != "accepted":
                print_field("  rejected", f"attempt {index}, {attempt.verdict}: {attempt.reply}", _INDENT)
        _print_fields(_step_fields(step), margin="  ")
    print()
    _print_fields(_ending(episode))


def print_comparison(first: Trajectory, second: Trajectory, differences: list[Row]) -> None:
    """`differences` are the rows of the macro `_step_differences`."""
    a, b = (_summary(each) | _settings(each) | _ending(each) for each in (first, second))
    for name in a | b:
        if name not in ("components", "tags") and (a.get(name) != b.get(name) or name == "task"):
            _print_sides(name, a.get(name), b.get(name))
    print()
    if not differences:
        return say(f"Their {len(first.steps)} steps are the same." if first.steps else "They have no steps.")
    parting = differences[0]
    for number, step in enumerate(first.steps[: parting["step"]]):
        say(f"Step {number}, the same: {one_line(step.action or step.observation or step.thought or '', 60)}")
    where = (
        "one has ended"
        if parting["field"] == "source" and None in (parting["first"], parting["second"])
        else None
    )
    say(
        f"They diverge at step {parting['step']}, "
        + (f"where {where}." if where else f"in `{parting['field']}`.")
    )
    for number, fields in groupby(differences, lambda row: row["step"]):
        print(f"\nStep {number}")
        sides = [
            _step_fields(each.steps[number]) if number < len(each.steps) else {} for each in (first, second)
        ]
        changed = {row["field"] for row in fields}
        for name in ("thought", "action", "observation", "shown"):
            texts = [side.get(name) for side in sides]
            if name == "shown" and name in changed and any(texts) and all(sides):
                texts = [text or "(the whole observation)" for text in texts]
            _print_sides(f"  {name}", *texts)


def request_of(episode: Trajectory, step: int, attempt: int | None) -> dict[str, Any]:
    if step >= len(episode.steps):
        raise UserError(f"There is no step {step}: the episode has {len(episode.steps)}, numbered from 0.")
    if attempt is not None and attempt >= (count := len(episode.steps[step].attempts)):
        raise UserError(f"There is no attempt {attempt}: step {step} has {count}, numbered from 0.")
    if (request := episode.request(step, -1 if attempt is None else attempt)) is None:
        raise UserError(
            f"No request was recorded at step {step}. Choose a step of the model in a run of ours."
        )
    return request


def _print_fields(fields: Row, margin: str = "") -> None:
    for name, value in fields.items():
        if value is not None:
            print_field(margin + one_line(name), value, _INDENT)


def _print_sides(name: str, first: str | None, second: str | None) -> None:
    label = one_line(name).ljust(_INDENT - 2)
    for mark, text in [(" ", first)] if first == second else [("-", first), ("+", second)]:
        if text is not None:
            print_field(f"{label} {mark}", text, _INDENT + 1)
            label = " " * len(label)


def _summary(episode: Trajectory) -> Row:
    task, arm = episode.task, episode.arm
    return {
        "trajectory": episode.trajectory_id + (f" ({episode.role})" if episode.role != "study" else ""),
        "task": f"{task.task_id} of {task.env}, replicate {task.replicate}, sample {episode.sample}",
        "model": arm.model,
        "strategy": arm.strategy,
        "scaffold": arm.scaffold,
        "components": " ".join(f"{key}={one_line(value, 40)}" for key, value in arm.components.items())
        or None,
        "tags": one_line(arm.tags) or None,
        "metadata": one_line(episode.metadata, 400) or None,
    }


def _settings(episode: Trajectory) -> Row:
    return {**episode.arm.components, **{f"tag {key}": value for key, value in episode.arm.tags.items()}}


def _ending(episode: Trajectory) -> Row:
    outcome = {True: "solved", False: "not solved", None: "unscored"}[episode.solved]
    costs = [
        (episode.n_steps, "{} turns"),
        (episode.prompt_tokens, "{:,} tokens in"),
        (episode.completion_tokens, "{:,} out"),
        (episode.duration_s, "{:.2f} s"),
        (episode.cost_usd, "${:.4f}"),
    ]
    scores = [
        " ".join(
            str(part) for part in (each.scorer, each.module_id, each.score, each.feedback) if part is not None
        )
        for each in episode.scores
    ]
    return {
        "outcome": f"{outcome}, {episode.end_reason}",
        "answer": episode.answer,
        "error": episode.error,
        "scores": "\n".join(scores) or None,
        "cost": ", ".join(form.format(value) for value, form in costs if value is not None) or None,
    }


def _step_title(number: int, step: Step) -> str:
    parts = [step.source, step.module_id, f"segment {step.segment}" if step.segment else None]
    return f"Step {number} ({', '.join(filter(None, parts))})"


def _step_fields(step: Step) -> Row:
    calls = "\n".join(
        f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in step.tool_calls
    )
    is_altered = step.shown is not None and step.shown != step.observation
    return {
        "thought": step.thought,
        "action": step.action or calls or None,
        "observation": step.observation,
        "shown": (step.shown or "(withheld)") if is_altered else None,
    }
