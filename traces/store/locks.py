"""Locks that end with their process, even after `kill -9`. Reading a store takes none.

Each is an empty file of its own, which is opened for writing, as NFS requires.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from ..errors import UserError

if sys.platform == "win32":
    raise UserError("whyloop cannot write a store on Windows itself, so install it and run it in WSL.")


def rewriting_lock(root: Path) -> BaseFileLock:
    """Return the lock that a compaction, a removal or a redaction holds while it replaces batches."""
    return _lock(root / ".lock")


def mark_file(root: Path, table: str, name: str) -> Path:
    return root / table / f".{name}.open"


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Wait for a lock, and go on without one where the file system has none."""
    lock = _lock(path)
    with suppress(OSError):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def marking(mark: Path) -> Iterator[None]:
    """Tell other processes that a run or a batch is still being written."""
    # Where no lock can be had, none can be had to replace batches either, so writing is safe without one.
    with holding(mark):
        try:
            yield
        finally:
            with suppress(OSError):
                mark.unlink()


def clear_if_abandoned(mark: Path) -> bool:
    """Delete a mark that no process holds, and return whether it is gone. In doubt, it stays."""
    try:
        with _lock(mark).acquire(blocking=False):
            mark.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def open_runs(root: Path) -> list[str]:
    """Return the ids of the runs that are still writing."""
    return [mark.stem[1:] for mark in root.glob("runs/.*.open") if not clear_if_abandoned(mark)]


def _lock(path: Path) -> BaseFileLock:
    # Colleagues who share a store must be able to open it, and one thread may release what another took.
    return FileLock(path, mode=0o666, thread_local=False)
