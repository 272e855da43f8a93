"""Import people's labels from a table."""

import getpass
import os
from collections.abc import Iterator
from pathlib import Path

import duckdb

from ...schema import Label
from ...schema.label import kind_name
from ...schema.run import Run
from ..errors import UserError, log
from ..formats.columns import PARSERS, SOLVED_NAMES
from ..formats.table import read_table
from ..store import StoreLike, as_store
from ..store.writer import Writer
from .matching import KEYS, USUAL_IDS, Matcher, named_columns, parsed

ID_PREFIX = "id-"
"""Before an id in a sheet. A spreadsheet would take a bare 123e45 for a number."""

_USUAL = USUAL_IDS | {
    "solved": ("label", "verdict", *SOLVED_NAMES),
    "kind": ("failure", "failure_kind"),
    "reason": ("note", "notes", "comment"),
    "labeller": ("labeler", "annotator", "rater", "by"),
}


def own_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return "a person"


def import_labels(
    path: str | os.PathLike[str],
    store: StoreLike,
    *,
    labeller: str | None = None,
    is_random: bool = False,
    study: str | None = None,
    where: str | None = None,
) -> int:
    """Store a table's labels, all or none, and return how many they are.

    `is_random` vouches that their tasks are a random sample, which a sheet that we drew says by itself.
    """
    store, path = as_store(store), Path(path).expanduser()
    try:
        headers, rows = read_table(
            path, [*KEYS, *_USUAL, *(name for some in _USUAL.values() for name in some)]
        )
        names = named_columns(headers, _USUAL)
        if not names.keys() & {"solved", "kind"}:
            raise UserError(f"it has no column solved or kind. Its columns are: {', '.join(headers[:30])}.")
        cells = [
            (place, {ours: row[theirs].strip() for ours, theirs in names.items()}) for place, row in rows
        ]

        def read(connection: duckdb.DuckDBPyConnection) -> list[Label]:
            return [*_labels(cells, Matcher(connection, [*names]), labeller or own_name(), is_random)]

        labels = store.query(read, study=study, where=where)
    except UserError as error:
        raise UserError(f"Cannot use the labels in {path}: {error}") from None
    filled = [bool(row.get("solved")) for _, row in cells if row.get("draw")]
    if n_skipped := filled[: len(filled) - filled[::-1].index(True)].count(False) if any(filled) else 0:
        log.warning(
            f"{n_skipped} drawn episodes were skipped. If they are the hard ones, the correction is off."
        )
    with Writer(store, Run(study=study, command="label", config={"path": path.name})) as writer:
        writer.add_labels(labels)
    return len(labels)


def _labels(
    rows: list[tuple[str, dict[str, str]]], matcher: Matcher, labeller: str, is_random: bool
) -> Iterator[Label]:
    seen: dict[str, str] = {}
    for place, row in rows:
        solved, kind = parsed(PARSERS["solved"], place, row, "solved"), kind_name(row.get("kind", ""))
        if solved is None and not kind:
            continue
        found = matcher.find(
            place, row | {"trajectory_id": row.get("trajectory_id", "").removeprefix(ID_PREFIX)}
        )
        if found is None:
            raise UserError(
                f"{place} fits no episode by its {', '.join(matcher.keys)}. Check --store and --study."
            )
        if seen.setdefault(found, place) != place:
            raise UserError(f"{place} and {seen[found]} label the same episode. Keep one of them.")
        yield Label(
            trajectory_id=found,
            labeller=row.get("labeller") or labeller,
            solved=solved,
            is_random=is_random or bool(row.get("draw")),
            kind=kind or None,
            step=parsed(PARSERS["sample"], place, row, "step"),
            reason=row.get("reason") or None,
        )
