"""The folder that a command works in, of which each episode gets a copy."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ...schema.base import digest
from ...traces.cache import content_hash
from ...traces.errors import UserError


def folder_hash(folder: Path) -> str:
    """Git rewrites its own files when it merely looks, so they do not count."""
    hashes = {}
    for where, folders, files in os.walk(folder):
        folders[:] = set(folders) - _left_out(where, folders) - {".git"}
        for path in (Path(where, name) for name in files):
            hashes[str(path.relative_to(folder))] = content_hash(path) if path.is_file() else None
    return digest(sorted(hashes.items()))


def copy_folder(folder: Path, copy: Path, replaced: Mapping[str, str]) -> None:
    """`replaced` has the texts that take the place of some of its files."""
    shutil.copytree(folder, copy, symlinks=True, ignore=_left_out)
    for name, text in replaced.items():
        path = copy / name
        if not path.parent.resolve().is_relative_to(copy.resolve()):
            raise UserError(f"{name} is outside the folder {folder}, so it cannot be changed in a copy.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or not os.access(path, os.W_OK):  # A link may lead to the original.
            path.unlink(missing_ok=True)
        path.write_text(text, encoding="utf-8")


def _left_out(where: str, names: list[str]) -> set[str]:
    """The folder may be the current one, so caches, virtual environments and stores of traces stay out."""

    def is_left_out(path: Path) -> bool:
        is_store = path.name == "trace-store" or any(path.glob("runs/*.parquet"))
        return path.name == "__pycache__" or is_store or (path / "pyvenv.cfg").exists()

    return {name for name in names if Path(where, name).is_dir() and is_left_out(Path(where, name))}
