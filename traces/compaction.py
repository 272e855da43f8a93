"""Merge small batches into large ones. It takes no lock: any number of processes may do it at once."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .batches import Batch, batch_file, commit_marks, list_batches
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
    for group in _groups(list_batches(root, verify_below=FULL_BYTES).live):
        origins = frozenset().union(*(batch.origins for batch in group))
        with suppress(FileNotFoundError):  # Another process merged one of them first.
            publish(root, origins, {table: _rows(group, table) for table in TABLES})
            merged += len(group)
    _sweep(root)
    return merged


def _groups(batches: list[Batch]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    for batch in sorted(batches, key=lambda batch: batch.name):
        if batch.size < FULL_BYTES and not batch.damage:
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
        fresh = pc.field("origin").isin(sorted(batch.origins - seen))
        seen |= batch.origins
        if table in batch.files:
            with pq.ParquetFile(batch.files[table]) as file:
                for index in range(file.num_row_groups):
                    rows = file.read_row_group(index, use_threads=False).filter(fresh)
                    yield pa.concat_tables([empty, rows], promote_options="default").cast(empty.schema)


def _sweep(root: Path) -> None:
    for batch in list_batches(root, verify_below=4 * FULL_BYTES).replaced:
        for table in [COMMIT_TABLE, *TABLES]:
            batch_file(root, table, batch.name).unlink(missing_ok=True)
    committed = {mark.name for mark in commit_marks(root)}
    for table in TABLES:
        for path in (root / table).glob("*"):
            if path.name not in committed and _OUR_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_ctime > _ABANDONED_AFTER_S:
                        path.unlink()
