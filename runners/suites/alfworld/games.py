"""Read what needs no TextWorld: the game files in a folder, and the ReAct paper's worked games."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ....traces.errors import UserError
from ...envs.base import Exemplar, Problem
from ...messages import Action, Result, Turn

# ALFWorld's kinds of task, and the ReAct paper's names for them.
KINDS = {
    "pick_and_place_simple": "put",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "puttwo",
    "look_at_obj_in_light": "examine",
}

_TASK = re.compile(r'"(Your task is to: .*)"')
_NEWER_COMMAND = '"move {o} to {r}"'

# Of its three worked games for each kind, the paper's code shows these two.
_SHOWN = (1, 0)
_PROMPT = re.compile(r"^>", re.M)
_THINK = "think:"
_OLDER = re.compile(r"\bput (\S+(?: \d+)?) in/on ")
_NEWER = re.compile(r"\bmove (\S+(?: \d+)?) to ")


class _GameFile(BaseModel):
    grammar: str
    pddl_domain: str
    pddl_problem: str
    solvable: bool | None = None


class Game(NamedTuple):
    path: Path
    problem: Problem
    says_move: bool
    """Newer games take `move X to Y` where older ones take `put X in/on Y`."""


def downloaded_games() -> Path:
    """Return the folder where `alfworld-download` puts the paper's games."""
    home = Path(os.environ.get("ALFWORLD_DATA") or Path.home() / ".cache" / "alfworld")
    return home / "json_2.1.1" / "valid_unseen"


def read_games(data: Path) -> list[Game]:
    paths = [data] if data.is_file() else sorted(data.rglob("[!.]*.tw-pddl"))
    if not paths:
        raise UserError(
            f"There is no game.tw-pddl file in {data}. "
            "Run alfworld-download, or give a folder of games as --data."
        )
    games = [_read_game(path) for path in paths]
    if other := next((game for game in games if game.says_move != games[0].says_move), None):
        raise UserError(
            f"Of {games[0].path} and {other.path}, one says `put X in/on Y` and the other `move X to Y`, "
            "and a prompt teaches only one. Give --data a folder of one release."
        )
    return games


def _read_game(path: Path) -> Game:
    try:
        game = _GameFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            reason = ": ".join(str(part) for part in [*first["loc"], first["msg"]])
        raise UserError(f"{path} is not an ALFWorld game: {reason}. Get it again, or remove it.") from None
    # ALFWorld's layout is SPLIT/KIND-OBJECTS/TRIAL/game.tw-pddl.
    folder = path.absolute().parent
    split, task, trial = folder.parent.parent.name, folder.parent.name, folder.name
    kind = next((kind for kind in KINDS if task.startswith(f"{kind}-")), None)
    goal = _TASK.search(game.grammar)
    content = "\0".join([game.grammar, game.pddl_domain, game.pddl_problem])
    problem = Problem(
        id=f"{task}/{trial}" if path.stem == "game" else f"{trial}/{path.stem}",
        input=goal[1] if goal else path.stem,
        kind=kind,
        split=split if kind else None,
        data=hashlib.sha256(content.encode()).hexdigest(),
        skip="ALFWorld marks this game as unsolvable." if game.solvable is False else None,
    )
    return Game(path, problem, _NEWER_COMMAND in game.grammar)


def in_grammar(text: str, says_move: bool) -> str:
    """Spell `put X in/on Y` or `move X to Y`, and the game's reply to it, as these games do."""
    if says_move:
        return _OLDER.sub(r"move \1 to ", re.sub(r"You put (the \S+ \d+) in/on ", r"You move \1 to ", text))
    return _NEWER.sub(r"put \1 in/on ", re.sub(r"You move (the \S+ \d+) to ", r"You put \1 in/on ", text))


def read_exemplars(path: Path, says_move: bool) -> list[Exemplar]:
    """Read worked games as the ReAct paper's file holds them: a transcript under each `react_KIND_N`."""
    loads: Callable[[str], object] = tomllib.loads if path.suffix.lower() == ".toml" else json.loads
    try:
        games = loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not JSON or TOML in UTF-8: {error}. Mend it there.") from None
    exemplars = [
        _parse_exemplar(in_grammar(text, says_move), kind)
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


def _parse_exemplar(text: str, kind: str) -> Exemplar:
    opening, *entries = _PROMPT.split(text)
    turns, thoughts = [], []
    for entry in entries:
        command, _, observation = map(str.strip, entry.partition("\n"))
        if command.startswith(_THINK):
            thoughts.append(command.removeprefix(_THINK).strip())
        else:
            action = Action(thought=" ".join(thoughts) or None, text=command)
            turns.append(Turn(action, [Result(observation)]))
            thoughts = []
    return Exemplar(opening.strip(), turns, kind=kind)
