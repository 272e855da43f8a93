"""Make batches out of batches, and delete those that they replace."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import UserError
from .batches import (
    Batch,
    Listing,
    assign_origins,
    draft_file,
    latest_revisions,
    list_batches,
    whole_of,
)
from .locks import holding, is_held
from .publish import Manifest, arrow_schema, new_origin, publish
from .tables import COMMIT_TABLE, TABLES

# Until then, a draft may be the work of a writer on another machine, whose lock we cannot see.
_ABANDONED_AFTER_S = 3600

OPEN_RUN = "runs/.{}.open"
"""A file that a run holds for as long as it writes."""


def among(column: pa.ChunkedArray, values: Iterable[str] | pa.Array) -> pa.ChunkedArray:
    wanted = values if isinstance(values, pa.Array) else pa.array([*values], pa.string())
    return pc.call_function("is_in", [column], pc.SetLookupOptions(wanted))


def rows_of(
    batch: Batch, table: str, origins: Collection[str], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Those of some writes, in their order and in today's columns."""
    empty = arrow_schema(table).empty_table()
    empty = empty.select([*columns, "origin"]) if columns else empty
    if table in batch.files and origins:
        with pq.ParquetFile(batch.files[table]) as file:
            for index in range(file.num_row_groups):
                rows = file.read_row_group(index, columns and empty.column_names, use_threads=False)
                if (rows := rows.filter(among(rows["origin"], origins))).num_rows:
                    yield pa.concat_tables([empty, rows], promote_options="default").cast(empty.schema)


@contextmanager
def editing(root: Path) -> Iterator[None]:
    """No other edit and no compaction may start from the batches that this one replaces."""
    try:
        with holding(root / COMMIT_TABLE, alone=True):
            yield
    except OSError as error:
        raise UserError(f"Cannot change {root}: {error}. It needs write access and free space.") from error


def revise(
    root: Path, batches: Sequence[Batch], changed: Collection[str], rows: Callable[[str], Iterable[pa.Table]]
) -> None:
    """Publish one batch in their place, whose `rows` differ from theirs in the origins `changed`."""
    # Another machine's clock may have been ahead.
    edited = max(new_origin(), *(f"{batch.edited}0" for batch in batches))
    origins = frozenset().union(*(batch.own_origins for batch in batches))
    kept = {name: each for name, each in latest_revisions(batches).items() if name in origins}
    manifest = Manifest(origins, kept | dict.fromkeys(changed, edited), edited)
    publish(root, manifest, {table: rows(table) for table in TABLES})


def verified(root: Path, batches: Iterable[Batch]) -> Listing:
    """Only those at stake are read: to verify the whole store each time would make a run quadratic."""
    return list_batches(root, verify_below=math.inf, among={batch.name for batch in batches})


def sweep(root: Path, *, at_once: bool = False) -> None:
    """Delete the whole batches that whole ones replace, and what a killed process has left half done.

    Anything else may be half of a copy, and stays.
    """
    listing = list_batches(root, verify_below=0)
    doubled = {whole_of(origin) for batch in listing.replaced for origin in batch.origins}
    heirs = [batch for batch in listing.live if any(whole_of(origin) in doubled for origin in batch.origins)]
    checked = verified(root, [*listing.replaced, *heirs])
    whole = [batch for batch in [*checked.live, *checked.replaced] if not batch.damage]
    for batch in assign_origins(whole).replaced:
        with suppress(FileNotFoundError):  # Another process is deleting it.
            batch.files[COMMIT_TABLE].rename(draft_file(root, COMMIT_TABLE, batch.name))
            _delete(root, batch.name.partition("-")[0])
    patience = -1 if at_once else _ABANDONED_AFTER_S
    for draft in _older(root.glob(f"*/.{'[0-9a-f]' * 22}.tmp"), patience):
        if not is_held(draft_file(root, COMMIT_TABLE, stem := draft.stem[1:])):
            _delete(root, stem)
    for mark in _older(root.glob(OPEN_RUN.format("*")), patience):
        if not is_held(mark):
            mark.unlink(missing_ok=True)


def _older(paths: Iterable[Path], seconds: float) -> Iterator[Path]:
    for path in [*paths]:
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_ctime > seconds:
                yield path


def _delete(root: Path, stem: str) -> None:
    """A batch that is not committed. Its trajectories draft goes last, since that explains the rest."""
    if any((root / COMMIT_TABLE).glob(f"{stem}-*.parquet")):  # Its writer has just finished.
        return
    for table in (table for table in TABLES if table != COMMIT_TABLE):
        for path in [*(root / table).glob(f"{stem}-*.parquet"), draft_file(root, table, stem)]:
            path.unlink(missing_ok=True)
    draft_file(root, COMMIT_TABLE, stem).unlink(missing_ok=True)
