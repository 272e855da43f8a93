"""Print rows as a table, JSON, CSV or markdown. Users' text stays text in each."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~]|(?<!\w)_|_(?!\w)")


def plain(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def many(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: str) -> None:
    {"table": _table, "json": _json, "csv": _csv, "markdown": _markdown}[form](columns, rows)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.1e}"
    if isinstance(value, dict):
        return ", ".join(f"{key}={_cell(item)}" for key, item in value.items())
    return plain(str(value)).replace("\n", "\\n").replace("\t", " ")


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.cells import cell_len

    rows = list(rows)
    numeric = [any(type(row[i]) in (int, float, Decimal) for row in rows) for i in range(len(columns))]
    lines = [[_cell(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)
        ]
        print("  ".join(cells).rstrip())


def _markdown(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def line(values: Sequence[Any]) -> str:
        return "| " + " | ".join(_MARKDOWN.sub(r"\\\g<0>", _cell(value)) for value in values) + " |"

    print(line(columns), line(["---"] * len(columns)), sep="\n")
    for row in rows:
        print(line(row))


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal | float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def _json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    objects = (json.dumps(_json_value(dict(zip(columns, row, strict=True)))) for row in rows)
    print("[" + ",\n ".join(objects) + "]")


def _csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from ..traces.formats.spreadsheet import csv_cell

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    for row in rows:
        cells = map(csv_cell, row)
        writer.writerow(map(plain, cells) if sys.stdout.isatty() else cells)
