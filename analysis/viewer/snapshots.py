"""Keep a store open, and its answers, for as long as it does not change."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import duckdb

from ...schema.base import digest
from ...traces import Store
from ...traces.store.batches import commit_marks
from ..connection import load

T = TypeVar("T")

_ANSWERS_KEPT = 32


@dataclass
class _Snapshot:
    connection: duckdb.DuckDBPyConnection
    answers: dict[Hashable, Any] = field(default_factory=dict)


class Snapshots:
    def __init__(self, store: Store, where: str | None) -> None:
        """`where` runs with no limits on it, so it must never come from a browser."""
        self.store, self.where = store, where
        self._open = lru_cache(maxsize=2)(lambda version, study: _Snapshot(self._query(lambda db: db, study)))

    def version(self) -> str:
        """Changes whenever the store does."""
        return digest(sorted(mark.name for mark in commit_marks(self.store.path)))

    def ask(
        self, question: Callable[[duckdb.DuckDBPyConnection], T], study: str | None, keep_as: Hashable = None
    ) -> T:
        snapshot = self._open(self.version(), study)
        if (answer := snapshot.answers.get(keep_as)) is not None:
            return answer
        try:
            with snapshot.connection.cursor() as cursor:
                answer = question(cursor)
        except duckdb.Error:
            # The store knows what to do about files that a compaction took, or that are damaged.
            return self._query(question, study)
        if keep_as is not None:
            if len(snapshot.answers) >= _ANSWERS_KEPT:
                snapshot.answers.clear()
            snapshot.answers[keep_as] = answer
        return answer

    def _query(self, question: Callable[[duckdb.DuckDBPyConnection], T], study: str | None) -> T:
        """The viewer may be started before the first run, when there is no store and no study yet."""
        study = study if commit_marks(self.store.path) else None
        return self.store.query(lambda connection: question(load(connection)), study=study, where=self.where)
