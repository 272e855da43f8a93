"""What a run tells of the place where it ran, so that a page can say whether a replay would work, and how."""

import hashlib
from pathlib import Path

from pydantic import ConfigDict

from ...schema.base import Record, Text, digest

_LARGEST_HASHED = 1 << 20

Files = dict[Text, Text | None]
"""Paths from the run's folder, each with its `file_mark`. None for one that only has to be there."""


class Given(Record):
    """A model or a level, as the study spelled it."""

    text: Text
    files: Files


class ReplayNeeds(Record):
    model_config = ConfigDict(extra="ignore")  # A later release may note more.

    folder: Text
    """Where the run was started. It is a path from the store, so it holds when the project moves."""
    files: Files
    """Those that the study names."""
    changing_tools: list[Text]
    """The real tools that may change things."""
    whole_episode: list[Text]
    """The components that an outside agent reads itself, which cannot change on the way."""
    given: dict[Text, Given]
    """By `model_key` and `level_key`."""


def model_key(label: str | None, replicate: int) -> str:
    return digest("model", label, replicate)


def level_key(component: str, value: str) -> str:
    return digest("level", component, value)


def file_mark(path: Path) -> str | None:
    """A hash of its content. None for a folder, or for a file that would take long to read."""
    if not path.is_file() or path.stat().st_size > _LARGEST_HASHED:
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
