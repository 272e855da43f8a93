"""The files and the code that a study names. `folder` is the study file's."""

from pathlib import Path
from typing import Any

from ...traces.errors import UserError
from ...traces.plugins import load_attribute


def locate(folder: Path, name: str | Path) -> Path:
    """Beside the study file, or else in the current folder."""
    path = Path(name).expanduser()
    return folder / path if (folder / path).exists() or not path.exists() else path


def existing(folder: Path, name: str, what: str) -> Path:
    if not (path := locate(folder, name)).is_file():
        raise UserError(f"{what} names the file {path}, which does not exist. Check its path.")
    return path


def read_text(folder: Path, name: str, what: str) -> str:
    return existing(folder, name, what).read_text(encoding="utf-8-sig", errors="replace")


def load(spec: str, beside: Path | None) -> Any:
    """The user's `module:attribute`: beside the study file, or else in the current folder."""
    return load_attribute(spec, beside=_home(spec, beside))


def file_of(spec: str, beside: Path | None) -> Path:
    return Path(load(f"{spec.rpartition(':')[0]}:__file__", beside))


def _home(spec: str, beside: Path | None) -> Path | None:
    file = spec.rpartition(":")[0].removesuffix(".py") + ".py"
    return None if beside and not (beside / file).exists() and Path(file).exists() else beside
