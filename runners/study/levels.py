"""A level that is given as `@FILE`. The file's text is the value, and its name is the label."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from ...traces.errors import log
from ..files import locate, read_text


def is_file(value: str) -> bool:
    return value.startswith("@")


def text_of(name: str, value: str, folder: Path) -> str:
    return read_text(folder, value[1:], name).strip()


def file_label(value: str, others: Iterable[str]) -> str:
    """Its name, with as many of its folders as tell it from the component's other files."""
    parts = PurePath(value[1:]).parts
    rivals = {PurePath(each[1:]).parts for each in others if is_file(each)} - {parts}
    depths = (n for n in range(1, len(parts)) if all(rival[-n:] != parts[-n:] for rival in rivals))
    return PurePath(*parts[-next(depths, 0) :]).as_posix()


def warn_of_slips(name: str, values: Sequence[str], folder: Path) -> None:
    """A file's name without its `@`, and two files that hold the same, would each go unnoticed."""
    if name == "exemplars":
        return
    first: dict[str, str] = {}
    for value in values:
        if is_file(value):
            if (twin := first.setdefault(text_of(name, value, folder), value)) != value:
                log.warning(
                    f"{twin[1:]} and {value[1:]} hold the same text, so they are one level of {name}."
                )
        elif re.fullmatch(r"[\w./~-]{1,200}\.(md|txt)", value) and locate(folder, value).is_file():
            log.warning(f"{name} is set to the text {value!r}. For what that file holds, write @{value}.")
