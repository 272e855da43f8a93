"""Tables of outcomes, a row an episode: CSV as people save it, .xlsx, JSON lines or arrays, and Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ...schema.base import cell
from ..errors import UserError
from .columns import PARSERS
from .faults import FAULTS, cause_of
from .layouts import without_totals
from .limits import MAX_JSON_COLUMNS, MAX_RECORD_BYTES
from .source import Rows, TraceFile, bounded_lines, tell
from .spreadsheet import csv_cell
from .table_rows import (
    CELLS_AT_ONCE,
    HEADER_WITHIN_LINES,
    ROWS_AT_ONCE,
    TOTAL,
    compute,
    count_known,
    filled,
    header_names,
)
from .workbook import workbook_rows

arrow_csv: Any = pyarrow.csv

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")

Block = tuple[list[pa.Array], Sequence[int], int]
"""Columns of text, the line on which each row ends, and the last line that was read."""

_CSV_BLOCK = 2 << 20
_BYTES_AT_ONCE = 16 << 20
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def recognise(source: TraceFile) -> bool:
    if _is_parquet(source) or source.is_workbook or source.path.suffix.lower() in SUFFIXES:
        return True
    known = count_known(source.head, source) if source.is_json else _header(source)[0]
    return known >= 2 or "solved" in source.head


def read(source: TraceFile) -> Iterator[Rows]:
    if _is_parquet(source):
        return _parquet(source)
    if source.is_json and not source.is_workbook:
        return _json(source)
    return without_totals(workbook_rows(source) if source.is_workbook else _csv(source), source)


def read_table(path: Path, names: Sequence[str]) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """A table of another kind: its header, found by `names`, and each row with its place."""
    source = TraceFile(path, names)
    try:
        stretches = list(read(source))
    except FAULTS as error:
        raise UserError(cause_of(error, source)) from None
    tell(source.told)
    empty = {name: "" for each in stretches for name in each.columns}
    return [*empty], [
        (f"{each.unit} {line}", empty | row)
        for each in stretches
        for line, row in zip(each.lines.to_pylist(), pa.table(each.columns).to_pylist(), strict=True)
    ]


def as_csv(connection: duckdb.DuckDBPyConnection) -> Iterator[str]:
    """Straight from SQL, as it needs no steps."""
    columns = ",".join([*PARSERS, "trajectory_id"])
    order = "env, model, scaffold, arm_id, replicate, task_id, sample, trajectory_id"
    result = connection.execute(f"select {columns} from trajectories order by {order}")
    buffer = io.StringIO()
    # Unquoted, a leading space would be taken for padding.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_ALL)
    yield columns + "\n"
    for row in iter(result.fetchone, None):
        # Text that only looks guarded gets a guard too, so that reading takes off exactly one.
        writer.writerow("'" + v if isinstance(v, str) and _FORMULA.match(v) else csv_cell(v) for v in row)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _is_parquet(source: TraceFile) -> bool:
    return source.start.startswith(b"PAR1") or source.path.suffix.lower() == ".parquet"


def _header(source: TraceFile) -> tuple[int, int, str]:
    """The line and separator that give the most of our column names: (how many, its index, separator)."""
    lines = re.split("\r\n?|\n", source.start.decode("utf-8-sig", "replace"))[:HEADER_WITHIN_LINES]
    options = [
        (count_known(line.split(mark), source), min(2, sum(map(bool, line.split(mark)))), -index, mark)
        for index, line in enumerate(lines)
        for mark in ",;\t|"
    ]
    known, _, index, mark = max(options, key=lambda option: option[:3])
    return known, -index, mark


def _csv(source: TraceFile) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    _, skipped, mark = _header(source)
    with source.text(newline="") as file:
        lines = bounded_lines(file)
        line, header = next(_split(islice(lines, skipped, None), mark, skipped), (skipped + 1, []))
        names = header_names(header, f"line {line}")
        yield filled({name: pa.array([], pa.string()) for name in names}, [])  # Names first, rows or none.
        while block := file.read(_CSV_BLOCK) + next(lines, ""):
            parsed = _plain(block, names, mark, line) or _untidy(block, lines, names, mark, line)
            columns, numbers, line = parsed
            yield filled(dict(zip(names, map(_unguarded, columns), strict=True)), numbers)


def _plain(block: str, names: list[str], mark: str, line: int) -> Block | None:
    """Arrow is many times faster, where each line is a row with no quotes and no padding."""
    if any(text in block for text in ('"', f"{mark} ", "\n\n", "\n\r", "\r\r")):
        return None
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(block.encode()),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        last = line + len(table)
        return [column.combine_chunks() for column in table.columns], range(line + 1, last + 1), last
    return None


def _untidy(block: str, rest: Iterator[str], names: list[str], mark: str, line: int) -> Block:
    """A quoted cell may run past the end of the block, into the `rest` of the file."""
    lines, width, cells, numbers = io.StringIO(block, newline="").readlines(), len(names), [], []
    number = line
    for number, row in _split(chain(lines, rest), mark, line):
        if row and TOTAL.fullmatch(row[0].strip()):
            row += [""] * (width - len(row))
        if len(row) != width and "".join(row if len(row) < width else row[width:]).strip():
            raise UserError(
                f"line {number} has {len(row)} cells, and the header has {width}: "
                f"column {min(len(row), width) + 1} is {'missing' if len(row) < width else 'extra'}. "
                f"Fill the row, or quote any cell that holds {mark!r}."
            )
        if len(row) >= width:  # A shorter one is empty.
            cells += row[:width]
            numbers.append(number)
        if number >= line + len(lines):
            break
    return [pa.array(cells[index::width], pa.string()) for index in range(width)], numbers, number


def _split(lines: Iterable[str], mark: str, line: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield line + reader.line_num, row
    except csv.Error as error:
        raise UserError(
            f"line {line + reader.line_num} is not valid CSV ({error}). Check its quotes."
        ) from None


def _unguarded(column: pa.Array) -> pa.Array:
    if not compute.any(compute.starts_with(column, "'")).as_py():
        return column
    return compute.replace_substring_regex(column, f"^'({_FORMULA.pattern})", r"\1")


def _rows_at_once(row_bytes: float) -> int:
    return max(1, min(ROWS_AT_ONCE, int(_BYTES_AT_ONCE / (row_bytes + 1))))


def _json(source: TraceFile) -> Iterator[Rows]:
    at_once = _rows_at_once(len(str(source.head)))
    columns: dict[str, list[str]] = {}
    lines: list[Any] = []
    for row in source.records():
        if not isinstance(row, dict):
            raise UserError(f"line {source.place} is not a JSON object. Write each row as one.")
        if not row.keys() <= columns.keys():
            if len(columns.keys() | row.keys()) > MAX_JSON_COLUMNS:
                raise UserError(
                    f"by line {source.place}, its rows have more than the limit of {MAX_JSON_COLUMNS:,} "
                    "different keys. Nest those that vary in one object."
                )
            columns |= {name: [""] * len(lines) for name in row if name not in columns}
        for name, cells in columns.items():
            cells.append(cell(row.get(name)))
        lines.append(source.place)
        if len(lines) == at_once or len(lines) * len(columns) > CELLS_AT_ONCE:
            yield filled({name: pa.array(cells, pa.string()) for name, cells in columns.items()}, lines)
            columns, lines = {name: [] for name in columns}, []
    yield filled({name: pa.array(cells, pa.string()) for name, cells in columns.items()}, lines)


def _parquet(source: TraceFile) -> Iterator[Rows]:
    with pq.ParquetFile(source.path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((group.total_byte_size / max(1, group.num_rows) for group in groups), default=0)
        start = 1
        for batch in file.iter_batches(_rows_at_once(row_bytes)):
            columns = {name: _texts(batch[name]) for name in batch.schema.names}
            yield filled(columns, range(start, start := start + batch.num_rows), "row")


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array(map(cell, column.to_pylist(maps_as_pydicts="lossy")), pa.string())
    return column.cast(pa.string()).fill_null("")
