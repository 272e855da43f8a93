"""Write out a prompt, the files and the tool list without the parts that were cut."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from ...traces.errors import UserError
from ..connection import Row

_NAMES = {"system": "system.md", "tools": "tools.json"}


def write_lean(pieces: Sequence[Row], cut: Collection[str], folder: Path) -> list[Path]:
    written = []
    for source in dict.fromkeys(piece["source"] for piece in pieces):
        kept = [piece["text"] for piece in pieces if piece["source"] == source and piece["name"] not in cut]
        if source == "tools":
            text = json.dumps([json.loads(tool) for tool in kept], indent=2, ensure_ascii=False) + "\n"
        else:
            text = "".join(kept)
        path = folder / _NAMES.get(source, source)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="")
        except OSError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}. Choose another folder with --out."
            ) from error
        written.append(path)
    return written
