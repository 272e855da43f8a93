"""Turn the rows of a table of outcomes into the store's tables, a column at a time.

A million records would take minutes to build. Here each distinct cell is read once, and no record is built.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...schema import Arm
from ...schema.base import cell
from ..errors import UserError
from ..source import NotTraces
from ..store.publish import arrow_schema
from ..tables.columns import (
    ARM_LABELS,
    column_name,
    decimal_mark,
    find_columns,
    is_day_first,
    list_columns,
    parse_number,
    parse_time,
    parse_truth,
    parser,
    synonyms,
)
from ..tables.reader import Rows, compute
from ..transcript import UNSCORED
from .episodes import DEFAULT_SCORER, arm_of, is_of_arm, ranked
from .relabel import SCALE, Relabel
from .stage import Stage

Columns = dict[str, pa.Array]

# A column of yes and no under such a name is a fact about an episode, and no system.
_FACT = re.compile(
    r"(is|has|was)_.*|.*(error|time_?d?_?out|correct|pass|success|resolved|reward|valid|fail|cached|flag).*"
)


class _Wide(NamedTuple):
    """The layout of a table that has a column of outcomes for each system, or for each task."""

    headers: list[str]
    label: str
    """Our column for those headers: `model`, `scaffold` or `task_id`."""
    value: str
    """Our column for their cells: `solved` or `score`."""

    def unpivot(self, rows: Rows) -> Iterator[Rows]:
        shared = {name: column for name, column in rows.columns.items() if name not in self.headers}
        for header in self.headers:
            cells = rows.columns[header]
            is_filled = compute.not_equal(compute.utf8_trim_whitespace(cells), "")
            columns = shared | {self.label: pa.repeat(header, len(cells)), self.value: cells}
            kept = {name: column.filter(is_filled) for name, column in columns.items()}
            yield Rows(kept, rows.lines.filter(is_filled), rows.unit)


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
        self._has_rows = False
        self._wide: _Wide | None = None

    def add(self, rows: Rows) -> None:
        """A header comes first, by itself. Whether the table is wide shows only in its cells."""
        if not self._has_rows:
            if not len(rows.lines):
                self._header = rows
                return
            self._has_rows = True
            self._wide = self._wide_layout(rows)
        for batch in self._wide.unpivot(rows) if self._wide else [rows]:
            self._add(batch)

    def end(self) -> None:
        """A table with no rows is still told what it lacks."""
        if not self._has_rows and self._header:
            self._add(self._header)

    def _wide_layout(self, rows: Rows) -> _Wide | None:
        names = {column_name(header) for header in rows.columns} | self._relabel.columns.keys()
        if names & {"score", *synonyms("solved")} or self._relabel.values.keys() & {"solved", "score"}:
            return None
        kinds = {header: _outcome_kind(header, cells) for header, cells in rows.columns.items()}
        headers = [header for header, kind in kinds.items() if kind]
        if len(headers) < 2:
            return None
        has_tasks = bool(names.intersection(synonyms("task_id")))
        if not has_tasks and names.intersection(ARM_LABELS):
            label = "task_id"
        else:
            label = "scaffold" if "model" in names or "model" in self._relabel.values else "model"
            self._first_is_task = not has_tasks and next(iter(rows.columns)) not in headers
        self._relabel.note(
            f"The table is wide: each of {', '.join(headers)[:400]} "
            f"is taken for a {label.removesuffix('_id')}."
        )
        return _Wide(headers, label, "score" if "score" in kinds.values() else "solved")

    def _add(self, rows: Rows) -> None:
        texts, headers, extra = self._named(rows)
        if not len(rows.lines):
            return
        columns = {name: self._parsed(name, texts[name], rows, headers.get(name, name)) for name in texts}
        extra = {name: compute.if_else(compute.equal(each, ""), None, each) for name, each in extra.items()}
        contents = _row_texts(columns | extra).cast(pa.binary()).to_pylist()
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
        """Return our columns, the header that each has in the file, and the file's other columns."""
        relabel, theirs = self._relabel, {}
        for header in rows.columns:
            name = header if parser(header) else column_name(header)
            if theirs.setdefault(name, header) != header and parser(name):
                raise UserError(f"the columns {theirs[name]!r} and {header!r} are both {name}. Rename one.")
        headers = {name: header for name, header in theirs.items() if parser(name)}
        headers = {name: header for name, header in headers.items() if name not in relabel.columns.values()}
        headers |= relabel.mapped(theirs)
        has = list_columns(rows.columns)
        if absent := relabel.columns.keys() - headers.keys():
            raise UserError(f"it has no column {relabel.columns[min(absent)]!r} for --map. {has}")
        free = [header for header in rows.columns if header not in headers.values()]
        missing = [name for name in ("task_id", "solved") if name not in headers | relabel.values]
        guessed = find_columns(free, missing)
        if self._first_is_task and "task_id" in missing and (first := next(iter(rows.columns))) in free:
            guessed.setdefault("task_id", first)
        for ours, header in guessed.items():
            headers[ours] = header
            relabel.note(
                f"The column {header!r} is taken for {ours}. Choose another with --map {ours}=THEIRS."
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
                value = read(text, *hints)
                values.append(value)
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
        texts = _row_texts(labels)
        encoded, ids = texts.dictionary_encode(), []
        firsts = compute.index_in(encoded.dictionary, texts)
        for values in pa.table(labels).take(firsts).to_pylist():
            arm = arm_of(values)
            ids.append(arm.arm_id)
            self._arms[arm.arm_id] = arm
        return pa.array(ids).take(encoded.indices)

    def _numbered(self, columns: Columns) -> pa.Array:
        numbers, counts = [], self._samples
        for task in _row_texts({name: columns[name] for name in ("arm_id", "env", "task_id")}).to_pylist():
            number = counts.get(task, 0)
            numbers.append(number)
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


def _outcome_kind(header: str, cells: pa.Array) -> str | None:
    """Say whether a column of a wide table holds `solved` or a `score`. A few slips do not hide it."""
    name = column_name(header)
    if parser(name) or _FACT.fullmatch(name) or name in synonyms("task_id"):
        return None
    kinds = [_cell_kind(text) for text in cells[:1000].to_pylist() if text.strip()]
    if not kinds or kinds.count(None) > len(kinds) / 4:
        return None
    return "score" if "score" in kinds else "solved"


def _cell_kind(text: str) -> str | None:
    with suppress(ValueError):
        parse_truth(text)
        return "solved"
    with suppress(ValueError):
        return "score" if 0 <= (parse_number(text) or 0) <= 1 else None
    return None


def _row_texts(columns: Columns) -> pa.Array:
    """Join each row's parsed values into one text, with nothing for an empty cell."""
    join = compute.binary_join_element_wise
    named = (join(f"\x1e{name}", columns[name].cast(pa.string()), "\x1f") for name in sorted(columns))
    return join(*(each.fill_null("") for each in named), "")


def _as_map(columns: Columns) -> pa.Array:
    """Make a map for each row, of its cells that are not empty."""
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
