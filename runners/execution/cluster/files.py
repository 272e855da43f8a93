"""Take a study's files to a machine that shares no disk with this one.

A worker gets a copy of the parts of this machine's file tree that the study needs, under a folder of
its own, so relative paths mean the same there. What is not sent becomes a link to the same path on the
worker's machine. A command's folder is not among them: it travels as the run's snapshot.

Ray's `runtime_env` cannot do this. It uploads one folder, while a study's data may lie anywhere, and only
in `ray.init`, which a program that is already connected has called.
"""

import glob
import os
import re
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from ...commands.listing import place_of
from ...files import locate
from ...study.environment import environment_options
from ...study.registry import find
from ...study.study import Study

NAMED_BYTES = 256 * 2**20
NEIGHBOUR_BYTES = 32 * 2**20
_MOST_ENTRIES = 20_000
_NOT_CODE = ("__pycache__", "node_modules", "venv")

_NAMING_FIELDS = ("env", "data", "models", "strategies", "dialect", "agent", "scaffolds", "vary", "set")
_NAMING = re.compile(r"(?P<mark>@|py:)?(?P<path>[^\n\0]+?)(?P<attribute>(?<=\.py):[\w.]+)?")


@dataclass
class Files:
    """All paths are absolute, and this machine's."""

    current: Path = field(default_factory=Path.cwd)
    import_path: list[Path] = field(default_factory=lambda: list(dict.fromkeys(_users_modules().values())))
    folders: set[Path] = field(default_factory=set)
    sent: dict[Path, tuple[int, bytes]] = field(default_factory=dict, repr=False)
    """The mode and the content of each file that is sent."""
    linked: set[Path] = field(default_factory=set)
    too_large: set[Path] = field(default_factory=set)
    """The paths that the study names, and that did not fit."""

    def pack(self, study: Study, others: Iterable[Path]) -> Study:
        """Take `others`, what the study names, its modules and their neighbours. Paths become relative."""
        folder = study.folder.resolve()
        self.folders |= {self.current, folder}

        def take(path: Path) -> str:
            path = place_of(path)  # A link keeps its name, which may be a model's label.
            if left := self._add(path, NAMED_BYTES, lambda _: True):
                self.too_large.add(path if len(left) > 1 else left[0])
            return os.path.relpath(path, folder)

        for path in others:
            take(path)
        changes = _renamed(study, take) | {
            "sources": [glob.escape(take(path)) for path in study.source_files()],
            "folder": Path(os.path.relpath(folder)),
        }
        for path in [*_users_modules(), *self.import_path]:
            self._add(path, NEIGHBOUR_BYTES, lambda name: name[0] != "." and name not in _NOT_CODE)
        return study.model_copy(update=changes)

    def _add(self, top: Path, room: int, wanted: Callable[[str], bool]) -> list[Path]:
        """Take the nearest and smallest first, until there is no room. Return what is left out."""
        waiting = deque([top])
        entries = _MOST_ENTRIES
        left = []
        while waiting:
            path = waiting.popleft()
            if path in self.sent:
                continue
            try:
                if path != top and not wanted(path.name):
                    left.append(path)
                elif path.is_dir() and len(inside := list(path.iterdir())) <= entries:
                    entries -= len(inside)
                    self.folders.add(path)
                    waiting += sorted(inside, key=lambda each: each.lstat().st_size)
                elif path.is_file() and (stat := path.stat()).st_size <= room:
                    room -= stat.st_size
                    self.sent[path] = (stat.st_mode, path.read_bytes())
                else:
                    left.append(path)
            except OSError:
                left.append(path)
        self.linked.update(left)
        return left

    def unpack(self, root: Path) -> None:
        """Make the copy, and have this process work and import in it. With nothing packed, it needs none."""
        root = root if self.folders else Path(self.current.anchor)
        for folder in self.folders | {path.parent for path in (*self.sent, *self.linked)}:
            _under(root, folder).mkdir(parents=True, exist_ok=True)
        for path, (mode, content) in self.sent.items():
            _under(root, path).write_bytes(content)
            _under(root, path).chmod(mode)
        for path in self.linked:
            _link(_under(root, path), path)
        os.chdir(_under(root, self.current))
        sys.path[:0] = [str(_under(root, folder)) for folder in self.import_path]

    def copy_of(self, path: Path, root: Path) -> Path:
        return _under(root, place_of(path)) if self.folders else path


def _link(copy: Path, original: Path) -> None:
    """A folder of which a part was sent gets links to the rest."""
    if not os.path.lexists(copy):
        copy.symlink_to(original)
    elif not copy.is_symlink() and original.is_dir():
        for inner in original.iterdir():
            _link(copy / inner.name, inner)


def _renamed(study: Study, rename: Callable[[Path], str]) -> dict[str, Any]:
    """Return the fields that can name a file or a folder, with each such name passed through `rename`."""
    code = find("environment", study.env, study.folder) if isinstance(study.env, str) else study.env
    may_be_folders = {"data"} | {
        name
        for name, option in environment_options(code).items()
        if Path in (option.annotation, *get_args(option.annotation))
    }

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(key, each) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(name, each) for each in value]
        if isinstance(value, str | Path) and (match := _NAMING.fullmatch(str(value))):
            try:
                path = locate(study.folder, match["path"])
                is_named = path.exists() if name in may_be_folders else path.is_file()
            except (OSError, RuntimeError):  # Such as a prompt, too long for a file's name.
                return value
            if is_named:
                return type(value)(f"{match['mark'] or ''}{rename(path)}{match['attribute'] or ''}")
        return value

    return {name: visit(name, getattr(study, name)) for name in _NAMING_FIELDS}


def _users_modules() -> dict[Path, Path]:
    """Map the file of each loaded module that is not installed to the folder that it was imported from."""
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed = [Path(each).resolve() for each in places]
    searched = [Path(each).resolve() for each in sys.path]
    files_in: dict[Path, list[Path]] = {
        home: [] for home in searched if not any(home.is_relative_to(place) for place in installed)
    }
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not (isinstance(file, str) and file.endswith(".py")):
            continue
        depth = name.count(".") + (1 if file.endswith("__init__.py") else 0)
        home = (Path(file).parent / ("../" * depth)).resolve()
        if home in files_in:
            files_in[home].append(Path(file).resolve())
    return {file: home for home, files in files_in.items() for file in files}


def _under(root: Path, path: Path) -> Path:
    return root / path.relative_to(path.anchor)
