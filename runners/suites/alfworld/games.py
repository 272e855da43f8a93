"""Find the game files in a folder, and read what can be known of them without TextWorld."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ....traces.errors import UserError
from ...envs.base import Problem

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
    """The paper's games, where `alfworld-download` puts them."""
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
            reason = ": ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
        raise UserError(f"{path} is not an ALFWorld game: {reason}. Get it again, or remove it.") from None
    # ALFWorld's layout is SPLIT/KIND-OBJECTS/TRIAL/game.tw-pddl.
    *_, split, task, trial, _ = "", "", "", *path.absolute().with_suffix("").parts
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
