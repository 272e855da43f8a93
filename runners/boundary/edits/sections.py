"""Cut a text into named sections. A name means the same passage at every grain, so it can stand in an arm."""

import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal

Grain = Literal["headings", "subheadings", "paragraphs", "bullets", "lines"]

_LONGEST_NAME = 32
_OPENING = "(opening)"
_FRONT_MATTER = re.compile(r"\A---\s*?\n(?:[\w-]+:.*\n)(?:.*\n)*?---[ \t\r]*$", re.M)
_LONE_TAG = re.compile(r"^[ \t]*</?[A-Za-z][^<>\n]*>[ \t\r]*$", re.M)
_LISTS = ("bullet_list_open", "ordered_list_open")


@dataclass(frozen=True)
class Section:
    name: str
    start: int
    end: int
    kind: Literal["heading", "opening", "paragraph", "list", "bullet", "line"]
    depth: int = 0
    """The depth is that of a heading, or of the heading that an opening follows."""


def split(text: str, grain: Grain | None = None) -> list[Section]:
    """Return the sections in order. With no `grain`, cut at headings, or else at paragraphs and bullets."""
    if grain is None:
        for default in ("headings", "bullets"):
            if len(found := split(text, default)) > 1:
                return found
        return []
    sections = every_section(text)
    if grain in ("headings", "subheadings"):
        by_depth = [_to_depth(sections, depth) for depth in range(1, 7)]
        # A lone title is no place to cut.
        telling = (each for each in by_depth if sum(section.kind == "heading" for section in each) > 1)
        found = next(telling, by_depth[-1]) if grain == "headings" else by_depth[-1]
    else:
        kinds = {"paragraphs": ("paragraph", "list"), "bullets": ("paragraph", "bullet"), "lines": ("line",)}
        found = [section for section in sections if section.kind in kinds[grain]]
    return sorted(found, key=lambda section: section.start)


def without(text: str, names: Collection[str], start: int = 0, end: int | None = None) -> str:
    """Return what is left of `text[start:end]` once the named sections of the whole text are cut."""
    end = len(text) if end is None else end
    kept, at = [], start
    for first, last in sorted((each.start, each.end) for each in every_section(text) if each.name in names):
        kept.append(text[at : min(first, end)])
        at = max(at, last)
    return "".join([*kept, text[at:end]])


def _to_depth(sections: tuple[Section, ...], depth: int) -> list[Section]:
    """Return the headings with no other under them, and what opens each of their parents."""
    headings = [each for each in sections if each.kind == "heading" and each.depth <= depth]
    parents = {one.start: one for one, following in pairwise(headings) if following.start < one.end}
    leaves = [each for each in headings if each.start not in parents]
    openings = [each for each in sections if each.kind == "opening" and each.depth < depth]
    return leaves + [
        each for each in openings if not any(leaf.start <= each.start < leaf.end for leaf in leaves)
    ]


@lru_cache(maxsize=64)
def every_section(text: str) -> tuple[Section, ...]:
    """Return the sections of every grain. Headings come first, so that they keep their plain names."""
    seen, named = Counter[str](), []
    for section in _Reader(text).sections():
        name = section.name
        while seen[name]:
            seen[section.name] += 1
            name = f"{section.name} ({seen[section.name]})"
        seen[name] += 1
        named.append(replace(section, name=name))
    return tuple(named)


class _Reader:
    def __init__(self, text: str) -> None:
        from markdown_it import MarkdownIt

        self._lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
        self._offsets = [0, *accumulate(map(len, self._lines))]
        # Front matter, and a tag on a line of its own, hold a text together: they are in no paragraph.
        prose = text.removeprefix("\ufeff")
        for frame in (_FRONT_MATTER, _LONE_TAG):
            prose = frame.sub(lambda found: re.sub(r"[^\r\n]", "", found[0]), prose)
        # A prompt in a program is often indented, which Markdown would take for code.
        self._tokens = MarkdownIt("commonmark").disable(["code", "html_block"]).parse(prose)
        self._blocks = [
            (index, token.type, *token.map)
            for index, token in enumerate(self._tokens)
            if token.map and (token.level == 0 or (token.level, token.type) == (1, "list_item_open"))
        ]
        self._prose = re.split(r"\r\n?|\n", prose)

    def sections(self) -> Iterator[Section]:
        yield from self._under_headings()
        blocks = [block for block in self._blocks if block[1] not in ("heading_open", "hr")]
        spans = set()
        for _, kind, first, last in blocks:
            if kind in _LISTS:
                yield self._passage(first, last, "list", " (list)")
            else:
                yield self._passage(first, last, "bullet" if kind == "list_item_open" else "paragraph")
        for _, kind, first, last in blocks:
            whole = [(first, last)] if kind == "fence" else [(n, n + 1) for n in range(first, last)]
            spans.update(span for span in whole if self._prose[span[0]].strip())
        for first, last in sorted(spans):
            yield self._passage(first, last, "line", " (line)")

    def _under_headings(self) -> Iterator[Section]:
        headings = [
            (int(self._tokens[index].tag[1]), _plain(self._tokens[index + 1].content) or "#", first, last)
            for index, kind, first, last in self._blocks
            if kind == "heading_open"
        ]
        for at, (depth, name, first, _) in enumerate(headings):
            end = next((each[2] for each in headings[at + 1 :] if each[0] <= depth), len(self._lines))
            yield Section(name, self._offsets[first], self._offsets[end], "heading", depth)
        for (depth, name, _, last), (deeper, _, first, _) in pairwise([(0, "", 0, 0), *headings]):
            written = [n for n in range(last, first) if self._prose[n].strip()]
            if deeper > depth and written:
                start, end = self._offsets[written[0]], self._offsets[first]
                yield Section(f"{name} {_OPENING}".lstrip(), start, end, "opening", depth)

    def _passage(
        self, first: int, last: int, kind: Literal["paragraph", "list", "bullet", "line"], mark: str = ""
    ) -> Section:
        """A passage takes along the blank lines after it, unless they part its neighbours."""
        while last > first + 1 and not self._prose[last - 1].strip():
            last -= 1
        words = re.sub(r"^\s*(?:[-*+>]|\d+[.)])\s+", "", " ".join(self._prose[first:last]))
        name = next(iter(textwrap.wrap(_plain(words[:400]), _LONGEST_NAME)), "").rstrip(".,:;") or kind
        if first == 0 or not self._lines[first - 1].strip():
            while last < len(self._lines) and not self._lines[last].strip():
                last += 1
        return Section(name + mark, self._offsets[first], self._offsets[last], kind)


def _plain(markdown: str) -> str:
    return " ".join(re.sub(r"[*`]", "", markdown).split())
