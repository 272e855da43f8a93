"""Find the batches of a store, and tell the whole ones from the damaged and the replaced.

A batch is a file of one name in each table's folder. Its trajectories file commits it: that file's footer
holds the size and checksum of the others, and its own checksum ends the name.
"""

import json
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import duckdb

from ..errors import UserError
from .sql import file_pattern, literal, open_database
from .tables import COMMIT_TABLE, FORMAT_VERSION, TABLES

VERSION_KEY = "whyloop.format_version"
MANIFEST_KEY = "whyloop.batch"

# Opening a store verifies checksums up to this size, and only the sizes of larger files.
QUICK_CHECK_BYTES = 1 << 20

_BATCH_FILE = re.compile(r"[0-9a-f]{22}-[0-9a-f]{8}\.parquet")
_ORPHANED = f"its batch has no file in {COMMIT_TABLE}/, so that was deleted or has not been copied yet"


@dataclass(frozen=True)
class Batch:
    name: str
    origins: frozenset[str]
    """The writes whose rows the batch holds: one, or after a compaction many."""
    files: dict[str, Path]
    """The batch's undamaged files, by table."""
    size: int
    damage: dict[Path, str]
    revisions: dict[str, str] = field(default_factory=dict)
    """For each origin that a removal or a redaction has changed, a name that sorts by when it did."""
    edited: str = ""
    """The revision of the batch's last edit, which ranks it before the batches that it was made from."""
    duplicate_origins: frozenset[str] = frozenset()
    """Origins to read from another batch, as when two copies of a store were compacted apart."""

    @property
    def own_origins(self) -> frozenset[str]:
        return self.origins - self.duplicate_origins


@dataclass
class Listing:
    live: list[Batch] = field(default_factory=list)
    replaced: list[Batch] = field(default_factory=list)
    damage: dict[Path, str] = field(default_factory=dict)


def whole_of(origin: str) -> str:
    """A copy of some of a write's rows has an origin of its own: the write's, a dash and a hash."""
    return origin.partition("-")[0]


def checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def batch_file(root: Path, table: str, name: str) -> Path:
    return root / table / f"{name}.parquet"


def draft_file(root: Path, table: str, name: str) -> Path:
    """While a batch is being published or deleted, its trajectories file has this name."""
    return root / table / f".{name.partition('-')[0]}.tmp"


def commit_marks(root: Path) -> set[Path]:
    """Return the trajectories file of each batch."""
    return set((root / COMMIT_TABLE).glob("[!.]*.parquet"))


def list_batches(
    root: Path, *, verify_below: float = QUICK_CHECK_BYTES, among: Collection[str] | None = None
) -> Listing:
    """List a store, or the batches named, as it was at one moment, even while others write or compact."""
    while True:
        marks = {mark for mark in commit_marks(root) if among is None or mark.stem in among}
        footers = _footers(sorted(marks))
        found = [_inspect(root, mark, footer, verify_below) for mark, footer in footers.items()]
        # A compaction takes the mark first, so a file that it took is never mistaken for damage.
        if marks <= commit_marks(root):
            break
    listing = assign_origins(found)
    if among is None:
        listing.damage |= {path: _ORPHANED for path in orphans(root) if not is_spare(path, listing)}
    return listing


def orphans(root: Path) -> list[Path]:
    """Return the files of no batch, which no writer is publishing and no compaction is deleting."""
    committed = {mark.name for mark in commit_marks(root)}
    found = []
    for table in TABLES:
        folder = root / table
        if table == COMMIT_TABLE or not folder.is_dir():
            continue
        for path in folder.iterdir():
            if path.name in committed or not _BATCH_FILE.fullmatch(path.name):
                continue
            draft = draft_file(root, COMMIT_TABLE, path.stem)
            mark = batch_file(root, COMMIT_TABLE, path.stem)
            # In the order of a batch's life, so that no step of another process can slip between the looks.
            if not (draft.exists() or mark.exists() or draft.exists()) and path.exists():
                found.append(path)
    return found


