"""Tables of outcomes, a row an episode: CSV as people save it, JSON lines or arrays, and Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from ..errors import UserError
from ..spreadsheet import csv_cell
from .columns import cell, column_name, parser
from .limits import MAX_RECORD_BYTES
from .source import Rows, Source

compute: Any = pyarrow.compute  # Its functions are made as it loads, so a type checker sees none.

_ROWS_AT_ONCE = 50_000
_BYTES_AT_ONCE = 16 << 20
_HEADER_WITHIN_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def recognise(source: Source) -> bool:
    if _is_parquet(source) or source.path.suffix.lower() in (".csv", ".tsv"):
        return True
    return (
        _known(source.head, source) if source.is_json else _header(source)[0]
    ) >= 2 or "solved" in source.head


def read(source: Source) -> Iterator[Rows]:
    if _is_parquet(source):
        return _parquet(source)
    return _json(source) if source.is_json else _csv(source)


def write(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    buffer = io.StringIO()
    # Unquoted, a leading space would be taken for padding.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_ALL)
    yield ",".join(columns) + "\n"
    for row in rows:
        # Text that only looks guarded gets a guard too, so that reading takes off exactly one.
        writer.writerow("'" + v if isinstance(v, str) and _FORMULA.match(v) else csv_cell(v) for v in row)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _is_parquet(source: Source) -> bool:
    return source.start.startswith(b"PAR1") or source.path.suffix.lower() == ".parquet"


def _known(names: Iterable[str], source: Source) -> int:
    return sum(bool(parser(name)) or name in source.mapped for name in set(map(column_name, names)))


def _header(source: Source) -> tuple[int, int, str]:
    """The line and separator that give the most of our column names: (how many, its index, separator)."""
    lines = re.split("\r\n?|\n", source.start.decode("utf-8-sig", "replace"))[:_HEADER_WITHIN_LINES]
    options = [
        (_known(line.split(mark), source), line.count(mark) > 0, -index, mark)
        for index, line in enumerate(lines)
        for mark in ",;\t|"
    ]
    known, _, index, mark = max(options, key=lambda option: option[:3])
    return known, -index, mark


def _csv(source: Source) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    _, skipped, mark = _header(source)
    lines = islice(source.lines(newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    try:
        header = next(reader, [])
        while header and not header[-1].strip():
            header.pop()
        names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UserError(f"line {skipped + 1} has the column {twice[0]!r} twice. Rename one.")
        at_once = _rows_at_once(len(source.start) / (len(source.start.splitlines()) or 1))
        width, cells, numbers = len(names), [], []
        for row in reader:  # This loop is the cost of a large file, so all else is done by column.
            if len(row) != width:
                if not "".join(row).strip():
                    continue
                if len(row) < width or "".join(row[width:]).strip():
                    raise UserError(
                        f"line {skipped + reader.line_num} has {len(row)} cells, and the header has {width}: "
                        f"column {min(len(row), width) + 1} is {'missing' if len(row) < width else 'extra'}. "
                        f"Fill the row, remove it, or quote any cell that holds {mark!r}."
                    )
                del row[width:]
            cells += row
            numbers.append(skipped + reader.line_num)
            if len(numbers) == at_once:
                yield _csv_rows(names, cells, numbers)
                cells, numbers = [], []
        yield _csv_rows(names, cells, numbers)
    except csv.Error as error:
        line = skipped + reader.line_num
        raise UserError(f"line {line} is not valid CSV ({error}). Check its quotes.") from None


def _csv_rows(names: list[str], cells: list[str], numbers: list[int]) -> Rows:
    columns = {name: pa.array(cells[index :: len(names)], pa.string()) for index, name in enumerate(names)}
    for name, column in columns.items():
        if compute.any(compute.starts_with(column, "'")).as_py():
            columns[name] = compute.replace_substring_regex(column, f"^'({_FORMULA.pattern})", r"\1")
    return _filled(columns, numbers)


def _filled(columns: dict[str, pa.Array], lines: Sequence[int], unit: str = "line") -> Rows:
    """Without the empty rows."""
    texts = compute.binary_join_element_wise(pa.repeat("", len(lines)), *columns.values(), "")
    kept = compute.not_equal(compute.utf8_trim_whitespace(texts), "")
    numbers = pa.array(lines, pa.int64()).filter(kept)
    return Rows({name: column.filter(kept) for name, column in columns.items()}, numbers, unit)


def _rows_at_once(row_bytes: float) -> int:
    return max(1, min(_ROWS_AT_ONCE, int(_BYTES_AT_ONCE / (row_bytes + 1))))


def _json(source: Source) -> Iterator[Rows]:
    at_once = _rows_at_once(len(str(source.head)))
    columns: dict[str, list[str]] = {}
    lines: list[Any] = []
    for row in source.records():
        if not isinstance(row, dict):
            raise UserError(f"line {source.place} is not a JSON object. Write each row as one.")
        if not row.keys() <= columns.keys():
            columns |= {name: [""] * len(lines) for name in row if name not in columns}
        for name, cells in columns.items():
            cells.append(cell(row.get(name)))
        lines.append(source.place)
        if len(lines) == at_once:
            yield _filled({name: pa.array(cells, pa.string()) for name, cells in columns.items()}, lines)
            columns, lines = {name: [] for name in columns}, []
    yield _filled({name: pa.array(cells, pa.string()) for name, cells in columns.items()}, lines)


def _parquet(source: Source) -> Iterator[Rows]:
    with pq.ParquetFile(source.path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((group.total_byte_size / max(1, group.num_rows) for group in groups), default=0)
        start = 1
        for batch in file.iter_batches(_rows_at_once(row_bytes)):
            columns = {name: _texts(batch[name]) for name in batch.schema.names}
            yield _filled(columns, range(start, start := start + batch.num_rows), "row")


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array(map(cell, column.to_pylist(maps_as_pydicts="lossy")), pa.string())
    return column.cast(pa.string()).fill_null("")
