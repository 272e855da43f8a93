"""Locks that end with their process, even after `kill -9`. A file system without them locks nothing."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def holding(path: Path, *, alone: bool = False, wait: bool = True) -> Iterator[bool]:
    """Whether the lock on a file or a folder was had. Without `alone`, others may hold it too."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        yield True
        return
    try:
        yield _lock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB * (not wait))
    finally:
        os.close(descriptor)


def is_held(path: Path) -> bool:
    with holding(path, alone=True, wait=False) as is_free:
        return not is_free


@contextmanager
def marking(path: Path) -> Iterator[None]:
    """Make an empty file, which `is_held` for as long as this process is at work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with holding(path):
        yield


def _lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
