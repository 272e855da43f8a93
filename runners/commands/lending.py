"""Give a workspace the large things that git ignores, such as `node_modules`, and keep its writes from them.

On Linux the command sees each through an overlay of its own, and on macOS it gets a clone. Where the system
allows neither, the run makes one read-only copy, to which every workspace links.
"""

import ctypes
import os
import shutil
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from ...traces.errors import UserError, log
from .process import Mount, can_mount
from .scratch import COPY_PREFIX, SNAPSHOT_PREFIX, Scratch, copy_tree, make_read_only


class Lender:
    def __init__(self, lent: Mapping[str, Path]) -> None:
        """`lent` has the user's files and folders, by their paths within a workspace."""
        self._lent = {name: path for name, path in lent.items() if path.exists()}
        self._lock = threading.Lock()
        self._can_mount: bool | None = None
        self._shared: Scratch | None = None
        self._copies: dict[str, Path] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Another machine lends what it has at the same paths."""
        return Lender, (self._lent,)

    def lend(self, copy: Path, layers: Path) -> list[Mount]:
        """Put the things in `copy`, and return those that a command must mount. Writes go to `layers`."""
        if self._lent and self._may_mount():
            return self._mounts(copy, layers)
        for name, path in self._lent.items():
            if not _clone(path, copy / name):
                _link(self._shared_copy(name), copy / name)
        return []

    def _may_mount(self) -> bool:
        with self._lock:
            if self._can_mount is None:
                trial = Scratch(COPY_PREFIX)
                self._can_mount = can_mount(self._mounts(trial.path / "copy", trial.path / "layers"))
                trial.close()
            return self._can_mount

    def _mounts(self, copy: Path, layers: Path) -> list[Mount]:
        mounts = []
        for number, (name, path) in enumerate(self._lent.items()):
            mount = Mount(path, copy / name, layers / str(number))
            mount.target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                for folder in (mount.target, mount.layer / "upper", mount.layer / "work"):
                    folder.mkdir(parents=True)
            else:
                mount.target.touch()
            mounts.append(mount)
        return mounts

    def _shared_copy(self, name: str) -> Path:
        with self._lock:
            if name not in self._copies:
                log.info(
                    f"This system has no copy-on-write for {name}, so its episodes share a read-only copy."
                )
                self._shared = self._shared or Scratch(SNAPSHOT_PREFIX)
                path, copy = self._lent[name], self._shared.path / "lent" / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                try:
                    if path.is_dir():
                        copy_tree(path, copy)
                    else:
                        shutil.copy2(path, copy)
                except OSError as error:
                    raise UserError(
                        f"Cannot copy {path}: {error}. Point TMPDIR to a disk with room for it, "
                        "or move it out of the agent's folder."
                    ) from error
                make_read_only(copy)
                self._copies[name] = copy
            return self._copies[name]


def _clone(path: Path, copy: Path) -> bool:
    if sys.platform != "darwin":
        return False
    return ctypes.CDLL(None).clonefile(os.fsencode(path), os.fsencode(copy), 0) == 0


def _link(shared: Path, copy: Path) -> None:
    """A folder's top level is the episode's own, for caches and for npm's links to the project's packages."""
    if not shared.is_dir():
        copy.symlink_to(shared)
        return
    copy.mkdir()
    for inner in shared.iterdir():
        if inner.is_symlink():
            (copy / inner.name).symlink_to(inner.readlink())
        elif inner.name.startswith("@"):
            _link(inner, copy / inner.name)
        elif inner.name != ".cache":
            (copy / inner.name).symlink_to(inner)
