"""The columns that a file or a flag may fill, and how the text of each is read."""

import json
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from ...schema import EndReason, Trajectory
from ...schema.base import cell
from ..labels import as_settings

_LONGEST_NORMALISED = 1000
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"}
_TRUTH = {
    **dict.fromkeys(
        [
            "1",
            "1.0",
            "1,0",
            "true",
            "t",
            "yes",
            "y",
            "pass",
            "passed",
            "correct",
            "solved",
            "resolved",
            "success",
            *"✓✔✅",
        ],
        True,
    ),
    **dict.fromkeys(
        [
            "0",
            "0.0",
            "0,0",
            "false",
            "f",
            "no",
            "n",
            "fail",
            "failed",
            "incorrect",
            "unsolved",
            "unresolved",
            "failure",
            *"✗✘❌",
        ],
        False,
    ),
    **dict.fromkeys(_MISSING),
}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d")
_FRACTION = re.compile(r"([.,])\d+\D*$")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<group>[., '])\d{3}(?:(?P=group)\d{3})*+(?:(?!(?P=group))[.,]\d+)?"
)


def _normal(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Python sorts a run of accents in quadratic time, so text far longer than any label stays as it is."""
    return unicodedata.normalize(form, text) if len(text) <= _LONGEST_NORMALISED else text


def parse_label(text: str) -> str | None:
    return _normal("NFC", text.strip()) or None


def parse_truth(text: str) -> bool | None:
    if (word := text.strip().lower().removesuffix("\ufe0f")) not in _TRUTH:
        raise ValueError(
            "is neither true nor false. Write 1 or 0, or translate it with --alias solved:THEIRS=1"
        )
    return _TRUTH[word]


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
    """A comma, if a column shows that it is its decimal mark and the point is not."""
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
    """Whether a column's dates begin with the day, if some of them show it and none shows the opposite."""
    pairs = [
        (int(match[1]), int(match[2])) for text in texts if (match := _DAY_AND_MONTH.match(text.strip()))
    ]
    sure = {first > 12 for first, second in pairs if max(first, second) > 12}
    return sure.pop() if len(sure) == 1 else None


def _readings(text: str) -> dict[bool, datetime]:
    """With the day first, and with the month first."""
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
    """A time inside a record, where no column names the value that is wrong."""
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
    """JSON text in one spelling, so that equal mappings are equal cells."""
    try:
        settings = as_settings(json.loads(text or "{}"))
        return json.dumps(settings, sort_keys=True) if settings else None
    except (ValueError, TypeError):
        raise ValueError(
            'is not a JSON object, such as {"window": "2"}. Write one, or rename the column'
        ) from None


TASK_NAMES = (
    "instance_id",
    "task",
    "task_name",
    "id",
    "trajectory_id",
    "question_id",
    "problem_id",
    "instance",
)
SOLVED_NAMES = ("resolved", "correct", "is_correct", "pass", "passed", "success")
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
    """`Task ID` and `Cost (USD)` as we spell them."""
    return re.sub(r"[^\w.]+", "_", _normal("NFC", header).lower()).strip("_")


def labels_of(trajectory: Trajectory) -> dict[str, Any]:
    """An episode's columns as JSON values, for the formats that have no place of their own for them."""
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
