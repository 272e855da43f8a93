"""The user's cache folder. All that is in it can be made again."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import UserError

if TYPE_CHECKING:
    from .redaction import Redactor

GENERATIONS = "generations"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "whyloop")


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.lstat().st_size * path.is_file()
        except FileNotFoundError:  # A compaction took it.
            continue
    return total


def empty_cache() -> None:
    try:
        for path in cache_folder().glob("*"):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    except OSError as error:
        raise UserError(f"Cannot empty the cache: {error}.") from error


def forget_secrets(redactor: "Redactor") -> int:
    """Delete the cached replies that hold one, and return how many they were."""
    forgotten = 0
    for path in (cache_folder() / GENERATIONS).glob("*.sqlite"):
        try:
            with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as database:
                database.create_function("leaks", 1, lambda reply: redactor.json_text(reply) != reply)
                forgotten += database.execute("delete from replies where leaks(reply)").rowcount
                # A deleted row stays in the file's free pages, and in its log.
                database.execute("vacuum")
                database.execute("pragma wal_checkpoint(truncate)")
        except sqlite3.DatabaseError:
            for each in path.parent.glob(f"{path.name}*"):
                each.unlink(missing_ok=True)
    return forgotten
