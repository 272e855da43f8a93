"""Merge small batches into large ones. Any number of processes may do it at once."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from .batches import Batch, latest_revisions, list_batches
from .locks import holding
from .publish import Manifest, publish
from .rewriting import rows_of, sweep, verified
from .tables import COMMIT_TABLE, TABLES

# A batch of this size is never merged again, which keeps the total work linear in the store's size.
FULL_BYTES = 16 << 20


def compact(root: Path, *, wait: bool = False) -> int:
    """Return how many batches were merged. Without `wait`, it gives way to a removal or a redaction."""
    merged = 0
    with holding(root / COMMIT_TABLE, wait=wait) as is_free:
        if not is_free:
            return 0
        small = [batch for batch in list_batches(root, verify_below=0).live if batch.size < FULL_BYTES]
        for group in _groups(verified(root, small).live):
            origins = frozenset().union(*(batch.origins for batch in group))
            manifest = Manifest(origins, latest_revisions(group), max(batch.edited for batch in group))
            with suppress(FileNotFoundError):  # Another process merged one of them first.
                publish(root, manifest, {table: _rows(group, table) for table in TABLES})
                merged += len(group)
        sweep(root)
    return merged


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
    """Each write's rows once, as they last stood."""
    seen, latest = set[str](), latest_revisions(group)
    for batch in group:
        fresh = {each for each in batch.origins - seen if batch.revisions.get(each) == latest.get(each)}
        seen |= fresh
        yield from rows_of(batch, table, fresh)
