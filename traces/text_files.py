"""Write a text file whole or not at all."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ..schema.base import new_id
from .errors import UserError


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """A file that is there stays whole until its successor is."""
    if str(path) == "-":
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        return
    try:
        is_special = path.exists() and not path.is_file()
        draft = path if is_special else path.resolve().with_name(f".{new_id()}.tmp")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
            if not is_special:
                draft.replace(path.resolve())
        finally:
            if not is_special:
                draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place with --out.") from error
