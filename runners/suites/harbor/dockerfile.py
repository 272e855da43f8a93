"""The part of a Dockerfile that can be honoured without building an image: WORKDIR and COPY."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harbor.environments.base import SandboxBuildFailedError
from harbor.environments.definition import COMPOSE_FILE_NAME, DOCKERFILE_NAME

_ROOT = PurePosixPath("/")


@dataclass
class Layout:
    workdir: PurePosixPath = _ROOT
    copies: list[tuple[Path, PurePosixPath]] = field(default_factory=list)


def layout_of(folder: Path) -> Layout:
    layout, dockerfile = Layout(), folder / DOCKERFILE_NAME
    if (folder / COMPOSE_FILE_NAME).exists():
        raise _needs_container(COMPOSE_FILE_NAME)
    for line in dockerfile.read_text(encoding="utf-8-sig").splitlines() if dockerfile.exists() else []:
        instruction, *words = line.split() or ["#"]
        match instruction.upper(), words:
            case "WORKDIR", [target]:
                layout.workdir /= target
            case "COPY", [*names, target] if names and all(_holds(folder, name) for name in names):
                path = layout.workdir / target
                is_folder = target.endswith("/") or path == layout.workdir
                for source in (folder / name for name in names):
                    layout.copies.append(
                        (source, path / source.name if is_folder and source.is_file() else path)
                    )
            case other, _ if other != "FROM" and not other.startswith("#"):
                raise _needs_container(f"the Dockerfile's {line.strip()!r}")
    return layout


def _holds(folder: Path, name: str) -> bool:
    return (folder / name).exists() and (folder / name).resolve().is_relative_to(folder.resolve())


def _needs_container(what: str) -> Exception:
    return SandboxBuildFailedError(
        f"The bubblewrap sandbox builds no image, and cannot honour {what}. Use a container for this task."
    )
