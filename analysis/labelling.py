"""Draw tasks at random for people to label, with the arm hidden."""

import csv
from pathlib import Path

import duckdb

from ..schema import Trajectory
from ..schema.label import blind
from ..traces import UserError
from ..traces.imports.labels import ID_PREFIX
from ..traces.store import StoreLike
from ..traces.store.reader import read_trajectories
from ..traces.text_files import csv_cell
from .connection import ask

# What a spreadsheet's cell holds, less room for saying so.
_LONGEST_CELL = 32_000


def write_sheet(store: StoreLike, path: Path, tasks: int, *, study: str | None, where: str | None) -> int:
    """Write the unlabelled episodes of the first tasks of the draw, and return how many they are."""

    def drawn(connection: duckdb.DuckDBPyConnection) -> list[list[object]]:
        selection = f"from _label_draw where draw <= {tasks:d} and label is null order by place"
        draws = dict(connection.execute(f"select trajectory_id, draw from ({selection})").fetchall())
        episodes = {each.trajectory_id: each for each in read_trajectories(connection, selection)}
        # A filter may pick by the outcome, and the sample would then be no random one.
        return [[ID_PREFIX + key, None if where else draws[key], *_cells(episodes[key])] for key in draws]

    rows = ask(store, drawn, study=study, where=where, only=["_label_draw"])
    try:
        with path.expanduser().open("x", encoding="utf-8-sig", newline="") as file:
            header = ["episode", "draw", "task", "gold", "transcript", "answer", "solved", "kind", "reason"]
            csv.writer(file).writerows([header, *([*map(csv_cell, row), "", "", ""] for row in rows)])
    except OSError as error:
        raise UserError(f"Cannot write the sheet {path}: {error.strerror}. Choose another name.") from error
    return len(rows)


def _cells(episode: Trajectory) -> list[str]:
    entries = blind(episode)
    own = {kind: text for kind, text, _ in entries if kind in ("task", "gold", "answer")}
    between = "\n".join(f"{kind}: {text}" for kind, text, _ in entries if kind not in own)
    return [*map(_fitted, [own.get("task", ""), own.get("gold", ""), between, own.get("answer", "")])]


def _fitted(text: str) -> str:
    rest = len(text) - _LONGEST_CELL
    return (
        text if rest <= 0 else f"{text[:_LONGEST_CELL]} [{rest:,} more characters: label it in `traces view`]"
    )
