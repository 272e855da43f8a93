"""Write the records of one run. Each is visible to readers about a second after it is handed over."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol, Self

import pyarrow as pa

from ...schema import Arm, Label, Score, Trajectory
from ...schema.run import Design, Planned, Run
from ..errors import UserError, log
from ..redaction import Redactor
from .batches import commit_marks
from .locks import mark_file, marking
from .publish import Manifest, in_pieces, new_origin, publish
from .rewriting import compact
from .rows import Row, arm_rows, design_row, run_row, score_rows, trajectory_rows
from .tables import MAP, TABLES

FLUSH_EVERY_S = 1.0
COMPACT_EVERY_BATCHES = 100
_FEW_BATCHES = 8
_MAX_BUFFERED_ROWS = 10_000  # A fast run starves the thread that flushes, and a row takes about 2 kB.
_LEAST_ROOM = 256 << 10
_SPARE_BATCHES = 4
_CURE = "Free some space, or choose another folder with --store."

STEP_TABLES = ("steps", "tool_calls", "attempts")
"""Tables that point into one another's texts, so `Redactor.steps` cleans them before they are rows."""

# We make the values of these columns, and a pattern for hexadecimal keys must not take them.
_NEVER_REDACTED = {
    "origin",
    "trajectory_id",
    "episode_key",
    "run_id",
    "plan_id",
    "arm_id",
    "play_id",
    "design_id",
    "confirms",
    "candidate_id",
    "parent_id",
    "task_hash",
    "source_id",
    "flags_hash",
    "place_hash",
    "content_hash",
    "own_hash",
    "identity_hash",
    "stamp",
    "weights",
    "comparison",
    "asked_hash",
    "record_id",
    "reply_ids",
    "fingerprints",
    "revisions",
    "version",
    "sides",
    "role",
    "end_reason",
    "command",
    "module_id",
    "environment",
    "added_components",
}
_JSON_COLUMNS = {
    "config",
    "levels",
    "contrasts",
    "pieces",
    "cuts",
    "workflow",
    "replay_needs",
    "passed_over",
    "not_understood",
    "totals",
}
# Two values of these columns must stay two.
_NAME_COLUMNS = {
    "env",
    "task_id",
    "split",
    "kind",
    "study",
    "search",
    "model",
    "scaffold",
    "strategy",
    "scorer",
    "labeller",
    "question",
    "components",
    "tags",
    "files",
    "neutral",
    "levels",
    "contrasts",
    "cuts",
    "metadata",
}


class HasPath(Protocol):
    """A `Store`, which itself writes through this module."""

    path: Path


