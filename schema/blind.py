"""An episode as a judge or a person is shown it: what was asked, done and answered, and not by which arm."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .base import to_json
from .trajectory import Trajectory

CONVERSATION = "conversation"
"""The key of `metadata` that holds all that a simulated user and the agent said, as a JSON list."""


class Entry(NamedTuple):
    kind: Literal["task", "gold", "user", "call", "result", "agent", "answer", "end"]
    text: str
    step: int | None = None


def blind(episode: Trajectory) -> list[Entry]:
    """System prompts, thoughts and rejected replies would give the arm away, so they are left out."""
    task, steps = episode.task, [*_steps(episode)]
    entries = [Entry("task", task.input)] if task.input else []
    entries += [Entry("gold", task.gold)] if task.gold else []
    if episode.answer is None:
        is_cut_short = episode.end_reason not in ("finished", "unknown")
        return entries + steps + [Entry("end", "The agent gave no final answer.")] * is_cut_short
    last = steps.pop().step if steps and steps[-1][:2] == ("agent", episode.answer) else None
    return [*entries, *steps, Entry("answer", episode.answer, last)]


def _steps(episode: Trajectory) -> Iterator[Entry]:
    if not episode.steps and CONVERSATION in episode.metadata and "user" in episode.arm.fingerprints:
        said = json.loads(episode.metadata[CONVERSATION])[1:]
        yield from (Entry("user" if number % 2 else "agent", text) for number, text in enumerate(said))
    given, has_acted = episode.task.input, False
    for number, step in enumerate(episode.steps):
        if step.source == "user" and step.observation:
            # An agent's own wording of the task is part of its arm.
            if has_acted or not (given and given in step.observation):
                yield Entry("user", step.observation, number)
        elif step.tool_calls:
            for call in step.tool_calls:
                yield Entry("call", f"{call.name}({to_json(call.arguments)})", number)
                if call.result is not None:
                    yield Entry("result", call.result, number)
        elif step.action:
            yield Entry("agent", step.action, number)
            if step.observation:
                yield Entry("result", step.observation, number)
        has_acted |= step.source == "model"
