"""Make batches out of batches, to merge small ones or to change their rows, and delete the old ones."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import Timeout

from ..errors import UserError
from .batches import Batch, Listing, assign_origins, draft_file, latest_revisions, list_batches, whole_of
from .locks import clear_if_abandoned, mark_file, rewriting_lock
from .publish import Manifest, arrow_schema, new_origin, publish
from .tables import COMMIT_TABLE, TABLES

# Until then, a draft may be the work of a writer on another machine, whose lock we cannot see.
_ABANDONED_AFTER_S = 3600

# A batch of this size is never merged again, which keeps the total work linear in the store's size.
FULL_BYTES = 16 << 20


def among(column: pa.ChunkedArray, values: Iterable[str] | pa.Array) -> pa.ChunkedArray:
    wanted = values if isinstance(values, pa.Array) else pa.array(list(values), pa.string())
    return pc.call_function("is_in", [column], pc.SetLookupOptions(wanted))


def rows_of(
    batch: Batch, table: str, origins: Collection[str], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Yield a batch's rows of some writes, in their order and in today's columns."""
    if table not in batch.files or not origins:
        return
    empty = arrow_schema(table).empty_table()
    if columns:
        columns = [*columns, "origin"]
        empty = empty.select(columns)
    with pq.ParquetFile(batch.files[table]) as file:
        for index in range(file.num_row_groups):
            rows = file.read_row_group(index, columns, use_threads=False)
            rows = rows.filter(among(rows["origin"], origins))
            if rows.num_rows:
                yield pa.concat_tables([empty, rows], promote_options="default").cast(empty.schema)


def without(rows: pa.Table, mask: pa.ChunkedArray) -> pa.Table:
    return rows.filter(pc.call_function("invert", [mask]))


@contextmanager
def editing(root: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep every other process from replacing batches. Without `wait`, raise `Timeout` if one is at it."""
    try:
        with rewriting_lock(root).acquire(blocking=wait):
            yield
    except Timeout:
        raise
    except OSError as error:
        raise UserError(
            f"Cannot change {root}: {error}. It needs write access, free space and file locks."
        ) from error


def compact(root: Path, *, wait: bool = False) -> int:
    """Merge small batches, and return how many. Without `wait`, give way to whoever is replacing batches."""
    if not (root / COMMIT_TABLE).is_dir():
        return 0
    merged = 0
    with suppress(Timeout), editing(root, wait=wait):
        small = [batch for batch in list_batches(root, verify_below=0).live if batch.size < FULL_BYTES]
        for group in _groups_to_merge(verified(root, small).live):
            origins = frozenset().union(*(batch.origins for batch in group))
            manifest = Manifest(origins, latest_revisions(group), max(batch.edited for batch in group))
            with suppress(FileNotFoundError):  # A machine whose lock we cannot see merged one of them first.
                publish(root, manifest, {table: _merged_rows(group, table) for table in TABLES})
                merged += len(group)
            pa.default_memory_pool().release_unused()  # Or a long run keeps what each merge took.
        sweep(root)
    return merged


def _groups_to_merge(batches: list[Batch]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    for batch in sorted(batches, key=lambda batch: batch.name):
        if not batch.damage:
            group.append(batch)
        if sum(member.size for member in group) >= 2 * FULL_BYTES:
            yield group
            group = []
    if len(group) > 1:
        yield group


def _merged_rows(group: list[Batch], table: str) -> Iterator[pa.Table]:
    """Yield each write's rows once, as they last stood."""
    seen: set[str] = set()
    latest = latest_revisions(group)
    for batch in group:
        fresh = {each for each in batch.origins - seen if batch.revisions.get(each) == latest.get(each)}
        seen |= fresh
        yield from rows_of(batch, table, fresh)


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
    """Verify only these batches: to verify the whole store each time would make a run quadratic."""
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
        stem = draft.stem[1:]
        if clear_if_abandoned(mark_file(root, COMMIT_TABLE, stem)):
            _delete(root, stem)
    for mark in _older(root.glob("*/.*.open"), patience):
        clear_if_abandoned(mark)


def _older(paths: Iterable[Path], seconds: float) -> Iterator[Path]:
    for path in list(paths):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_ctime > seconds:
                yield path


def _delete(root: Path, stem: str) -> None:
    """Delete a batch that is not committed. Its trajectories draft explains the rest, so it goes last."""
    if any((root / COMMIT_TABLE).glob(f"{stem}-*.parquet")):  # Its writer has just finished.
        return
    for table in TABLES.keys() - {COMMIT_TABLE}:
        for path in [*(root / table).glob(f"{stem}-*.parquet"), draft_file(root, table, stem)]:
            path.unlink(missing_ok=True)
    draft_file(root, COMMIT_TABLE, stem).unlink(missing_ok=True)
