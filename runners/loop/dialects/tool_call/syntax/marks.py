"""Marks: the fixed text that a template puts around a call's name and arguments."""

import re
from functools import cache
from itertools import takewhile

from ..parsing import skip

SLOT = "\0"
"""Stands in a mark for a word that varies, such as a call's id or number."""

SLOT_PATTERN = r"[\w.-]{0,64}"

_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]|\w+|.", re.S)


def tokens(mark: str) -> list[str]:
    """Tags, words and single characters. Marks are only ever cut between these."""
    return _TOKEN.findall(mark)


def is_tag(token: str) -> bool:
    return len(token) > 2 and token[0] in "<["


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(tokens(first), tokens(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(tokens(first)[::-1], tokens(second)[::-1])[::-1])


@cache
def pattern(mark: str) -> re.Pattern[str]:
    """The mark with any spacing, since models keep to a template's tags and not to its line breaks."""
    parts = [SLOT_PATTERN if token == SLOT else re.escape(token) for token in tokens(mark) if token.strip()]
    return re.compile(r"\s*+".join(parts))


def after(mark: str | re.Pattern[str], text: str, at: int) -> int | None:
    """The place after the mark, if it comes next."""
    found = (pattern(mark) if isinstance(mark, str) else mark).match(text, skip(text, at))
    return found.end() if found else None


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]
