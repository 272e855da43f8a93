"""Fit tables and prose to the terminal. A pipe has no width, so nothing is cut there."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from ..output import plain, print_rows

Row = dict[str, Any]

_NARROWEST_TEXT = 16
_WIDEST_PROSE = 100
_GAP = 2


def width() -> int:
    return shutil.get_terminal_size(fallback=(sys.maxsize, 0)).columns


def prose_width() -> int:
    return min(width(), _WIDEST_PROSE)


def say(text: str, indent: int = 0) -> None:
    margin = " " * indent
    print(
        textwrap.fill(
            plain(text),
            prose_width(),
            initial_indent=margin,
            subsequent_indent=margin,
            break_on_hyphens=False,
        )
    )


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
    for name in spare:
        if (
            name in columns
            and sum(_widths(columns, [[row[each] for each in columns] for row in rows])) > width()
        ):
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
            print_field(plain(name), value if isinstance(value, str) else _spelt(value), indent)
        print()


def sections(rows: Iterable[Row], *keys: str) -> Iterator[tuple[str, list[Row]]]:
    """Yield each run of rows that share `keys`, with its heading. Blank lines part them."""
    for index, (values, section) in enumerate(groupby(rows, lambda row: [row[key] for key in keys])):
        if index:
            print()
        named = zip(keys, values, strict=True)
        yield (
            ", ".join(f"{key} {one_line(value, 60)}" for key, value in named if value is not None),
            list(section),
        )


def hoist(rows: Sequence[Row], names: Collection[str]) -> tuple[str, list[Row]]:
    """Move the columns among `names` that have one value out of the rows, and into the end of a heading."""
    same = [name for name in names if len({row[name] for row in rows}) == 1]
    heading = "".join(f", {name} {one_line(rows[0][name], 60)}" for name in same if rows[0][name] is not None)
    return heading, [{key: value for key, value in row.items() if key not in same} for row in rows]


def _is_text(value: Any) -> bool:
    return isinstance(value, str | dict | list)


def _spelt(value: Any) -> str:
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else one_line(value)


def _widths(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[int]:
    return [_GAP + max(len(_spelt(value)) for value in column) for column in zip(columns, *rows, strict=True)]
