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
    """List an episode without its system prompts, thoughts and rejected replies, which tell its arm."""
    entries = []
    if episode.task.input:
        entries.append(Entry("task", episode.task.input))
    if episode.task.gold:
        entries.append(Entry("gold", episode.task.gold))
    entries.extend(_steps(episode))
    if episode.answer is None:
        if episode.end_reason not in ("finished", "unknown"):
            entries.append(Entry("end", "The agent gave no final answer."))
    elif entries and entries[-1].kind == "agent" and entries[-1].text == episode.answer:
        entries[-1] = entries[-1]._replace(kind="answer")
    else:
        entries.append(Entry("answer", episode.answer))
    return entries


def _steps(episode: Trajectory) -> Iterator[Entry]:
    if not episode.steps and CONVERSATION in episode.metadata and "user" in episode.arm.fingerprints:
        said = json.loads(episode.metadata[CONVERSATION])[1:]
        yield from (Entry("user" if number % 2 else "agent", text) for number, text in enumerate(said))
    given = episode.task.input
    has_acted = False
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
