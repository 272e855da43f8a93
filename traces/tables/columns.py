"""The columns of users' tables: what they may be called, and how the text of each is read."""

import json
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from ...schema import EndReason, Trajectory
from ...schema.base import cell
from ..errors import UserError
from ..labels import as_settings

_LONGEST_NORMALISED = 1000
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"}
_TRUE = re.compile(r"1([.,]0)?|t|true|y|yes|pass|passed|correct|solved|resolved|success|[✓✔✅]")
_FALSE = re.compile(r"0([.,]0)?|f|false|n|no|fail|failed|incorrect|unsolved|unresolved|failure|[✗✘❌]")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d")
_FRACTION = re.compile(r"([.,])\d+\D*$")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<group>[., '])\d{3}(?:(?P=group)\d{3})*+(?:(?!(?P=group))[.,]\d+)?"
)

# The headers that each of our columns is found under. `a|b` are equals, and a table with both is ambiguous.
# Otherwise the first that a table has is taken.
_SOLVED = "resolved|correct|is_correct|pass|passed|success"
_SYNONYMS = {
    "task_id": "task_id instance_id task task_name id trajectory_id question_id problem_id instance trace_id",
    "trajectory_id": "trajectory_id episode",
    "solved": f"solved {_SOLVED}",
    "score": "score reward value grade",
    "feedback": "feedback reason comment",
    # These are a person's judgement of an episode.
    "verdict": f"solved label verdict {_SOLVED}",
    "failure": "kind failure failure_kind",
    "reason": "reason note notes comment",
    "labeller": "labeller labeler annotator rater by",
    # These define a task, so here `task` is its text and `label` is its right answer.
    "id": "id task_id|question_id|case_id|example_id|sample_id|instance_id|unique_id|qid|uid|uuid",
    "input": "input question|prompt|query|problem|instruction task|text|request|utterance",
    "gold": "gold answer|answers|target|targets|expected|expected_answer|expected_output|gold_answer"
    "|correct_answer|final_answer|ground_truth|ideal|reference|reference_answer label|output|solution",
}


def _normal(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Python sorts a run of accents in quadratic time, so text far longer than any label stays as it is."""
    return unicodedata.normalize(form, text) if len(text) <= _LONGEST_NORMALISED else text


def parse_label(text: str) -> str | None:
    return _normal("NFC", text.strip()) or None


def parse_truth(text: str) -> bool | None:
    word = text.strip().lower().removesuffix("\ufe0f")
    if word in _MISSING:
        return None
    if _TRUE.fullmatch(word):
        return True
    if _FALSE.fullmatch(word):
        return False
    raise ValueError("is neither true nor false. Write 1 or 0, or translate it with --alias solved:THEIRS=1")


def parse_number(text: str, decimal_mark: str | None = None) -> float | None:
    """`decimal_mark` is what the rest of the column shows, and decides what 1,234 means."""
    try:
        if decimal_mark != "," and math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    plain = _normal("NFKC", text).lower().replace("usd", "").replace("$", "").strip()
    if plain in _MISSING:
        return None
    if _EITHER_WAY.fullmatch(plain):
        if plain[-4] != (decimal_mark or "."):
            raise ValueError(
                "may have a decimal mark or a thousands separator. Write it as 1234 or as 1.2340"
            )
    elif grouped := _GROUPED.fullmatch(plain):
        plain = plain.replace(grouped["group"], "")
    try:
        if math.isfinite(number := float(plain.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError("is not a number. Write one, or leave the cell empty")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return a comma if a column shows that its decimal mark is the comma and not the point."""
    sure = {
        match[1]
        for text in texts
        if not _EITHER_WAY.fullmatch(text.strip()) and (match := _FRACTION.search(text))
    }
    return "," if sure == {","} else None


def parse_count(text: str) -> int | None:
    if text.isdecimal():
        number = int(text)
    else:  # A count has no fraction, so 1,234 can mean only one thing.
        number = parse_number(text.replace(",", "") if _EITHER_WAY.fullmatch(text.strip()) else text)
    if number is not None and (number != int(number) or not 0 <= number < 2**63):
        raise ValueError("is not a whole number from 0 up. Write one, with no thousands separator")
    return None if number is None else int(number)


def parse_time(text: str, day_first: bool | None = None) -> datetime | None:
    """`day_first` is what the rest of the column shows, and decides what 03/04/2026 means."""
    if (text := text.strip()).lower() in _MISSING:
        return None
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", text):
        return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        times = _readings(text)
        if len(set(times.values())) > 1 and day_first is None:
            raise ValueError("may have its day or its month first. Write it as 2025-01-31") from None
        time = times[bool(day_first)]
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Say whether a column's dates begin with the day, if some show it and none shows the opposite."""
    pairs = [
        (int(match[1]), int(match[2])) for text in texts if (match := _DAY_AND_MONTH.match(text.strip()))
    ]
    sure = {first > 12 for first, second in pairs if max(first, second) > 12}
    return sure.pop() if len(sure) == 1 else None


def _readings(text: str) -> dict[bool, datetime]:
    """Read a date both ways. The key says whether the day was taken to come first."""
    from dateutil import parser as dates

    def read(day_first: bool, filler: int) -> datetime:
        day_first &= not re.match(r"\d{4}", text)  # No one writes the day between the year and the month.
        return dates.parse(text, default=datetime(2000 + filler, filler, filler), dayfirst=day_first)

    with suppress(ValueError, OverflowError, dates.UnknownTimezoneWarning), warnings.catch_warnings():
        warnings.simplefilter("error", dates.UnknownTimezoneWarning)
        # What a date lacks would be taken from the filler. The parser also turns GMT+1 round, as POSIX does.
        if len(text) < 100 and not re.search(r"[A-Z]{3} ?[+-]\d", text) and read(False, 1) == read(False, 2):
            return {day_first: read(day_first, 1) for day_first in (True, False)}
    raise ValueError(
        "is not a whole date in a known time zone. Write it as in ISO 8601: 2025-01-31T14:30:00Z"
    )


def time_of(text: str | None) -> datetime | None:
    """Read a time inside a record. The error quotes the value, as no column can be named."""
    try:
        return parse_time(text or "")
    except ValueError as error:
        raise ValueError(f"{str(text)[:60]!r} {error}") from None


def parse_end_reason(text: str) -> str:
    if (reason := column_name(text) or "unknown") not in get_args(EndReason):
        known = ", ".join(get_args(EndReason))
        raise ValueError(f"is not one of {known}. Translate it with --alias end_reason:THEIRS=OURS")
    return reason


def parse_mapping(text: str) -> str | None:
    """Rewrite a JSON object in one spelling, so that equal mappings are equal cells."""
    try:
        settings = as_settings(json.loads(text or "{}"))
        return json.dumps(settings, sort_keys=True) if settings else None
    except (ValueError, TypeError):
        raise ValueError(
            'is not a JSON object, such as {"window": "2"}. Write one, or rename the column'
        ) from None


ARM_LABELS = ("model", "scaffold", "backend", "strategy")
MAPPINGS = ("components", "tags")
PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["env", "task_id", *ARM_LABELS], parse_label),
    **dict.fromkeys(MAPPINGS, parse_mapping),
    **dict.fromkeys(["sample", "replicate"], parse_count),
    "solved": parse_truth,
    "score": parse_number,
    "end_reason": parse_end_reason,
    **dict.fromkeys(["n_steps", "prompt_tokens", "completion_tokens"], parse_count),
    **dict.fromkeys(["cost_usd", "duration_s"], parse_number),
    "started_at": parse_time,
    **dict.fromkeys(["split", "kind", "task_hash", "weights", "scorer", "scorer_version"], parse_label),
    **dict.fromkeys(["input", "gold", "answer", "error"], lambda text: text or None),
}


