"""Temporary folders that do not outlast their run for long, however it ends."""

import os
import secrets
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

COPY_PREFIX = "whyloop-episode-"
"""Eight random characters follow, and they are all that differs between the paths of two workspaces."""
SNAPSHOT_PREFIX = "whyloop-snapshot-"

_LOCK, _MARK = ".lock", ".was-locked"


class Scratch:
    """A temporary folder. Its owner holds a lock in it, so a later run can tell that it was abandoned."""

    def __init__(self, prefix: str) -> None:
        # Tools that name things after a path keep its letters and digits, and change an underscore.
        self.path = Path(tempfile.gettempdir(), prefix + secrets.token_hex(4)).resolve()
        self.path.mkdir(mode=0o700)
        lock = FileLock(self.path / _LOCK, thread_local=False)
        with suppress(OSError, NotImplementedError):  # Where there are no locks, nothing is swept.
            lock.acquire()
            (self.path / _MARK).touch()
        self.close = weakref.finalize(self, _release, self.path, lock, os.getpid())


def sweep() -> None:
    """Remove the folders that this user's killed runs have left."""
    for prefix in (COPY_PREFIX, SNAPSHOT_PREFIX):
        for path in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            with suppress(OSError):  # It is in use, or another run has just removed it.
                if path.lstat().st_uid == os.getuid() and (path / _MARK).exists():
                    with FileLock(path / _LOCK, blocking=False):
                        _remove(path)


def copy_tree(source: Path, copy: Path) -> None:
    """Copy what a folder holds. `cp` clones where it can, and leaves this process free to serve the proxy."""
    copy.mkdir(parents=True, exist_ok=True)
    if sys.platform == "darwin" and not _run("cp", "-cRPp", f"{source}/.", copy):
        return
    if complaint := _run("cp", "-RPp", f"{source}/.", copy):
        raise OSError(complaint)


def make_read_only(path: Path) -> None:
    _run("chmod", "-R", "a-w", path)


def _release(path: Path, lock: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finalizer.
        _remove(path)
        lock.release()


def _remove(path: Path) -> None:
    if _run("rm", "-rf", path):
        _run("chmod", "-R", "u+rwX", path)
        _run("rm", "-rf", path)


def _run(*words: str | Path) -> str | None:
    """Run one of the system's tools out of the reach of Ctrl-C, and return its complaint if it fails."""
    done = subprocess.run(
        words,
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH')}"},
        capture_output=True,
        start_new_session=True,
    )
    if not done.returncode:
        return None
    return done.stderr.decode(errors="replace").partition("\n")[0] or f"{words[0]} failed."