def is_spare(path: Path, listing: Listing) -> bool:
    """Say whether whole batches have all the writes that this file has rows of."""
    try:
        query = f"select distinct origin from read_parquet({literal(file_pattern(path))})"
        origins = {origin for (origin,) in _footer_reader().cursor().execute(query).fetchall()}
    except duckdb.Error:
        return False
    return origins <= {origin for batch in listing.live if not batch.damage for origin in batch.origins}


def _inspect(root: Path, mark: Path, footer: dict[str, str], verify_below: float) -> Batch:
    try:
        manifest = json.loads(footer[MANIFEST_KEY])
        expected = {**manifest["files"], COMMIT_TABLE: (mark.stat().st_size, mark.stem[-8:])}
        origins = frozenset(manifest["origins"])
    except (KeyError, ValueError, OSError):
        return Batch(mark.stem, frozenset(), {}, 0, {mark: "it is cut short, or is not a whyloop file"})
    files, damage = {}, {}
    for table, (size, crc) in expected.items():
        path = batch_file(root, table, mark.stem)
        if fault := _fault(path, size, crc, verify_below):
            _footers([path])  # A newer format is refused as such, not called damaged.
            damage[path] = fault
        else:
            files[table] = path
    size = sum(size for size, _ in expected.values())
    return Batch(
        mark.stem, origins, files, size, damage, manifest.get("revisions", {}), manifest.get("edited", "")
    )


@cache
def _footer_reader() -> duckdb.DuckDBPyConnection:
    # Opening a database takes longer than reading a footer. With no threads of its own, it survives a fork.
    return open_database(threads=1, enable_external_file_cache=False)


def _footers(paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    """Read the footer of each file. The footer of a file that cannot be read is empty."""
    footers: dict[Path, dict[str, str]] = {path: {} for path in paths}
    files = ", ".join(literal(file_pattern(path)) for path in paths)
    query = f"select file_name, decode(key), decode(value) from parquet_kv_metadata([{files}])"
    try:
        rows = _footer_reader().cursor().execute(query).fetchall() if paths else []
    except duckdb.Error:  # One such file fails the query for all.
        return footers if len(paths) == 1 else {path: _footers([path])[path] for path in paths}
    by_name = {path.name: path for path in paths}
    for file, key, value in rows:
        if key == VERSION_KEY and value.isdigit() and int(value) > FORMAT_VERSION:
            raise UserError(
                f"{file} has store format {value}, and this whyloop reads up to {FORMAT_VERSION}. "
                "Upgrade whyloop to open this store."
            )
        footers[by_name[Path(file).name]][key] = value
    return footers


def _fault(path: Path, size: int, crc: str, verify_below: float) -> str | None:
    try:
        if (found := path.stat().st_size) != size:
            return f"it has {found} bytes, not {size}"
        if size < verify_below and checksum(path) != crc:
            return "its checksum does not match"
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    return None


def latest_revisions(batches: Iterable[Batch]) -> dict[str, str]:
    pairs = (pair for batch in batches for pair in batch.revisions.items())
    return dict(sorted(pairs, key=lambda pair: pair[1]))


def assign_origins(batches: Collection[Batch]) -> Listing:
    """Give each write to one batch that has it as it now stands, and whole if any has it whole.

    Every process uses this order, so no two delete each other's work.
    """
    listing = Listing()
    taken: set[str] = set()
    committed = [batch for batch in batches if COMMIT_TABLE in batch.files]
    latest = latest_revisions(committed)
    known = {origin for batch in committed for origin in batch.origins}
    partial_copies = {origin for origin in known if "-" in origin and whole_of(origin) in known}
    ranked = sorted(batches, key=lambda batch: batch.name)
    ranked.sort(key=lambda batch: (not batch.damage, batch.edited, len(batch.origins)), reverse=True)
    for batch in ranked:
        listing.damage.update(batch.damage)
        outdated = {
            each for each in batch.origins & latest.keys() if batch.revisions.get(each) != latest[each]
        }
        own = batch.origins - taken - outdated - partial_copies
        if batch.origins and not own:
            listing.replaced.append(replace(batch, duplicate_origins=batch.origins))
        elif COMMIT_TABLE in batch.files:
            listing.live.append(replace(batch, duplicate_origins=batch.origins - own))
            taken |= own
    return listing