class Writer:
    """A context manager that takes records from any thread. A run that gives it none leaves no trace."""

    def __init__(self, store: HasPath, run: Run | None = None) -> None:
        self.run = run or Run()
        self.redactor = Redactor.of_environment()
        self._root = store.path
        self._while_open = ExitStack()
        self._buffer: dict[str, list[Row]] = defaultdict(list)
        self._buffer_lock = threading.Lock()
        self._publish_lock = threading.Lock()
        self._run_rows = [run_row(self.run)]
        self._adjustments: dict[str, dict[str, str]] = {}
        self._batches_at_rest = len(commit_marks(self._root))
        self._has_episodes = False
        self._room_needed = _LEAST_ROOM
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], daemon=True)
            for job in (self.flush, self.compact_if_crowded)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        with self._while_open:
            self.flush()
            for thread in self._threads:
                thread.join()
        # A finished study's run leaves a few rows, which are not worth rewriting megabytes for.
        if not self._run_rows and (self._has_episodes or len(commit_marks(self._root)) > _FEW_BATCHES):
            self.compact()

    def plan(self, arms: Iterable[Arm], episodes: Iterable[Planned], designs: Iterable[Design] = ()) -> None:
        """Record the run with its arms' labels, and the episodes that it means to have."""
        for arm in arms:
            self._add(self._rows_of_new(arm))
        self._add(("designs", design_row(design, self.run.run_id)) for design in designs)
        rows = ({**episode._asdict(), "plan_id": self.run.plan_id} for episode in episodes)
        self.flush({"plans": in_pieces("plans", rows)})

    def write(self, trajectory: Trajectory) -> None:
        rows = trajectory_rows(trajectory, self.run.run_id, self.redactor)
        self._add(chain(self._rows_of_new(trajectory.arm), rows))

    def check_room(self) -> None:
        """Stop a run while its disk still has room for the episodes that it has paid for."""
        free = shutil.disk_usage(self._root).free
        if free < self._room_needed:
            raise UserError(
                f"The disk of the store {self._root} has only {free >> 10} kB left, so the run has stopped "
                f"before it pays for what it cannot store. {_CURE}"
            )

    def add_scores(self, trajectory_id: str, scores: list[Score]) -> None:
        """Judge a stored episode again, in a run whose command is `rescore`."""
        self._add(score_rows(trajectory_id, scores, self.run.run_id))

    def add_labels(self, labels: Iterable[Label]) -> None:
        self.add_rows("labels", ({**vars(label), "run_id": self.run.run_id} for label in labels))

    def add_rows(self, table: str, rows: Iterable[Row]) -> None:
        """Add rows to a table that holds no part of a trajectory."""
        self._add((table, row) for row in rows)

    def flush(self, bulk: Mapping[str, Iterable[pa.Table]] | None = None) -> None:
        """Publish what is buffered, in one batch with `bulk`: whole tables, too large to pass as records."""
        with self._publish_lock:
            with self._buffer_lock:
                buffered, self._buffer = self._buffer, defaultdict(list)
            if not buffered and not bulk:
                return
            origin = new_origin()
            rows = {**buffered, "runs": self._run_rows}
            tables = {table: in_pieces(table, each) for table, each in rows.items()} | dict(bulk or {})
            try:
                if self._run_rows and self._threads[0].is_alive() and not self._closing.is_set():
                    self._while_open.enter_context(marking(mark_file(self._root, "runs", self.run.run_id)))
                final = {table: self._finished(table, each, origin) for table, each in tables.items()}
                size = publish(self._root, Manifest([origin]), final)
            except BaseException as error:
                with self._buffer_lock:  # Keep them for the next try.
                    for table, kept in buffered.items():
                        self._buffer[table][:0] = kept
                if isinstance(error, OSError):
                    raise UserError(f"Cannot write to the store {self._root}: {error}. {_CURE}") from error
                raise
            self._run_rows = []
            if not bulk:
                self._room_needed = max(self._room_needed, _SPARE_BATCHES * size)
            self._has_episodes |= "trajectories" in tables

    def _rows_of_new(self, arm: Arm) -> Iterator[tuple[str, Row]]:
        """An arm is written again as its adjustments come to light."""
        known = self._adjustments.get(arm.arm_id)
        if known is None or arm.adjustments.keys() - known.keys():
            merged = (known or {}) | arm.adjustments
            self._adjustments[arm.arm_id] = merged
            update = {"adjustments": merged, "modules": arm.modules if known is None else []}
            yield from arm_rows(arm.model_copy(update=update), self.run.run_id)

    def _add(self, rows: Iterable[tuple[str, Row]]) -> None:
        with self._buffer_lock:
            for table, row in list(rows):  # If one cannot be made, none is added.
                self._buffer[table].append(row)
            full = sum(map(len, self._buffer.values())) >= _MAX_BUFFERED_ROWS
        if self._failure:
            raise self._failure
        if full:
            self.flush()

    def compact_if_crowded(self) -> None:
        if len(commit_marks(self._root)) > self._batches_at_rest + COMPACT_EVERY_BATCHES:
            self.compact()
            self._batches_at_rest = len(commit_marks(self._root))

    def compact(self) -> None:
        """Merge small batches. That only tidies up, so a failure is not the run's."""
        try:
            compact(self._root)
        except Exception as error:
            log.warning(
                "All is stored, but the store's small files could not be merged. That only makes reading "
                f"slower, until `traces compact` succeeds. {error}"
            )

    def _finished(self, table: str, pieces: Iterable[pa.Table], origin: str) -> Iterator[pa.Table]:
        for piece in pieces:
            piece = redacted(self.redactor, table, piece)
            yield piece.drop_columns("origin").append_column("origin", pa.repeat(origin, piece.num_rows))

    def _repeat(self, job: Callable[[], None]) -> None:
        try:
            while not self._closing.wait(FLUSH_EVERY_S):
                job()
        except Exception as error:
            self._failure = error


def redacted(redactor: Redactor, table: str, rows: pa.Table) -> pa.Table:
    """Take the secrets out of a table's rows. The result is the same object if they hold none."""
    if not redactor or table in STEP_TABLES:
        return rows
    for name, kind in TABLES[table].items():
        if kind not in ("VARCHAR", MAP) or name in _NEVER_REDACTED:
            continue
        redact = redactor.json_text if name in _JSON_COLUMNS else redactor.value
        clean = partial(redact, is_name=name in _NAME_COLUMNS)
        if name == "replies":
            clean = redactor.whole_or_none
        column = rows[name]
        found_before = redactor.found
        # Most columns have few distinct values, and nearly all hold no secret.
        if any(clean(text) != text for text in _distinct_texts(column)):
            redactor.found = found_before
            cleaned = pa.array([each and clean(each) for each in column.to_pylist()], column.type)
            rows = rows.set_column(rows.schema.get_field_index(name), name, cleaned)
    return rows


def _distinct_texts(column: pa.ChunkedArray) -> Iterator[str]:
    for chunk in column.chunks:
        arrays = [chunk.keys, chunk.items] if isinstance(chunk, pa.MapArray) else [chunk]
        for array in arrays:
            yield from array.drop_null().unique().to_pylist()
