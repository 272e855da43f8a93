"""Merge small batches into large ones. It takes no lock: any number of processes may do it at once."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .batches import Batch, Listing, batch_file, commit_marks, list_batches
from .publish import arrow_schema, publish
from .tables import COMMIT_TABLE, TABLES

# A batch of this size is never rewritten, which keeps the total work linear in the store's size.
FULL_BYTES = 16 << 20

# Until then, a file that belongs to no batch may be another writer's work in progress.
_ABANDONED_AFTER_S = 3600
_OUR_NAME = re.compile(r"[0-9a-f]{22}-[0-9a-f]{8}\.parquet|\.[0-9a-f]{22}\.tmp")


def compact(root: Path) -> int:
    """Return the number of batches that were merged."""
    merged = 0
    small = [batch for batch in list_batches(root, verify_below=0).live if batch.size < FULL_BYTES]
    for group in _groups(_verified(root, small).live):
        origins = frozenset().union(*(batch.origins for batch in group))
        with suppress(FileNotFoundError):  # Another process merged one of them first.
            publish(root, origins, {table: _rows(group, table) for table in TABLES})
            merged += len(group)
    _sweep(root)
    return merged


def _verified(root: Path, batches: list[Batch]) -> Listing:
    """Only those at stake are read: to verify the whole store each time would make a run quadratic."""
    return list_batches(root, verify_below=math.inf, among={batch.name for batch in batches})


def _groups(batches: list[Batch]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    for batch in sorted(batches, key=lambda batch: batch.name):
        if not batch.damage:
            group.append(batch)
        if sum(member.size for member in group) >= 2 * FULL_BYTES:
            yield group
            group = []
    if len(group) > 1:
        yield group


def _rows(group: list[Batch], table: str) -> Iterator[pa.Table]:
    """Each write's rows once, in today's columns."""
    seen: set[str] = set()
    empty = arrow_schema(table).empty_table()
    for batch in group:
        fresh = pa.array(batch.origins - seen, pa.string())
        seen |= batch.origins
        if table in batch.files:
            with pq.ParquetFile(batch.files[table]) as file:
                for index in range(file.num_row_groups):
                    rows = file.read_row_group(index, use_threads=False)
                    rows = rows.filter(pc.is_in(rows["origin"], fresh))  # pyright: ignore[reportAttributeAccessIssue]
                    yield pa.concat_tables([empty, rows], promote_options="default").cast(empty.schema)


def _sweep(root: Path) -> None:
    listing = list_batches(root, verify_below=0)
    doubled = {origin for batch in listing.replaced for origin in batch.origins}
    heirs = [batch for batch in listing.live if batch.origins & doubled]
    for batch in _verified(root, [*listing.replaced, *heirs]).replaced:
        for table in [COMMIT_TABLE, *TABLES]:
            batch_file(root, table, batch.name).unlink(missing_ok=True)
    committed = {mark.name for mark in commit_marks(root)}
    for table in TABLES:
        for path in (root / table).glob("*"):
            if path.name not in committed and _OUR_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_ctime > _ABANDONED_AFTER_S:
                        path.unlink()
