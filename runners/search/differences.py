"""Take a candidate apart into its edits of the seed, and put any of those together again."""

import difflib
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from ...schema import Candidate
from .search import Search

# Each edit is played on every test task, up to twice. Where there are more, neighbours count as one.
_MOST_EDITS = 6
# A piece keeps the space before it, so that the pieces join up into the text.
SENTENCES = re.compile(r"(?<=[a-z)][.!?])(?= )|(?<=\S)(?=[ \t]*\r?\n)")
PARAGRAPHS = re.compile(r"(?<=\S)(?=[ \t\r]*\n\s*\n)")
_HEADING = re.compile(r"\s*#+ [^\n]*")


@dataclass(frozen=True, eq=False)
class _Change:
    old: str
    new: str

    def __str__(self) -> str:
        old, new = " ".join(self.old.split()), " ".join(self.new.split())
        if old and new:
            return f'"{new}" in place of "{old}"'
        return f'added "{new}"' if new else f'removed "{old}"'


class Differences:
    """Edits are numbered in the order of the texts, with a new workflow first and a playbook last."""

    def __init__(self, search: Search, candidate: Candidate, pieces: re.Pattern[str] = SENTENCES) -> None:
        self._search, self._candidate = search, candidate
        before, after = search.prompts(search.seed), search.prompts(candidate)
        changes: dict[_Change, str] = {}
        self._rewiring = _Change("", "")
        if candidate.workflow != search.seed.workflow:
            changes[self._rewiring] = (
                f"workflow: the nodes {', '.join(str(each['id']) for each in candidate.workflow or [])}"
            )
        self._texts = {name: _aligned(before[name], after[name], pieces) for name in after if name in before}
        self._headings = {
            change: heading for text in self._texts.values() for change, heading in _under_new_headings(text)
        }
        for name, text in self._texts.items():
            component = search.candidates.component(name)
            edits = [
                each for each in text if isinstance(each, _Change) and each not in self._headings.values()
            ]
            changes |= {each: f"{component}: {each}" for each in edits}
        self._bullets = {key: _Change("", text) for key, text in candidate.playbook.items()}
        changes |= {each: f"playbook: {each}" for each in self._bullets.values()}
        ordered, size = list(changes), max(1, math.ceil(len(changes) / _MOST_EDITS))
        self._edits = [ordered[start : start + size] for start in range(0, len(ordered), size)]
        self.labels = ["; ".join(changes[each] for each in edit) for edit in self._edits]

    def with_only(self, numbers: Collection[int]) -> Candidate:
        search, whole = self._search, self._candidate
        made = {change for number in numbers for change in self._edits[number]}
        made |= {heading for change, heading in self._headings.items() if change in made}
        texts = {
            name: "".join(
                each if isinstance(each, str) else each.new if each in made else each.old for each in text
            )
            for name, text in self._texts.items()
        }
        is_rewired = self._rewiring in made
        if is_rewired:  # A new node's instructions are part of the workflow's edit.
            texts = whole.prompts | texts
        return search.derive(
            search.seed,
            prompts=texts,
            workflow=whole.workflow if is_rewired else None,
            playbook={key: each.new for key, each in self._bullets.items() if each in made},
        )


def _under_new_headings(text: list[str | _Change]) -> Iterator[tuple[_Change, _Change]]:
    """Pair each change with the added heading that it stands under, which comes and goes with its section."""
    heading = None
    for piece in text:
        if isinstance(piece, str):
            heading = None if _HEADING.fullmatch(piece) else heading
        elif _HEADING.fullmatch(piece.new):
            heading = None if piece.old else piece
        elif heading:
            yield piece, heading


def _aligned(before: str, after: str, pieces: re.Pattern[str]) -> list[str | _Change]:
    """List what stays of a text, and each piece that is added, removed or reworded."""
    old, new = pieces.split(before), pieces.split(after)
    matcher = difflib.SequenceMatcher(
        None, [each.strip() for each in old], [each.strip() for each in new], autojunk=False
    )
    aligned: list[str | _Change] = []
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if kind == "equal":
            # The first piece has no space before it, and would need some behind a piece that stays.
            aligned += [now if now[:1].isspace() else was for was, now in zip(removed, added, strict=True)]
        else:
            aligned += [_Change(*pair) for pair in zip_longest(removed, added, fillvalue="") if any(pair)]
    return aligned
