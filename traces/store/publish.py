"""Write one batch, so that it appears whole or not at all."""

import json
import os
import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .batches import MANIFEST_KEY, VERSION_KEY, batch_file, checksum, draft_file
from .locks import mark_file, marking
from .tables import COMMIT_TABLE, FLAGS, FORMAT_VERSION, MAP, TABLES

# Writing a row group takes several times its size in memory.
_ROW_GROUP_BYTES = 4 << 20
_ENCODING = {"compression": "zstd", "compression_level": 3, "store_schema": False}
_ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    MAP: pa.map_(pa.string(), pa.string()),
    FLAGS: pa.map_(pa.string(), pa.bool_()),
}


@cache
def arrow_schema(table: str) -> pa.Schema:
    return pa.schema([(name, _ARROW_TYPES[kind]) for name, kind in TABLES[table].items()])


def in_pieces(table: str, rows: Iterable[Mapping[str, Any]]) -> Iterator[pa.Table]:
    rows = iter(rows)
    while piece := list(islice(rows, 1000)):
        yield pa.Table.from_struct_array(pa.array(piece, pa.struct(arrow_schema(table))))


def new_origin() -> str:
    """Return a unique name that sorts by time."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Manifest:
    """What a batch's footer says of the writes that it holds. `Batch` explains the fields."""

    origins: Collection[str]
    revisions: Mapping[str, str] = field(default_factory=dict)
    edited: str = ""


def publish(root: Path, manifest: Manifest, tables: Mapping[str, Iterable[pa.Table]]) -> int:
    """Return the size of the batch, without its commit mark."""
    stem = new_origin()
    drafts = {table: draft_file(root, table, stem) for table in TABLES}
    files: dict[str, tuple[int, str]] = {}
    name = None
    try:
        with marking(mark_file(root, COMMIT_TABLE, stem)):
            # This draft comes first and goes last, since it explains the others to a reader.
            drafts[COMMIT_TABLE].parent.mkdir(parents=True, exist_ok=True)
            drafts[COMMIT_TABLE].touch()
            for table, pieces in tables.items():
                if table == COMMIT_TABLE:
                    continue
                rest = (piece for piece in pieces if piece.num_rows)
                if (first := next(rest, None)) is not None:
                    _write(drafts[table], table, chain([first], rest), {})
                    files[table] = (drafts[table].stat().st_size, checksum(drafts[table]))
            footer = json.dumps({**vars(manifest), "origins": sorted(manifest.origins), "files": files})
            _write(drafts[COMMIT_TABLE], COMMIT_TABLE, tables.get(COMMIT_TABLE, ()), {MANIFEST_KEY: footer})
            name = f"{stem}-{checksum(drafts[COMMIT_TABLE])}"
            for table in [*files, COMMIT_TABLE]:
                drafts[table].rename(batch_file(root, table, name))
    except BaseException:
        if name and not batch_file(root, COMMIT_TABLE, name).exists():
            for table in files:
                batch_file(root, table, name).unlink(missing_ok=True)
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        raise
    return sum(size for size, _ in files.values())


def _write(path: Path, table: str, pieces: Iterable[pa.Table], footer: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        with pq.ParquetWriter(file, arrow_schema(table), **_ENCODING) as writer:
            for group in _row_groups(pieces):
                writer.write_table(group)
            writer.add_key_value_metadata({VERSION_KEY: str(FORMAT_VERSION), **footer})
        file.flush()
        os.fsync(file.fileno())


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group: list[pa.Table] = []
    size = 0
    for piece in pieces:
        group.append(piece)
        size += piece.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)
