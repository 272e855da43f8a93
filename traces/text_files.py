"""Write text files: each whole or not at all, and with CSV cells that are safe in a spreadsheet."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..schema.base import new_id
from .cache import note_output
from .errors import UserError


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """Write to a file, or to standard output for `-`. An existing file stays until the new one is whole."""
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
                note_output(path)
        finally:
            if not is_special:
                draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place with --out.") from error


def csv_cell(value: Any) -> str:
    """Spell a value. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return str(value)
