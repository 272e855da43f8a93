"""Tables as people lay them out: with a row of totals at the foot, or with a column for each system."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from .columns import column_name, parse_number, parse_truth, parser
from .source import Rows, TraceFile
from .table_rows import TOTAL, compute

_FOOT_ROWS = 4
# A column of yes and no under such a name is a fact about an episode, and no system.
_FACT = re.compile(
    r"(is|has|was)_.*|.*(error|time_?d?_?out|correct|pass|success|resolved|reward|valid|fail|cached|flag).*"
)


def without_totals(stretches: Iterable[Rows], source: TraceFile) -> Iterator[Rows]:
    held = None
    for rows in stretches:
        if held is not None and (len(rows.lines) or not len(held.lines)):
            yield held
            held = None
        held = held or rows
    for _ in range(_FOOT_ROWS):
        if held is None or not (label := _total_at_foot(held)):
            break
        source.tell(f"Passed over the {label!r} at the foot of {{n}} table(s), as it is no task.")
        held = Rows({name: column[:-1] for name, column in held.columns.items()}, held.lines[:-1], held.unit)
    yield from [] if held is None else [held]


def _total_at_foot(rows: Rows) -> str | None:
    """Its label has to be its first cell, unlike any above it, and all that follows has to be numbers."""
    cells = [(column, column[-1].as_py().strip()) for column in rows.columns.values() if len(column) > 1]
    filled = [(column, text) for column, text in cells if text]
    if (
        not filled
        or not TOTAL.fullmatch(label := filled[0][1])
        or compute.sum(compute.equal(filled[0][0], label)).as_py() > 1
    ):
        return None
    return (
        label
        if all(
            (re.search(r"\d", text) and not re.search(r"[^\W\d]{4}", text)) or text == "-"
            for _, text in filled[1:]
        )
        else None
    )


def outcome_columns(rows: Rows, others: Iterable[str]) -> tuple[str, list[str]]:
    """The columns of a wide table, and whether they hold `solved` or a `score`. A slip does not hide one."""
    names = [
        name
        for name in rows.columns.keys() - set(others)
        if not (parser(column_name(name)) or _FACT.fullmatch(column_name(name)))
    ]
    shares = {name: _kinds(rows.columns[name]) for name in rows.columns if name in names}
    found = [name for name, kinds in shares.items() if kinds and kinds.count(None) <= len(kinds) / 4]
    return "score" if any("score" in shares[name] for name in found) else "solved", found if len(
        found
    ) > 1 else []


def lengthened(rows: Rows, names: list[str], label: str, value: str) -> Iterator[Rows]:
    """For each of those columns, the rows that have a cell in it, with its name under `label`."""
    for name in names:
        is_filled = compute.not_equal(compute.utf8_trim_whitespace(rows.columns[name]), "")
        columns = {each: column for each, column in rows.columns.items() if each not in names}
        columns |= {label: pa.repeat(name, len(rows.lines)), value: rows.columns[name]}
        yield Rows(
            {each: column.filter(is_filled) for each, column in columns.items()},
            rows.lines.filter(is_filled),
            rows.unit,
        )


def _kinds(column: pa.Array) -> list[str | None]:
    return [_kind(text) for text in column[:1000].to_pylist() if text.strip()]


def _kind(text: str) -> str | None:
    with suppress(ValueError):
        parse_truth(text)
        return "solved"
    with suppress(ValueError):
        return "score" if 0 <= (parse_number(text) or 0) <= 1 else None
    return None
