"""What the readers of tables share: finding the header, and leaving out empty rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute

from ..errors import UserError
from .columns import SOLVED_NAMES, TASK_NAMES, column_name, parser
from .source import Rows, TraceFile

compute: Any = pyarrow.compute  # Its functions are made as it loads, so a type checker sees none.

ROWS_AT_ONCE = 50_000
CELLS_AT_ONCE = 2_000_000
HEADER_WITHIN_LINES = 50
TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|sum(me)?|mean|average|avg|overall|gesamt|(solve |pass )?rate|accuracy)"
    r"( ?\(.*\))?\W*",
    re.IGNORECASE,
)


def count_known(names: Iterable[str], source: TraceFile) -> int:
    return sum(
        bool(parser(name)) or name in (*source.mapped, *TASK_NAMES, *SOLVED_NAMES)
        for name in set(map(column_name, names))
    )


def header_names(header: list[str], place: str) -> list[str]:
    while header and not header[-1].strip():
        header.pop()
    names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{place} has the column {twice[0]!r} twice. Rename one.")
    return names


def filled(columns: dict[str, pa.Array], lines: Sequence[int], unit: str = "line") -> Rows:
    """Without the empty rows."""
    texts = compute.binary_join_element_wise(pa.repeat("", len(lines)), *columns.values(), "")
    kept = compute.not_equal(compute.utf8_trim_whitespace(texts), "")
    numbers = pa.array(lines, pa.int64()).filter(kept)
    return Rows({name: column.filter(kept) for name, column in columns.items()}, numbers, unit)
