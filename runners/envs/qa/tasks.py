"""Read a table of tasks."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ....traces.errors import UserError, log, unknown
from ....traces.tables.columns import column_name, find_columns, list_columns, parse_label, synonyms
from ....traces.tables.reader import read_table
from ...commands.listing import folder_hash
from ...files import locate
from ..base import Problem
from .matching import words

Rows = Sequence[tuple[str, dict[str, str]]]
ReadGolds = Callable[[Sequence[str]], Callable[[str], Any]]
"""Takes the whole column, and returns a function that reads one gold answer or raises a `ValueError`."""

_COLUMNS = ("id", "input", "gold", "folder", "kind", "split")
_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!)")
_FEW_VALUES = 50
_PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


def read_tasks(path: Path, mapped: Mapping[str, str], read_golds: ReadGolds | None) -> list[Problem]:
    """Without `read_golds`, a task needs no gold answer."""
    mapped = {column_name(ours): theirs for ours, theirs in mapped.items()}
    if strays := [ours for ours in mapped if ours not in _COLUMNS]:
        raise unknown("column to map", strays[0], _COLUMNS)
    expected = synonyms(*_COLUMNS) + [column_name(theirs) for theirs in mapped.values()]
    inputs = [column_name(mapped["input"])] if "input" in mapped else synonyms("input")
    try:
        headers, rows = read_table(path, expected, verbatim=inputs)
        if not rows:
            raise UserError("it has no tasks. Give it a header, and a row for each.")
        names = find_columns(headers, _COLUMNS, mapped)
        for ours in ["input", "gold"] if read_golds else ["input"]:
            if ours not in names:
                raise UserError(
                    f"it has no column {ours}. Name one with --map {ours}=THEIRS. {list_columns(headers)}"
                )
        rows = _tidied(rows, names["input"])
        problems = _problems(rows, names, path.parent, read_golds)
    except UserError as error:
        raise UserError(f"Cannot use {path}: {error}") from None
    _warn_of_spellings(problems)
    if guessed := [f"{ours} from {name!r}" for ours, name in names.items() if column_name(name) != ours]:
        log.info(f"{path.name}: reading {', '.join(guessed)}.")
    return problems


def filled(template: str, problem: Problem) -> str:
    """Put a task's cell in place of each `{COLUMN}`. Other braces are left, so that JSON needs no escape."""
    cells = {**problem.metadata, "id": problem.id, "input": problem.input, "gold": problem.gold or ""}
    by_name = {column_name(name): text for name, text in cells.items()}

    def cell(match: re.Match[str]) -> str:
        if (name := column_name(match[1])) not in by_name:
            raise unknown("column", match[1], cells)
        return by_name[name]

    return _PLACEHOLDER.sub(cell, template)


def _tidied(rows: Rows, input_header: str) -> Rows:
    """Trim every cell but the input, and drop the columns that have neither a name nor a cell."""
    headers = [
        header
        for header in rows[0][1]
        if not re.fullmatch(r"column \d+", header) or any(row[header].strip() for _, row in rows)
    ]
    tidied = []
    for place, row in rows:
        cells = {header: parse_label(row[header].replace("\r\n", "\n")) or "" for header in headers}
        tidied.append((place, cells | {input_header: row[input_header]}))
    return tidied


def _warn_of_spellings(problems: Sequence[Problem]) -> None:
    """Warn where a column of few values, which is what `--by` is for, spells one of them in two ways."""
    for name in problems[0].metadata:
        values = dict.fromkeys(each.metadata[name] for each in problems)
        if len(values) > _FEW_VALUES:
            continue
        first = {}
        for value in values:
            if (twin := first.setdefault(tuple(words(value)), value)) != value:
                log.warning(
                    f"The column {name!r} has both {twin!r:.40} and {value!r:.40}. --by keeps them apart."
                )
                break


def _problems(
    rows: Rows, names: Mapping[str, str], home: Path, read_golds: ReadGolds | None
) -> list[Problem]:
    read_gold = read_golds([row[names["gold"]] for _, row in rows]) if read_golds else None
    own = {names.get(ours) for ours in ("id", "input", "gold")}
    required = ["id", "input", "gold"] if read_gold else ["id", "input"]
    hash_of = cache(folder_hash)
    first_seen, problems = {}, []
    for number, (place, row) in enumerate(rows, 1):
        cells = {ours: row[name] for ours, name in names.items()}
        for ours in required:
            if ours in cells and not cells[ours].strip():
                raise UserError(f"{place} has nothing under {names[ours]!r}. Fill it in, or remove the row.")
            if _ERROR.fullmatch(cells.get(ours, "").strip()):
                raise UserError(
                    f"{place} has the error {cells[ours]} under {names[ours]!r}. Mend its formula."
                )
        task_id = re.sub(r"^(\d+)\.0$", r"\1", cells.get("id", str(number)))  # As pandas may save it.
        if first_seen.setdefault(task_id, place) != place:
            raise UserError(f"{place} has the id {task_id!r}, and so has {first_seen[task_id]}. Change one.")
        try:
            accepted = read_gold(cells["gold"]) if read_gold else None
        except ValueError as error:
            raise UserError(f"in {place}, the gold answer {cells['gold'][:60]!r} {error}.") from None
        folder = locate(home, cells["folder"]).absolute() if cells.get("folder") else None
        if folder and not folder.is_dir():
            raise UserError(f"{place} names the folder {folder}, which does not exist. Check its path.")
        problems.append(
            Problem(
                task_id,
                cells["input"],
                cells.get("gold") or None,
                kind=cells.get("kind") or None,
                split=cells.get("split") or None,
                data={"accepted": accepted, "files": folder and hash_of(folder)},
                metadata={name: text for name, text in row.items() if name not in own},
                folder=folder,
            )
        )
    return problems
