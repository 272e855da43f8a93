"""The built-in ways to compare an answer with a gold one, and to read gold answers as they are typed."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

from ....traces.tables.columns import decimal_mark, parse_number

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
_EXPONENT = re.compile("[\u00b2\u00b3\u00b9\u2070\u2074-\u207b]+")
_VULGAR_FRACTION = re.compile("(?<=\\d)[\u00bc-\u00be\u2150-\u215e]")
_LONGEST_NUMBER = 1000
_JSON_TRIES = 20

# These marks are punctuation in prose, and carry meaning in a formula: 5!, a-b, f'(x), [1, 2).
_FORMULA_MARKS = "!*/-'\"\u2032()[]{}"
_MARK = f"[{re.escape(_FORMULA_MARKS)}]"
# A word of prose, unlike a variable, has a character after its first letter, or is in another script.
_TWO_CHARACTERS, _OTHER_SCRIPT = r"[^\W\d_][^\W_]", r"[^\W\d_a-z\u03b1-\u03c9]"
_PROSE = f"(?:{_TWO_CHARACTERS}|{_OTHER_SCRIPT})"
_QUOTED = re.compile(r"""(?<![\w)*])(\*{1,3}|['"])(?=\S)([^*'"]++)\1(?!\w)""")
_BRACKETED = re.compile(r"\(([^()]*+)\)|\[([^][]*+)\]|\{([^{}]*+)\}|^(\w)\)")
_MARKS_IN_PROSE = re.compile(
    rf"""
    (?:(?<={_TWO_CHARACTERS})|(?<={_OTHER_SCRIPT})) (?:{_MARK}++(?!=) | [ ]-++(?=[ ]))  # after a word
    | (?<!{_MARK}) (?!(?<!\w)-\w) {_MARK}++ (?={_PROSE})  # before a word, unless it is a minus sign
    | (?<!\S) -++ (?=[ ]{_PROSE})  # a dash or a bullet
    | (?<!\S) ['"] | (?<=[a-z]) ' (?=[ ]{_PROSE})  # an apostrophe, as in '90s
    """,
    re.VERBOSE,
)


def words(text: str) -> list[str]:
    """Split a text into words, without case, the punctuation of prose and a leading article."""
    text = " ".join(_plain(word) for word in text.split()).casefold()
    bare = _INSIDE_A_WORD.sub("", text)
    for _ in range(2):  # Emphasis may hold a quotation, or more emphasis.
        bare = _QUOTED.sub(r" \2 ", bare)
    bare = _MARKS_IN_PROSE.sub(" ", _BRACKETED.sub(_without_prose_brackets, bare))
    found = [_ungrouped(each) for each in _WORD.findall(bare) if not _is_punctuation(each)]
    match found:
        case ["the" | "a" | "an", noun, *_] if len(noun) > 1:  # "A" and "A B" may be choices.
            return found[1:]
    return found or text.split()


def is_match(answer: str, gold: str) -> bool:
    return words(answer) == words(gold)


def contains(answer: str, gold: str) -> bool:
    """Look for whole words, so that 42 does not hold 4."""
    return f" {' '.join(words(gold))} " in f" {' '.join(words(answer))} "


def is_near(answer: str, gold: str, tolerance: float = 0) -> bool:
    """Compare the last number in the answer."""
    last = deque(_NUMBER.finditer(answer.replace("\u2212", "-")), maxlen=1)
    if not last or len(last[0][0]) > _LONGEST_NUMBER:
        return False
    return abs(_value(last[0]) - Fraction(gold)) <= Fraction(str(tolerance))


def is_found(answer: str, pattern: str) -> bool:
    return re.search(pattern, answer) is not None


def is_same_json(answer: str, gold: str) -> bool:
    """Compare the whole answer, or else the last object or array in it."""
    values = list(_json_in(answer))
    return bool(values) and _typed(values[-1]) == _typed(json.loads(gold))


def alternatives(gold: str) -> list[str]:
    """A JSON list of texts holds several right answers."""
    with suppress(ValueError, RecursionError):
        listed = json.loads(gold) if gold.startswith("[") else []
        if listed and all(isinstance(each, str) for each in listed):
            return [each for each in listed if each.strip()]
    return [gold]


def read_number(gold: str, mark: str | None) -> str:
    """Read a number exactly, as a fraction. GSM8K puts it after its working, behind `####`."""
    working, _, text = gold.replace("\u2212", "-").rpartition("####")
    text = text.strip().strip("%€£ ")
    found = _NUMBER.fullmatch(text)
    if found and (working or not re.search("[.,]", text)):
        return str(_value(found))
    try:
        number = parse_number(text, mark)
    except ValueError as error:
        if "decimal mark" in str(error):
            raise
        number = None
    if number is None:
        raise ValueError("is not a number. Write one, or choose another scorer")
    return str(Fraction(repr(number)))


def _number_reader(column: Sequence[str]) -> Callable[[str], list[str]]:
    mark = decimal_mark(column)
    return lambda gold: [read_number(each, mark) for each in alternatives(gold)]


def _read_pattern(gold: str) -> list[str]:
    try:
        return [re.compile(gold).pattern]
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}). Mend it") from None


def _read_json(gold: str) -> list[str]:
    try:
        return [json.dumps(json.loads(gold), sort_keys=True)]
    except (ValueError, RecursionError):
        raise ValueError("is not JSON. Put text in double quotes, or choose another scorer") from None


class Matcher(NamedTuple):
    matches: Callable[..., bool]
    gold_reader: Callable[[Sequence[str]], Callable[[str], list[str]]]
    """Takes the whole gold column, and returns what turns one cell into the answers that it accepts."""
    version: str = "1"


MATCHERS = {
    "match": Matcher(is_match, lambda column: alternatives, version="2"),
    "contains": Matcher(contains, lambda column: alternatives, version="2"),
    "number": Matcher(is_near, _number_reader),
    "regex": Matcher(is_found, lambda column: _read_pattern),
    "json": Matcher(is_same_json, lambda column: _read_json),
}


def _without_prose_brackets(bracketed: re.Match[str]) -> str:
    """Brackets around prose or one value, as in "(B)", say nothing. Those of (1, 2) or (a+b) do."""
    inside = bracketed[bracketed.lastindex or 0]
    is_prose = re.search(_PROSE, inside) or _WORD.fullmatch(inside.strip())
    return f" {inside} " if is_prose else bracketed[0]


def _plain(word: str) -> str:
    """Python sorts a run of accents in quadratic time, so text far longer than any word stays as it is."""
    if len(word) < 1000:
        # Left to NFKC, 10² would be 102, and 1½ would be 11/2.
        word = _VULGAR_FRACTION.sub(r" \g<0>", _EXPONENT.sub(r"^\g<0>", word))
        word = unicodedata.normalize("NFKC", word).replace("\u2044", "/")
    return re.sub("[\u2010-\u2013\u2212]", "-", word)


def _ungrouped(token: str) -> str:
    """1,000 and 1000.0 are 1000, as spreadsheets save them either way. But 3.10 is not 3.1."""
    if _THOUSANDS.fullmatch(token.removeprefix("-")):
        token = token.replace(",", "")
    whole = re.fullmatch(r"(-?\d+)\.00?", token)
    return whole[1] if whole else token


def _is_punctuation(token: str) -> bool:
    if len(token) > 1 or token in f"%#{_FORMULA_MARKS}":
        return False
    return token == "`" or unicodedata.category(token).startswith("P")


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
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return isinstance(value, bool), value