def parser(column: str) -> Callable[[str], Any] | None:
    """`components.NAME` and `tags.NAME` are columns too."""
    kind, _, name = column.partition(".")
    return parse_label if name and kind in MAPPINGS else PARSERS.get(column)


def column_name(header: str) -> str:
    """Spell a header such as `Task ID` or `Cost (USD)` as we do."""
    return re.sub(r"[^\w.]+", "_", _normal("NFC", header).lower()).strip("_")


def synonyms(*columns: str) -> list[str]:
    """List every name that these columns of ours are found under."""
    return [name for column in columns for name in re.split("[ |]", _SYNONYMS.get(column, column))]


def find_columns(
    headers: Sequence[str], wanted: Iterable[str], mapped: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the header of each wanted column that a table has. `mapped` holds the choices of `--map`."""
    found = {}
    for ours, theirs in (mapped or {}).items():
        header = theirs if theirs in headers else _only_header(headers, [column_name(theirs)], ours)
        if header is None:
            raise UserError(f"it has no column {theirs!r} for --map {ours}. {list_columns(headers)}")
        found[ours] = header
    for ours in wanted:
        free = [header for header in headers if header not in found.values()]
        for equals in _SYNONYMS.get(ours, ours).split():
            if ours not in found and (header := _only_header(free, equals.split("|"), ours)):
                found[ours] = header
    return found


def _only_header(headers: Sequence[str], names: Sequence[str], ours: str) -> str | None:
    fitting = [header for header in headers if column_name(header) in names]
    if len(fitting) > 1:
        raise UserError(
            f"its columns {' and '.join(map(repr, fitting))} could each be the {ours}. "
            f"Choose one with --map {ours}=THEIRS, or rename the other."
        )
    return fitting[0] if fitting else None


def list_columns(headers: Iterable[str]) -> str:
    return f"Its columns are: {', '.join(headers)[:400]}."


def labels_of(trajectory: Trajectory) -> dict[str, Any]:
    """Return an episode's columns as JSON values, for formats that have no place for them."""
    outcome = vars(trajectory.outcome) if trajectory.outcome else {}
    fields = {
        **outcome,
        "solved": trajectory.solved,
        "scorer_version": outcome.get("version"),
        **vars(trajectory.arm),
        **vars(trajectory.task),
    }
    fields |= vars(trajectory)
    labels = {name: fields.get(name) for name in PARSERS}
    return {**labels, "started_at": cell(trajectory.started_at) or None}
