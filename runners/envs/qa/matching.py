"""The built-in ways to hold an answer against a gold one, which a `read_*` takes as it is typed."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

from ....traces.formats.columns import parse_number

_IDEOGRAPHS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # These scripts put no space between words.
_WORD = re.compile(
    rf"(?:(?<!\w)-)?(?:(?<![\w.])\.)?\d++(?:[.,/:]\d++)*+(?![^\W{_IDEOGRAPHS}])|[^\W_{_IDEOGRAPHS}]++|\S"
)
_INSIDE_A_WORD = re.compile(r"(?<=[^\W\d])['\u2019](?=[^\W\d])|(?<=\b[^\W\d])\.(?=[^\W\d]\b)")
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-)?[$€£]?"
    r"(?P<digits>[1-9]\d{0,2}(?:,\d{3})++(?!\d)(?:\.\d++)?|\d++(?:[.,]\d++)?|\.\d++)"
    r"(?P<rest>e[-+]?\d{1,3}(?!\d)|/[1-9]\d*+)?",
    re.I,
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_LONGEST_NUMBER = 1000
_JSON_TRIES = 20


def words(text: str) -> list[str]:
    """Without case, punctuation and a leading article. A number keeps its sign and its point."""
    text = _INSIDE_A_WORD.sub("", " ".join(map(_plain, text.split())).casefold())
    found = [_ungrouped(each) for each in _WORD.findall(text) if not _is_punctuation(each)]
    match found:
        case ["the" | "a" | "an", noun, *_] if len(noun) > 1:  # "A" and "A B" may be choices.
            return found[1:]
    return found or text.split()


def is_match(answer: str, gold: str) -> bool:
    return words(answer) == words(gold)


def contains(answer: str, gold: str) -> bool:
    """As whole words, so that 42 does not hold 4."""
    return f" {' '.join(words(gold))} " in f" {' '.join(words(answer))} "


def is_near(answer: str, gold: str, tolerance: float = 0) -> bool:
    """The last number in the answer counts."""
    return any(
        len(last[0]) <= _LONGEST_NUMBER and abs(_value(last) - Fraction(gold)) <= Fraction(str(tolerance))
        for last in deque(_NUMBER.finditer(answer.replace("\u2212", "-")), maxlen=1)
    )


def is_found(answer: str, pattern: str) -> bool:
    return re.search(pattern, answer) is not None


def is_same_json(answer: str, gold: str) -> bool:
    """The whole answer counts, or else the last object or array in it."""
    return any(_typed(value) == _typed(json.loads(gold)) for value in [*_json_in(answer)][-1:])


def alternatives(gold: str) -> list[str]:
    """A JSON list of texts holds several right answers."""
    with suppress(ValueError, RecursionError):
        if gold.startswith("[") and (listed := json.loads(gold)) and all(isinstance(e, str) for e in listed):
            return [each for each in listed if each.strip()]
    return [gold]


def read_number(gold: str, decimal_mark: str | None) -> str:
    """Exactly, as a fraction. GSM8K puts it after its working, behind `####`."""
    working, _, text = gold.replace("\u2212", "-").rpartition("####")
    text = text.strip().strip("%€£ ")
    if (found := _NUMBER.fullmatch(text)) and (working or not re.search("[.,]", text)):
        return str(_value(found))
    try:
        number = parse_number(text, decimal_mark)
    except ValueError as error:
        if "decimal mark" in str(error):
            raise
        number = None
    if number is None:
        raise ValueError("is not a number. Write one, or choose another scorer")
    return str(Fraction(repr(number)))


def read_pattern(gold: str) -> str:
    try:
        return re.compile(gold).pattern
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}). Mend it") from None


def read_json(gold: str) -> str:
    try:
        return json.dumps(json.loads(gold), sort_keys=True)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON. Put text in double quotes, or choose another scorer") from None


def _plain(word: str) -> str:
    """Python sorts a run of accents in quadratic time, so text far longer than any word stays as it is."""
    return (unicodedata.normalize("NFKC", word) if len(word) < 1000 else word).replace("\u2212", "-")


def _ungrouped(token: str) -> str:
    """1,000 and 1000.0 are 1000, as spreadsheets save them either way. But 3.10 is not 3.1."""
    if _THOUSANDS.fullmatch(token.removeprefix("-")):
        token = token.replace(",", "")
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.00?", token)) else token


def _is_punctuation(token: str) -> bool:
    return token == "`" or (len(token) == 1 and token not in "%#" and unicodedata.category(token)[0] == "P")


def _value(number: re.Match[str]) -> Fraction:
    digits, rest = number["digits"], number["rest"] or ""
    digits = digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else ".")
    value = Fraction(digits) / int(rest[1:]) if rest.startswith("/") else Fraction(digits + rest)
    return -value if number["sign"] else value


def _json_in(text: str) -> Iterator[Any]:
    with suppress(ValueError, RecursionError):
        yield json.loads(text.strip().strip("`").removeprefix("json"))
        return
    end = 0
    starts = (each.start() for each in re.finditer(r"[\[{]", text) if each.start() >= end)
    for start in islice(starts, _JSON_TRIES):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start)
            yield value


def _typed(value: Any) -> Any:
    """Python takes true for 1, and JSON does not."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return [*map(_typed, value)] if isinstance(value, list) else (isinstance(value, bool), value)
