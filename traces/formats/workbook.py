"""The table in an .xlsx file, as text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schema.base import cell
from ..errors import UserError
from .limits import MAX_WORKBOOK_BYTES
from .source import Rows, TraceFile
from .table_rows import CELLS_AT_ONCE, HEADER_WITHIN_LINES, ROWS_AT_ONCE, count_known, filled, header_names


def workbook_rows(source: TraceFile) -> Iterator[Rows]:
    """The header is the row with the most of our column names, in any sheet."""
    with _sheets(source.path) as sheets:
        tops = [
            [count_known(row, source) for row in islice(_rows_of(each), HEADER_WITHIN_LINES)]
            for each in sheets
        ]
        most = max(chain(*tops), default=0)
        found = [(sheet, known) for sheet, known in zip(sheets, tops, strict=True) if most in known]
        if most and len(found) > 1:
            titles = " and ".join(repr(sheet.title) for sheet, _ in found)
            raise UserError(f"its sheets {titles} each hold a table. Hide all but one, or join them.")
        for sheet, known in found[:1]:
            rows = islice(enumerate(_rows_of(sheet), 1), known.index(most), None)
            line, header = next((each for each in rows if any(each[1])), (1, []))
            names = header_names(header, f"row {line}")
            yield filled({name: pa.array([], pa.string()) for name in names}, [], "row")
            while block := [*islice(rows, min(ROWS_AT_ONCE, CELLS_AT_ONCE // (len(names) + 1)))]:
                columns = {
                    name: pa.array(["".join(row[at : at + 1]) for _, row in block], pa.string())
                    for at, name in enumerate(names)
                }
                yield filled(columns, [line for line, _ in block], "row")


@contextmanager
def _sheets(path: Path) -> Iterator[list[Any]]:
    """Those that are not hidden. A formula reads as the value that was saved with it."""
    from openpyxl import load_workbook

    with path.open("rb") as file, warnings.catch_warnings():
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
            raise UserError(
                f"it unzips to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GiB. Save it as CSV."
            )
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and extensions, which we never read.
        with closing(load_workbook(file, read_only=True, data_only=True)) as book:
            yield [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _rows_of(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, and the rows beyond them would be lost.
    return ([*map(_text, row)] for row in sheet.iter_rows(values_only=True))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as a spreadsheet shows.
    if isinstance(value, datetime):
        return (value.date() if value.time() == time() else value).isoformat()
    return cell(value)
