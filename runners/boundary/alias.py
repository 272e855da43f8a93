"""Show a model one name for the random folder of every episode, so that episodes share a provider's cache.

The folders themselves stay apart, since tools such as Claude Code remember things by a project's path.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

_FIELD = re.compile(r'"(\w+)":\s*"([^"\\]*(?:\\.[^"\\]*)*)"')


class Alias:
    def __init__(self, folder: Path, prefix: str) -> None:
        """A name in the path is `prefix` and then random characters. Its alias has zeros for those."""
        name = [part for part in folder.parts if part.startswith(prefix)][-1]
        self._name, self._alias = name, prefix.ljust(len(name), "0")
        self._begun = re.compile(f"{re.escape(prefix)}0{{1,{len(name) - len(prefix)}}}")
        self._is_used = False

    def hide(self, request: bytes) -> bytes:
        hidden = request.replace(self._name.encode(), self._alias.encode())
        self._is_used |= hidden != request
        return hidden

    def restorer(self) -> Callable[[str], str]:
        """Return what gives one response the real name back, whole or some lines of its stream at a time."""
        tails: dict[str, str] = defaultdict(str)

        # A stream may split the alias over the same field of several events. Both names begin alike, so each
        # piece can be mended as it comes.
        def mend(field: re.Match[str]) -> str:
            before = tails[field[1]]
            joined = before + field[2]
            tails[field[1]] = joined[1 - len(self._name) :]
            mended = self._begun.sub(lambda begun: self._name[: len(begun[0])], joined)
            return f'{field[0][: field.start(2) - field.start()]}{mended[len(before) :]}"'

        def restore(text: str) -> str:
            return _FIELD.sub(mend, text).replace(self._alias, self._name) if self._is_used else text

        return restore
