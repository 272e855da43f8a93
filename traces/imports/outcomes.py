"""Turn the rows of a table of outcomes into the store's tables, a column at a time.

A million records would take minutes to build. Here each distinct cell is read once, and no record is built.
"""

import os
from collections import Counter
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schema import Arm
from ...schema.base import cell
from ..errors import UserError
from ..formats.columns import (
    ARM_LABELS,
    SOLVED_NAMES,
    TASK_NAMES,
    column_name,
    decimal_mark,
    is_day_first,
    parse_number,
    parse_time,
    parser,
)
from ..formats.layouts import lengthened, outcome_columns
from ..formats.source import NotTraces, Rows
from ..formats.table import compute
from ..store.publish import arrow_schema
from ..transcript import UNSCORED
from .episodes import DEFAULT_SCORER, arm_of, is_of_arm, ranked
from .relabel import SCALE, Relabel
from .stage import Stage

Columns = dict[str, pa.Array]


class Outcomes:
    """Stages the rows of one file."""

    def __init__(self, path: Path, relabel: Relabel, stage: Stage, samples: Counter[Any]) -> None:
        """`samples` counts the rows of each arm and task, over all the files of one import."""
        self._path, self._relabel, self._stage = path, relabel, stage
        self._seen: dict[str, int] = {}
        self._samples = samples
        self._arms: dict[str, Arm] = {}
        self._header: Rows | None = None
        self._first_is_task = False
        self._marks: dict[str, str | bool | None] = {}
        self._wide: tuple[list[str], str, str] | None = None

    def add(self, rows: Rows) -> None:
        """A header comes first, by itself. Whether the table is wide shows only in its cells."""
        if self._wide is None and len(rows.lines):
            self._wide = self._layout(rows)
        if self._wide and self._wide[0]:
            for each in lengthened(rows, *self._wide):
                self._add(each)
        elif self._wide:
            self._add(rows)
        else:
            self._header = rows

    def end(self) -> None:
        """A table with no rows is still told what it lacks."""
        if self._wide is None and self._header:
            self._add(self._header)

    def _layout(self, rows: Rows) -> tuple[list[str], str, str]:
        """A wide table's columns of outcomes, and our columns for their names and for their cells."""
        names = {*map(column_name, rows.columns), *self._relabel.columns}
        has_tasks = bool(names & {"task_id", *TASK_NAMES})
        value, wide = outcome_columns(
            rows, [name for name in rows.columns if column_name(name) in TASK_NAMES]
        )
        if (
            not wide
            or names & {"solved", "score", *SOLVED_NAMES}
            or self._relabel.values.keys() & {"solved", "score"}
        ):
            return [], "", ""
        label = (
            "task_id"
            if not has_tasks and names & {*ARM_LABELS}
            else "scaffold"
            if "model" in {*names, *self._relabel.values}
            else "model"
        )
        if not has_tasks and label != "task_id":
            self._first_is_task = next(iter(rows.columns)) not in wide
        self._relabel.note(
            f"The table is wide: each of {', '.join(wide)[:400]} is taken for a {label.removesuffix('_id')}."
        )
        return wide, label, value

    def _add(self, rows: Rows) -> None:
        texts, headers, extra = self._named(rows)
        if not len(rows.lines):
            return
        columns = {name: self._parsed(name, texts[name], rows, headers.get(name, name)) for name in texts}
        extra = {name: compute.if_else(compute.equal(each, ""), None, each) for name, each in extra.items()}
        contents = _spelled(columns | extra).cast(pa.binary()).to_pylist()
        keys = [ranked(sha256(content).hexdigest()[:24], self._seen) for content in contents]
        columns |= {"arm_id": self._arm_ids(columns), "episode_key": pa.array(keys, pa.string())}
        if "sample" not in columns:
            columns["sample"] = self._numbered(columns)
        if extra:
            columns["metadata"] = _as_map(extra)
        fresh = pa.array(self._stage.admit("episode_key", keys))
        if fresh.true_count:
            self._store({name: column.filter(fresh) for name, column in columns.items()})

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
        usual = {"task_id": [*TASK_NAMES, *[*theirs][: self._first_is_task]], "solved": SOLVED_NAMES}
        for ours, others in usual.items():
            free = [name for name in others if name in theirs and theirs[name] not in headers.values()]
            if ours not in {**headers, **relabel.values} and free and (ours == "task_id" or len(free) == 1):
                headers[ours] = theirs[free[0]]
                relabel.note(
                    f"The column {free[0]!r} is taken for {ours}. Choose another with --map {ours}=THEIRS."
                )
        named = {**headers, **relabel.values}
        for needed in (["task_id"], ["solved", "score"]):
            if not named.keys() & needed:
                raise NotTraces(f"it has no column {needed[0]}. {has} Name it with --map {needed[0]}=THEIRS.")
        if "solved" not in named:
            relabel.note(
                "There is a score but no column solved, which rates need. "
                "Say where the line is with --solved-at X.",
                SCALE,
            )
        constants = dict(relabel.values)
        for name, present in {"env": "env" in named, "scaffold": any(map(is_of_arm, named))}.items():
            if not present:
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
        return (
            texts | {name: pa.repeat(text, len(rows.lines)) for name, text in constants.items()},
            headers,
            extra,
        )

    def _parsed(self, name: str, cells: pa.Array, rows: Rows, header: str) -> pa.Array:
        hints = []
        if parser(name) is parse_number:
            if not self._marks.get(name) and name not in self._relabel.aliases:
                with suppress(pa.ArrowInvalid):  # Costs are all distinct, and usually plain.
                    numbers = compute.if_else(compute.equal(cells, ""), None, cells).cast(pa.float64())
                    if compute.all(compute.is_finite(numbers), min_count=0).as_py():
                        return numbers
                self._marks[name] = decimal_mark(cells.unique().to_pylist())
            hints = [self._marks.get(name)]
        elif parser(name) is parse_time:
            if self._marks.get(name) is None:
                self._marks[name] = is_day_first(cells.unique().to_pylist())
            hints = [self._marks[name]]
        encoded, values = cells.dictionary_encode(), []
        read = self._relabel.reader(name)
        for text in encoded.dictionary.to_pylist():
            try:
                values.append(value := read(text, *hints))
                if value is None and name in ("env", "task_id"):
                    raise ValueError("is empty. Fill it in, or start the row with Total if it is one")
            except ValueError as error:
                line = rows.lines[cells.index(text).as_py()]
                raise UserError(f"{rows.unit} {line}, column {header}: {text[:60]!r} {error}.") from None
        schema = arrow_schema("trajectories")
        kind = schema.field(name).type if name in schema.names else pa.string()
        return pa.array(values, kind).take(encoded.indices)

    def _arm_ids(self, columns: Columns) -> pa.Array:
        labels = {name: column for name, column in columns.items() if is_of_arm(name)}
        spelled = _spelled(labels)
        encoded, ids = spelled.dictionary_encode(), []
        firsts = compute.index_in(encoded.dictionary, spelled)
        for values in pa.table(labels).take(firsts).to_pylist():
            ids.append((arm := arm_of(values)).arm_id)
            self._arms[arm.arm_id] = arm
        return pa.array(ids).take(encoded.indices)

    def _numbered(self, columns: Columns) -> pa.Array:
        numbers, counts = [], self._samples
        for task in _spelled({name: columns[name] for name in ("arm_id", "env", "task_id")}).to_pylist():
            numbers.append(number := counts.get(task, 0))
            counts[task] = number + 1
        return pa.array(numbers)

    def _store(self, columns: Columns) -> None:
        for arm_id in columns["arm_id"].unique().to_pylist():
            self._stage.add_arm(self._arms[arm_id])
        count = len(columns["arm_id"])
        ids = pa.array(os.urandom(10 * count).hex(" ", 10).split(), pa.string())
        given = columns | {"trajectory_id": ids, "version": columns.get("scorer_version")}
        defaults = {"run_id": self._stage.run_id, "role": "study", "end_reason": "unknown", "replicate": 0}
        episodes = _complete("trajectories", given, defaults | {"sample": 0, "scorer": DEFAULT_SCORER}, count)
        episodes["score"] = compute.coalesce(episodes["score"], episodes["solved"].cast(pa.float64()))
        failed = compute.is_in(episodes["end_reason"], pa.array(UNSCORED))
        scored = compute.and_not(episodes["score"].is_valid(), failed)
        for name in ("solved", "score", "scorer", "version"):
            episodes[name] = compute.if_else(scored, episodes[name], None)
        scores = pa.table(_complete("scores", episodes, {"score_index": 0}, count)).filter(scored)
        self._stage.add_tables({"trajectories": pa.table(episodes), "scores": scores})


