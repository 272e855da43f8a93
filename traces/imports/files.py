"""Find the files that paths, folders and globs name."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..formats import SUFFIXES, harbor, owner


def find_files(paths: Iterable[str], store: Path, *, any_suffix: bool) -> dict[Path, bool]:
    """Each file once, and whether it was named or only lay in a folder."""
    found: dict[Path, tuple[Path, bool]] = {}
    for given in paths:
        literal = Path(given).expanduser()
        matches = [] if literal.exists() else sorted(glob.glob(str(literal), recursive=True))  # noqa: PTH207
        for path in map(Path, matches or [literal]):
            if path.is_dir():
                for file in _walk(path, {store.resolve()}):
                    if any_suffix or file.suffix.lower() in SUFFIXES:
                        found.setdefault((whole := owner(file)).resolve(), (whole, False))
            else:
                found[owner(path).resolve()] = (owner(path), True)
    return dict(found.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if trial := harbor.trial_result(folder):
        yield trial
        return
    is_job = harbor.is_job(folder)
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            yield from _walk(path, seen)
        elif path.is_file() and not is_job:
            yield path
