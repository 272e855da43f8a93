"""Turn the rows of a table of outcomes into the store's tables, a column at a time.

A million records would take minutes to build. Here each distinct cell is read once, and no record is built.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schema import Arm
from ..errors import UserError
from ..formats.columns import (
    ARM_LABELS,
    MAPPINGS,
    UNSCORED,
    cell,
    column_name,
    decimal_mark,
    parse_number,
    parser,
)
from ..formats.source import NotTraces, Rows
from ..publish import arrow_schema
from .episodes import DEFAULT_SCORER, arm_of, ranked
from .relabel import Relabel
from .stage import Stage

Columns = dict[str, Sequence[Any]]
_OTHER_TASK_IDS = ("instance_id", "task", "task_name", "id", "trajectory_id")


class Outcomes:
    """Stages the rows of one file."""

    def __init__(self, path: Path, relabel: Relabel, stage: Stage) -> None:
        self._path, self._relabel, self._stage = path, relabel, stage
        self._seen: Counter[str] = Counter()
        self._samples: Counter[str] = Counter()
        self._arms: dict[tuple[str, ...], dict[tuple[Any, ...], Arm]] = {}
        self._marks: dict[str, str | None] = {}

    def add(self, rows: Rows) -> None:
        texts, headers, extra = self._named(rows)
        if not rows.lines:
            return
        columns: Columns = {}
        spelled = [
            _spelled(name, {text: text or None for text in set(cells)}, cells)
            for name, cells in extra.items()
        ]
        for name in sorted(texts):
            values = self._parsed(name, texts[name], rows, headers.get(name, name))
            columns[name] = list(map(values.__getitem__, texts[name]))
            spelled.append(_spelled(name, values, texts[name]))
        contents = (
            hashlib.sha256("".join(row).encode()).hexdigest()[:24] for row in zip(*spelled, strict=True)
        )
        columns["episode_key"] = [ranked(content, self._seen) for content in contents]
        arms = self._arms_of(columns)
        columns["arm_id"] = [arm.arm_id for arm in arms]
        if "sample" not in columns:
            columns["sample"] = self._numbered(columns)
        if extra:
            pairs = zip(
                *(zip(repeat(name), cells, strict=False) for name, cells in extra.items()), strict=True
            )
            columns["metadata"] = [[pair for pair in row if pair[1]] for row in pairs]
        fresh = self._stage.admit("episode_key", columns["episode_key"])
        if not all(fresh):
            columns = {name: list(compress(values, fresh)) for name, values in columns.items()}
        if columns["arm_id"]:
            for arm in {arm.arm_id: arm for arm in compress(arms, fresh)}.values():
                self._stage.add_arm(arm)
            self._store(columns)

    def _named(self, rows: Rows) -> tuple[Columns, dict[str, str], Columns]:
        """Our columns, the header that each has in the file, and the file's other columns."""
        relabel, theirs = self._relabel, {}
        for header in rows.columns:
            name = header if parser(header) else column_name(header)
            if theirs.setdefault(name, header) != header and parser(name):
                raise UserError(f"the columns {theirs[name]!r} and {header!r} are both {name}. Rename one.")
        headers = {name: header for name, header in theirs.items() if parser(name)}
        headers = {name: header for name, header in headers.items() if name not in relabel.columns.values()}
        headers |= relabel.mapped(theirs)
        has = f"Its columns are: {', '.join(rows.columns)[:400]}."
        if absent := relabel.columns.keys() - headers.keys():
            raise UserError(f"it has no column {relabel.columns[min(absent)]!r} for --map. {has}")
        if "task_id" not in {**headers, **relabel.values} and (
            other := [n for n in _OTHER_TASK_IDS if n in theirs]
        ):
            headers["task_id"] = theirs[other[0]]
            relabel.note(
                f"The column {other[0]!r} is taken for task_id. Choose another with --map task_id=THEIRS."
            )
        named = {**headers, **relabel.values}
        for needed in (["task_id"], ["solved", "score"]):
            if not named.keys() & needed:
                raise NotTraces(f"it has no column {needed[0]}. {has} Name it with --map {needed[0]}=THEIRS.")
        if "solved" not in named:
            relabel.note("There is a score but no column solved, which rates need. Try --map solved=score.")
        constants = dict(relabel.values)
        for name, present in (("env", ["env"]), ("scaffold", [*ARM_LABELS, *MAPPINGS])):
            if not any(column.partition(".")[0] in present for column in named):
                constants[name] = cell(self._path.stem)
                relabel.guessed(name, constants[name])
        extra = {
            cell(header): rows.columns[header] for header in sorted(rows.columns.keys() - headers.values())
        }
        if extra:
            relabel.note(
                f"Kept in metadata: {', '.join(extra)[:400]}. "
                "If one is a label or a switch, use --map scaffold=THEIRS or --map components.NAME=THEIRS."
            )
        texts = {name: rows.columns[header] for name, header in headers.items()}
        return texts | {name: [text] * len(rows.lines) for name, text in constants.items()}, headers, extra

    def _parsed(self, name: str, cells: Sequence[str], rows: Rows, header: str) -> dict[str, Any]:
        values: dict[str, Any] = dict.fromkeys(cells)
        hints = []
        if parser(name) is parse_number:
            if name not in self._marks and "," in "".join(values):
                self._marks[name] = decimal_mark(values)
            hints = [self._marks.get(name)]
        read = partial(self._relabel.parse, name) if name in self._relabel.aliases else parser(name) or str
        for text in values:
            try:
                values[text] = value = read(text, *hints)
                if value is None and name in ("env", "task_id"):
                    raise ValueError("is empty. Fill it in, or remove the row if it is a total or a note")
            except ValueError as error:
                place = f"{rows.unit} {rows.lines[cells.index(text)]}, column {header}"
                raise UserError(f"{place}: {text[:60]!r} {error}.") from None
        return values

    def _arms_of(self, columns: Columns) -> list[Arm]:
        names = [name for name in columns if name.partition(".")[0] in (*ARM_LABELS, *MAPPINGS)]
        labels = list(zip(*map(columns.__getitem__, names), strict=True))
        known = self._arms.setdefault(tuple(names), {})
        known |= {each: arm_of(dict(zip(names, each, strict=True))) for each in set(labels) - known.keys()}
        return list(map(known.__getitem__, labels))

    def _numbered(self, columns: Columns) -> list[int]:
        numbers, counts = [], self._samples
        for task in map("\0".join, zip(columns["arm_id"], columns["env"], columns["task_id"], strict=True)):
            numbers.append(number := counts.get(task, 0))
            counts[task] = number + 1
        return numbers

    def _store(self, columns: Columns) -> None:
        count = len(columns["arm_id"])
        nothing = [None] * count
        solved, score = columns.get("solved", nothing), columns.get("score", nothing)
        if "end_reason" in columns:
            counts = [reason not in UNSCORED for reason in columns["end_reason"]]
            solved, score = (
                [v if kept else None for v, kept in zip(each, counts, strict=True)]
                for each in (solved, score)
            )
        score = [
            float(won) if value is None and won is not None else value
            for won, value in zip(solved, score, strict=True)
        ]
        scorers = zip(score, columns.get("scorer", nothing), strict=True)
        arrays = columns | {
            "trajectory_id": os.urandom(10 * count).hex(" ", 10).split(),
            "solved": solved,
            "score": score,
            "scorer": [None if value is None else name or DEFAULT_SCORER for value, name in scorers],
            "version": columns.get("scorer_version", nothing),
        }
        fixed = {
            "run_id": self._stage.run_id,
            "role": "study",
            "end_reason": "unknown",
            "replicate": 0,
            "sample": 0,
        }
        episodes = _table("trajectories", arrays, fixed, count)
        scores = _table(
            "scores",
            dict(zip(episodes.column_names, episodes.columns, strict=True)),
            {"score_index": 0},
            count,
        )
        self._stage.add_tables(
            {"trajectories": episodes, "scores": scores.filter(scores["scorer"].is_valid())}
        )


def _spelled(name: str, values: dict[str, Any], cells: Sequence[str]) -> list[str]:
    """What each cell adds to its row's key: its value and not its spelling, and nothing if it is empty."""
    spellings = {text: "" if value is None else f"{name}={value!r}," for text, value in values.items()}
    return list(map(spellings.__getitem__, cells))


def _table(name: str, arrays: Columns, defaults: dict[str, Any], count: int) -> pa.Table:
    schema, columns = arrow_schema(name), []
    for field in schema:
        values = arrays.get(field.name)
        if isinstance(values, list):
            values = pa.array(values, field.type)
        column: Any = pa.nulls(count, field.type) if values is None else values
        columns.append(column.fill_null(defaults[field.name]) if field.name in defaults else column)
    return pa.table(columns, schema=schema)
