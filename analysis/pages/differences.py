"""What differs between two texts."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher, unified_diff
from itertools import groupby
from os.path import commonprefix
from typing import Literal, NamedTuple

from ..arms import level_name, short_names

_NO_TEXT = ("unchanged", "(unset)")
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
# Matching takes quadratic time, so a longer stretch counts as changed whole.
_MOST_PAIRS = 1_000_000


class Piece(NamedTuple):
    text: str
    kind: Literal["same", "old", "new"]


class TextChange(NamedTuple):
    title: str
    old: str
    new: str

    @property
    def pieces(self) -> list[Piece]:
        return pieces(self.old, self.new)

    def changed_lines(self, most: int) -> list[tuple[str, str]]:
        """List each stretch of lines that changed, as it was and as it is, in at most so many characters."""
        runs = _runs(self.old.splitlines(keepends=True), self.new.splitlines(keepends=True))
        changed = [
            (old.removesuffix("\n"), new.removesuffix("\n")) for is_same, old, new in runs if not is_same
        ]
        return [(excerpt(old, most, new), excerpt(new, most, old)) for old, new in changed]

    def as_diff(self) -> str:
        return "\n".join(list(unified_diff(self.old.splitlines(), self.new.splitlines(), lineterm=""))[2:])


def text_change(component: str, old: tuple[str, str], new: tuple[str, str]) -> TextChange | None:
    """Compare two levels, each given with its content, unless their names say it all."""
    short = short_names([old[0], new[0]])
    names, texts = [short[level] for level, _ in (old, new)], [text for _, text in (old, new)]
    # A store has only the hash of a file of exemplars.
    if [level_name(old[0]), level_name(new[0])] == texts or component == "exemplars":
        return None
    title = f"{component}, from {names[0]} to {names[1]}"
    return TextChange(title, *("" if text in _NO_TEXT else text for text in texts))


def pieces(old: str, new: str) -> list[Piece]:
    """Compare two texts line by line, and word by word within the lines that changed."""
    found = []
    for is_same, old_lines, new_lines in _runs(old.splitlines(keepends=True), new.splitlines(keepends=True)):
        if is_same:
            found.append(Piece(old_lines, "same"))
            continue
        for are_same, was, now in _runs(_WORD.findall(old_lines), _WORD.findall(new_lines)):
            found += [Piece(was, "same")] if are_same else [Piece(was, "old"), Piece(now, "new")]
    kept = groupby((piece for piece in found if piece.text), lambda piece: piece.kind)
    return [Piece("".join(piece.text for piece in alike), kind) for kind, alike in kept]


def excerpt(text: str, most: int, other: str | None = None) -> str:
    """Keep `most` characters, with the first that differs from `other`, and say how many are left out."""
    if len(text) <= most:
        return text
    same = 0 if other in (None, text) else len(commonprefix([text, other]))  # noqa: RUF071 (these are no paths)
    start = same - most // 4 if same > most * 3 // 4 else 0
    n_after = len(text) - start - most
    before = f"[{start:,} characters] …" if start else ""
    after = f"… [{n_after:,} more characters]" if n_after > 0 else ""
    return before + text[start : start + most] + after


def _runs(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[bool, str, str]]:
    """Yield each stretch that is the same, or is not, with its two texts."""
    head = _n_alike(old, new)
    tail = _n_alike(old[head:][::-1], new[head:][::-1])
    yield True, "".join(old[:head]), "".join(new[:head])
    was, now = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(was) * len(now) > _MOST_PAIRS:
        yield False, "".join(was), "".join(now)
    else:
        # A space that two texts share says nothing, and would cut one change into many.
        for tag, a, b, c, d in SequenceMatcher(str.isspace, was, now).get_opcodes():
            yield tag == "equal", "".join(was[a:b]), "".join(now[c:d])
    yield True, "".join(old[len(old) - tail :]), "".join(new[len(new) - tail :])


def _n_alike(old: Sequence[str], new: Sequence[str]) -> int:
    return next(
        (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
