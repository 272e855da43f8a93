"""Read worked examples: a ReAct transcript as text, or the paper's JSON file of prompts."""

import json
import re
from pathlib import Path

from ....traces.errors import UserError
from ...envs.base import Exemplar
from ...messages import Action, Result, Turn

_PAPER_KEYS = ("webthink_simple6", "webthink_simple3")
_LINE = re.compile(r"^(Question|Claim|Thought|Action|Observation) ?\d*:", re.M | re.I)
_FINISH = re.compile(r"finish\[(.*)\]", re.I)


def read_exemplars(path: Path) -> list[Exemplar]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".json":
        try:
            prompts = json.loads(text)
            text = str(next(prompts[key] for key in _PAPER_KEYS if key in prompts))
        except (ValueError, TypeError, StopIteration):
            wanted = " or ".join(_PAPER_KEYS)
            raise UserError(f"{path} is not a JSON object with the key {wanted}. Check the file.") from None
    exemplars = _parse(text)
    if not exemplars:
        raise UserError(
            f"{path} holds no exemplar. Each is a Question: or Claim: line, then Thought:, Action: and "
            "Observation: lines, and ends with Action: Finish[answer]."
        )
    return exemplars


def _parse(text: str) -> list[Exemplar]:
    exemplars, task, thought = [], "", None
    turns: list[Turn] = []
    _, *fields = _LINE.split(text)
    for label, value in zip(map(str.lower, fields[::2]), map(str.strip, fields[1::2]), strict=True):
        if label in ("question", "claim"):
            task, turns = value, []
        elif label == "thought":
            thought = value
        elif label == "action":
            turns.append(Turn(Action(thought=thought, text=value)))
            thought = None
            if finish := _FINISH.match(value):
                exemplars.append(Exemplar(task, list(turns), finish[1]))
        elif turns:
            turns[-1] = Turn(turns[-1].action, [Result(value)])
    return exemplars
