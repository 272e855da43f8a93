"""Print rows as a table, JSON, CSV or markdown, and fit tables and prose to the terminal.

Users' text stays text in each. A pipe has no width, so nothing is cut there.
"""

import csv
import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import groupby
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~]|(?<!\w)_|_(?!\w)")
Row = dict[str, Any]

_NARROWEST_TEXT = 16
_WIDEST_PROSE = 100
_GAP = 2


def plain(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def many(count: int, noun: str, plural: str | None = None) -> str:
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: str) -> None:
    {"table": _table, "json": _json, "csv": _csv, "markdown": _markdown}[form](columns, rows)


def redacted(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """Take the secrets out of rows that have not been through a store."""
    from ..traces.redaction import Redactor

    return Redactor.of_environment().value([list(row) for row in rows])


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.1e}"
    if isinstance(value, dict):
        return ", ".join(f"{key}={_cell(item)}" for key, item in value.items())
    return one_line(value)


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.cells import cell_len  # rich's own tables take 0.3 ms a row, and a listing can have a million.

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
    from ..traces.text_files import csv_cell

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    for row in rows:
        cells = map(csv_cell, row)
        writer.writerow(map(plain, cells) if sys.stdout.isatty() else cells)


def width() -> int:
    return shutil.get_terminal_size(fallback=(sys.maxsize, 0)).columns


def prose_width() -> int:
    return min(width(), _WIDEST_PROSE)


def say(text: str, indent: int = 0) -> None:
    margin = " " * indent
    wrapper = textwrap.TextWrapper(prose_width(), margin, margin, break_on_hyphens=False)
    print(wrapper.fill(plain(text)))


def print_field(label: str, text: str, indent: int) -> None:
    """Print stored text whole, in a column beside its label."""
    label = label.ljust(indent - 1) + " "
    for line in plain(text).split("\n"):
        for piece in textwrap.wrap(line, max(width() - indent, _NARROWEST_TEXT)) or [""]:
            print((label + piece).rstrip())
            label = " " * indent


def one_line(value: Any, most: int | None = None) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{key}={item}" for key, item in value.items())
    text = plain(str(value)).replace("\n", "\\n").replace("\t", " ")
    return text if most is None or len(text) <= most else text[: most - 1] + "…"


def print_table(rows: Sequence[Row], *, spare: Sequence[str] = ()) -> None:
    """Leave out empty columns, and then as many of the `spare` ones, in order, as the terminal needs."""
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    sizes = dict(
        zip(columns, _widths(columns, [[row[name] for name in columns] for row in rows]), strict=True)
    )
    for name in spare:
        if name in columns and sum(sizes[each] for each in columns) > width():
            columns.remove(name)
    print_fitted(columns, [[row[name] for name in columns] for row in rows])


def print_fitted(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Shorten the longest texts to fit. If that is not enough, print each row as a list of its fields."""
    widths = _widths(columns, rows)
    if sum(widths) <= width() or not rows:
        return print_rows(columns, rows, "table")
    # An id is there to be copied, so it stays whole.
    cuttable = [
        not name.endswith("_id") and any(_is_text(row[i]) for row in rows) for i, name in enumerate(columns)
    ]
    for most in range(width(), _NARROWEST_TEXT - 1, -1):
        fitted = [
            min(size, max(most, len(name)) + _GAP) if cut else size
            for size, cut, name in zip(widths, cuttable, columns, strict=True)
        ]
        if sum(fitted) <= width() and len(rows) > 1:
            cells = [
                [one_line(v, size - _GAP) if _is_text(v) else v for v, size in zip(row, fitted, strict=True)]
                for row in rows
            ]
            return print_rows(columns, cells, "table")
    indent = max(map(len, columns)) + _GAP
    for row in rows:
        for name, value in zip(columns, row, strict=True):
            print_field(plain(name), value if isinstance(value, str) else _cell(value), indent)
        print()


def sections(rows: Iterable[Row], *keys: str) -> Iterator[tuple[str, list[Row]]]:
    """Yield each run of rows that share `keys`, with its heading. Blank lines part them."""
    for index, (values, section) in enumerate(groupby(rows, lambda row: [row[key] for key in keys])):
        if index:
            print()
        named = zip(keys, values, strict=True)
        heading = ", ".join(f"{key} {one_line(value, 60)}" for key, value in named if value is not None)
        yield heading, list(section)


def hoist(rows: Sequence[Row], names: Collection[str]) -> tuple[str, list[Row]]:
    """Move the columns among `names` that have one value out of the rows, and into the end of a heading."""
    same = [name for name in names if len({row[name] for row in rows}) == 1]
    heading = "".join(f", {name} {one_line(rows[0][name], 60)}" for name in same if rows[0][name] is not None)
    return heading, [{key: value for key, value in row.items() if key not in same} for row in rows]


def _is_text(value: Any) -> bool:
    return isinstance(value, str | dict | list)


def _widths(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[int]:
    return [_GAP + max(len(_cell(value)) for value in column) for column in zip(columns, *rows, strict=True)]
