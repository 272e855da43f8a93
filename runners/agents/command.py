"""Any program as the agent: `cmd:python my_agent.py`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from ...traces.errors import UserError, log
from ..commands.command import Command
from ..envs.base import Environment
from ..files import locate

FOLDER = "folder"

_MOST_LISTED = 8


@dataclass(frozen=True)
class CommandAgent:
    command: Command
    folder: Path | None = None
    """An episode runs in a copy of it, unless its task has a folder of its own."""
    replaced: Mapping[str, str] = field(default_factory=dict)
    """Texts that take the place of files in that copy, by their paths within it."""
    key_variables: set[str] = field(default_factory=set)
    """Those of all the study's models, whose keys it does not get to see."""

    components: ClassVar[Mapping[str, Sequence[Any]]] = {}
    time_limit: ClassVar[float | None] = 600

    @classmethod
    def load(cls, given: str, beside: Path, folder: str | None) -> Self:
        command = Command.load(given, beside)
        if folder is None:
            return cls(command)
        if not (path := locate(beside, folder).absolute()).is_dir():
            raise UserError(f"There is no folder {folder}. Check the path given as --set {FOLDER}.")
        return cls(command, path)

    @property
    def name(self) -> str:
        return str(self.command)

    @property
    def code(self) -> list[Path]:
        return [*self.command.files.values(), *([self.folder] if self.folder else [])]

    def introduce(self, env: Environment, declared: Iterable[Path]) -> None:
        """Tell the user which files are part of the arm."""
        names = [*dict.fromkeys(os.path.relpath(each) for each in (*self.code, *declared))]
        listed = ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * (
            len(names) > _MOST_LISTED
        )
        edit = f"If you edit {listed}, the next run" if names else "The command names no file, so no edit"
        log.info(f"{edit} plays the agent's episodes again. Add other files with --source.")
        if any(not tool.final for tool in env.tools):
            log.warning(f"A command brings its own tools, and cannot call those of {env.name}.")
