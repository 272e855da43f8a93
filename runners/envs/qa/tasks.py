"""Read a table of tasks."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ....traces.errors import UserError, log, unknown
from ....traces.formats.columns import column_name, parse_label
from ....traces.formats.table import read_table
from ...commands.folders import folder_hash
from ...files import locate
from ..base import Problem
from .matching import words

Rows = Sequence[tuple[str, dict[str, str]]]
ReadGolds = Callable[[Sequence[str]], Callable[[str], Any]]
"""Given the whole column, a function that reads one gold answer or raises a `ValueError`."""

# The names that tables give our columns. A later group counts only where no earlier one is there.
_USUAL = {
    "id": ["id", "task_id question_id case_id example_id sample_id instance_id unique_id qid uid uuid"],
    "input": ["input", "question prompt query problem instruction", "task text request utterance"],
    "gold": [
        "gold",
        "answer answers target targets expected expected_answer expected_output gold_answer correct_answer "
        "final_answer ground_truth ideal reference reference_answer",
        "label output solution",
    ],
    "folder": ["folder"],
    "kind": ["kind"],
    "split": ["split"],
}
_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!)")
_FEW_VALUES = 50
_PLACEHOLDER = re.compile(r"\{(\w[\w .-]*)\}")


def read_tasks(path: Path, mapped: Mapping[str, str], read_golds: ReadGolds | None) -> list[Problem]:
    """Without `read_golds`, a task needs no gold answer."""
    mapped = {column_name(ours): theirs for ours, theirs in mapped.items()}
    for ours in mapped.keys() - _USUAL.keys():
        raise unknown("column to map", ours, _USUAL)
    usual = [name for groups in _USUAL.values() for group in groups for name in group.split()]
    try:
        headers, rows = read_table(path, [*usual, *map(column_name, mapped.values())])
        if not rows:
            raise UserError("it has no tasks. Give it a header, and a row for each.")
        rows = _tidied(rows)
        names = _chosen(headers, mapped, ["input", "gold"] if read_golds else ["input"])
        problems = _problems(rows, names, path.parent, read_golds)
    except UserError as error:
        raise UserError(f"Cannot use {path}: {error}") from None
    _warn_of_spellings(problems)
    if guessed := [f"{ours} from {name!r}" for ours, name in names.items() if column_name(name) != ours]:
        log.info(f"{path.name}: reading {', '.join(guessed)}.")
    return problems


def filled(template: str, problem: Problem) -> str:
    """With a task's cell in place of each `{COLUMN}`. Other braces are left, so that JSON needs no escape."""
    cells = {**problem.metadata, "id": problem.id, "input": problem.input, "gold": problem.gold or ""}
    by_name = {column_name(name): text for name, text in cells.items()}

    def cell(match: re.Match[str]) -> str:
        if (name := column_name(match[1])) not in by_name:
            raise unknown("column", match[1], cells)
        return by_name[name]

    return _PLACEHOLDER.sub(cell, template)


def _tidied(rows: Rows) -> Rows:
    """Without the columns that have neither a name nor a cell, as beside a table that is set off."""
    unnamed = (name for name in rows[0][1] if re.fullmatch(r"column \d+", name))
    blank = {name for name in unnamed if not any(row[name].strip() for _, row in rows)}
    return [
        (
            place,
            {name: parse_label(row[name].replace("\r\n", "\n")) or "" for name in row if name not in blank},
        )
        for place, row in rows
    ]


def _warn_of_spellings(problems: Sequence[Problem]) -> None:
    """Only for a column of few values, which is what `--by` is for."""
    for name in problems[0].metadata:
        values, first = dict.fromkeys(each.metadata[name] for each in problems), {}
        for value in values if len(values) <= _FEW_VALUES else ():
            if (twin := first.setdefault(tuple(words(value)), value)) != value:
                log.warning(
                    f"The column {name!r} has both {twin!r:.40} and {value!r:.40}. --by keeps them apart."
                )
                break


def _chosen(headers: Sequence[str], mapped: Mapping[str, str], needed: Sequence[str]) -> dict[str, str]:
    """The table's name for each of our columns that it has."""
    names, listed = {}, ", ".join(headers[:30])
    for ours in sorted(_USUAL, key=lambda name: name not in mapped):
        groups = [[column_name(mapped[ours])]] if ours in mapped else map(str.split, _USUAL[ours])
        free = [each for each in headers if ours in mapped or each not in names.values()]
        found = next(
            filter(None, ([each for each in free if column_name(each) in group] for group in groups)), []
        )
        found = [each for each in found if each == mapped.get(ours)] or found
        if len(found) > 1:
            raise UserError(
                f"its columns {' and '.join(map(repr, found))} could each be the {ours}. "
                f"Choose one with --map {ours}=THEIRS."
            )
        if found:
            names[ours] = found[0]
        elif ours in mapped:
            raise UserError(f"it has no column {mapped[ours]!r} for --map {ours}. Its columns are: {listed}.")
        elif ours in needed:
            raise UserError(
                f"it has no column {ours}. Name one with --map {ours}=THEIRS. Its columns are: {listed}."
            )
    return names


def _problems(
    rows: Rows,
    names: Mapping[str, str],
    home: Path,
    read_golds: ReadGolds | None,
) -> list[Problem]:
    read_gold = read_golds([row[names["gold"]] for _, row in rows]) if read_golds else None
    own = {names.get(ours) for ours in ("id", "input", "gold")}
    hash_of, first_seen, problems = cache(folder_hash), {}, []
    for number, (place, row) in enumerate(rows, 1):
        cells = {ours: row[name] for ours, name in names.items()}
        for ours in ["id", "input", *["gold"] * bool(read_gold)]:
            if cells.get(ours) == "":
                raise UserError(f"{place} has nothing under {names[ours]!r}. Fill it in, or remove the row.")
            if _ERROR.fullmatch(cells.get(ours, "")):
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
