"""Read worked games, as the ReAct paper's file holds them: a transcript under each `react_KIND_N`."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from ....traces.errors import UserError
from ...envs.base import Exemplar
from ...messages import Action, Result, Turn
from .games import KINDS

# Of its three for each kind, the paper's code shows these two.
_SHOWN = (1, 0)
_PROMPT = re.compile(r"^>", re.M)
_THINK = "think:"
_OLDER = re.compile(r"\bput (\S+(?: \d+)?) in/on ")
_NEWER = re.compile(r"\bmove (\S+(?: \d+)?) to ")


def in_grammar(text: str, says_move: bool) -> str:
    """With `put X in/on Y` or `move X to Y`, and the game's reply to it, as these games spell them."""
    if says_move:
        return _OLDER.sub(r"move \1 to ", re.sub(r"You put (the \S+ \d+) in/on ", r"You move \1 to ", text))
    return _NEWER.sub(r"put \1 in/on ", re.sub(r"You move (the \S+ \d+) to ", r"You put \1 in/on ", text))


def read_exemplars(path: Path, says_move: bool) -> list[Exemplar]:
    loads: Callable[[str], object] = tomllib.loads if path.suffix.lower() == ".toml" else json.loads
    try:
        games = loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not JSON or TOML in UTF-8: {error}. Mend it there.") from None
    exemplars = [
        _parse(in_grammar(text, says_move), kind)
        for kind, name in KINDS.items()
        for number in _SHOWN
        if isinstance(games, dict) and isinstance(text := games.get(f"react_{name}_{number}"), str)
    ]
    if not exemplars or not all(exemplar.turns for exemplar in exemplars):
        raise UserError(
            f"{path} needs a transcript under keys such as react_put_0, for the kinds "
            f"{', '.join(KINDS.values())}. In it, each command is on a line that starts with >."
        )
    return exemplars


def _parse(text: str, kind: str) -> Exemplar:
    opening, *entries = _PROMPT.split(text)
    turns, thoughts = [], []
    for entry in entries:
        command, _, observation = map(str.strip, entry.partition("\n"))
        if command.startswith(_THINK):
            thoughts.append(command.removeprefix(_THINK).strip())
        else:
            turns.append(
                Turn(Action(thought=" ".join(thoughts) or None, text=command), [Result(observation)])
            )
            thoughts = []
    return Exemplar(opening.strip(), turns, kind=kind)
