"""A file that is being imported, and what a format makes of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa

from ..errors import UserError, log
from .json_stream import JsonStream
from .limits import MAX_RECORD_BYTES, too_large

Episode = dict[str, Any]
"""Columns of the `trajectories` view, and any of `steps`, `messages`, `scores`, `metadata` and `defaults`.

`defaults` holds the labels that are only guessed. The user is told when one of them is used.
`solved_at_one` says that `solved` was worked out from a score,
and holds only if all such scores lie from 0 to 1.
"""

# The arrays in which some formats keep all the episodes of a file.
_LONG_ARRAYS = ("samples", "reductions", "simulations", "data", "resourceSpans", "batches")


class Rows(NamedTuple):
    """A stretch of a table of outcomes, as text, under the file's own column names."""

    columns: dict[str, pa.Array]
    lines: pa.Array
    unit: str = "line"


class Verdict(NamedTuple):
    task: str
    """The id of a task, or of a trace."""
    score: dict[str, Any]


class Verdicts(NamedTuple):
    """The outcomes of episodes that lie in other files."""

    verdicts: list[Verdict]
    otherwise: dict[str, Any] | None = None
    """The score of an episode that it does not name."""
    env: str | None = None
    """If they fit no episode, they become episodes of this environment."""


WAYS_IN = (
    "The nearest way in is a table with the columns task_id and solved, or a small reader of your own, "
    "as in --from MODULE:FUNCTION."
)


class NotTraces(UserError):
    """A sound file of some other kind. In a folder it is passed over."""


class TraceFile:
    def __init__(self, path: Path, mapped: Sequence[str] = ()) -> None:
        self.path = path
        self.mapped = mapped
        """The column names that the user said the file has."""
        self.place: int | str | None = None
        """The line or the part that is being read, for messages."""
        self.told = Counter[str]()

    def tell(self, sentence: str, count: int = 1) -> None:
        """Say this once at the end of the import, with the sum of the counts in place of `{n}`."""
        self.told[sentence] += count

    def unsupported(self, what: str) -> NotTraces:
        return NotTraces(f"it is {what}, and that format is not supported. {WAYS_IN}")

    def text(self, newline: str | None = None) -> TextIO:
        return self.path.open(encoding="utf-8-sig", newline=newline)

    def lines(self) -> Iterator[str]:
        with self.text() as file:
            yield from bounded_lines(file)

    @cached_property
    def start(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(1 << 16)

    @cached_property
    def opening(self) -> bytes:
        """The start, without its spaces."""
        return b"".join(self.start.removeprefix(b"\xef\xbb\xbf")[:4096].split())

    @cached_property
    def is_json(self) -> bool:
        named = self.path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".traj")
        return self.opening.startswith((b'{"', b"[{", b"[[{")) or named

    @property
    def is_workbook(self) -> bool:
        return self.path.suffix.lower() in (".xlsx", ".xlsm")

    @cached_property
    def head(self) -> dict[str, Any]:
        """The first JSON object, with each long array cut to one item. Empty if the file is not JSON."""
        for stream in self._values() if self.is_json else ():
            if stream.peek() != "{":
                stream.value()
                break
            head = {}
            for key in stream.entries():
                if key in _LONG_ARRAYS and stream.peek() == "[":
                    items = head[key] = []
                    for _ in stream.entries():
                        items.append(stream.value())
                        del items[1:]
                else:
                    head[key] = stream.value()
            return head
        return {}

    @property
    def sound_head(self) -> dict[str, Any]:
        """For a file beside the one that is being read, whose faults are told when its own turn comes."""
        try:
            return self.head
        except (OSError, ValueError, RecursionError, UserError):
            return {}

    def documents(self) -> Iterator[Any]:
        """Each outermost JSON value, whole."""
        return (stream.value() for stream in self._values(enter_arrays=False))

    def records(self) -> Iterator[Any]:
        """One JSON value, one a line, or the items of an array."""
        return (stream.value() for stream in self._values())

    def items(self, *keys: str) -> Iterator[Any]:
        """The items of the arrays with these keys, in each record. Objects with these keys are entered."""
        for stream in self._values():
            yield from self._items(stream, keys)

    def _items(self, stream: JsonStream, keys: Sequence[str]) -> Iterator[Any]:
        for key in stream.entries():
            if key in keys and stream.peek() == "[":
                for _ in stream.entries():
                    self.place = stream.line
                    yield stream.value()
            elif key in keys and stream.peek() == "{":
                yield from self._items(stream, keys)
            else:
                stream.value()

    def _values(self, *, enter_arrays: bool = True) -> Iterator[JsonStream]:
        with self.text() as file:
            stream = JsonStream(file)
            while opener := stream.peek():
                for _ in stream.entries() if opener == "[" and enter_arrays else [None]:
                    self.place = stream.line
                    yield stream


def tell(told: Counter[str]) -> None:
    for sentence, count in told.items():
        log.info(sentence.replace("{n}", f"{count:,}"))


def bounded_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_RECORD_BYTES + 1):
        if len(line) > MAX_RECORD_BYTES:
            raise too_large("a line")
        yield line


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path, or None where the path ends early."""
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            return None
    return value