def _spelled(columns: Columns) -> pa.Array:
    """Each row as one text: its values and not their spellings, and nothing for an empty cell."""
    join = compute.binary_join_element_wise
    named = (join(f"\x1e{name}", columns[name].cast(pa.string()), "\x1f") for name in sorted(columns))
    return join(*(each.fill_null("") for each in named), "")


def _as_map(columns: Columns) -> pa.Array:
    """A map a row, of its cells that are not empty."""
    rows = pa.arange(0, len(next(iter(columns.values()))))
    cells = (
        pa.table({"row": rows, "key": pa.repeat(name, len(rows)), "value": each})
        for name, each in columns.items()
    )
    entries = pa.concat_tables(cells).drop_null().sort_by("row")
    sizes = reduce(compute.add, (each.is_valid().cast(pa.int32()) for each in columns.values()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), compute.cumulative_sum(sizes)])
    return pa.MapArray.from_arrays(
        offsets, entries["key"].combine_chunks(), entries["value"].combine_chunks()
    )


def _complete(table: str, given: Columns, defaults: dict[str, Any], count: int) -> Columns:
    columns = {}
    for field in arrow_schema(table):
        column = pa.nulls(count, field.type) if given.get(field.name) is None else given[field.name]
        columns[field.name] = column.fill_null(defaults[field.name]) if field.name in defaults else column
    return columns
