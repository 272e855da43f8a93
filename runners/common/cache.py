"""Files in the user's cache folder."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...schema.base import digest
from ...traces.cache import cache_folder
from ...traces.errors import UserError


def cache_file(*parts: str) -> Path:
    path = cache_folder().joinpath(*parts)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the cache folder: {error}. Point XDG_CACHE_HOME elsewhere.") from error
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then becomes `path` in one step."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def content_hash(path: Path) -> str:
    """The hash of a file that may take minutes to read, remembered until the file changes."""
    stat = path.stat()
    memo = cache_file("hashes", digest(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    if not memo.exists():
        with path.open("rb") as file, replacing(memo) as draft:
            draft.write_text(hashlib.file_digest(file, "sha256").hexdigest())
    return memo.read_text()
