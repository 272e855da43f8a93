"""Look up what a store holds of one model's episodes on a task and a sample, with their replies."""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple, Self

import duckdb

from ...schema import Task, Trajectory
from ...schema.base import new_id
from . import Store
from .batches import Batch
from .reader import read_trajectories
from .snapshot import damaged_origins, open_files
from .sql import literal
from .writer import Writer

UNSTEADY = "asked_differently"
"""An episode has this key in its metadata if it did not repeat itself, though it got the same replies."""

_ROWS_AT_ONCE = 200


class Result(NamedTuple):
    end_reason: str
    solved: bool | None
    score: float | None
    unscored_answer: str | None


class Execution(NamedTuple):
    trajectory_id: str
    episode_key: str
    arm_id: str
    comparison: str | None
    reply_ids: frozenset[str]
    end_reason: str
    asked_hash: str | None
    solved: bool | None
    score: float | None
    answer: str | None
    replies: str | None = None

    @classmethod
    def of(cls, episode: Trajectory) -> Self:
        return cls(
            episode.trajectory_id,
            episode.episode_key,
            episode.arm.arm_id,
            episode.comparison,
            frozenset((episode.reply_ids or "").split()),
            episode.end_reason,
            episode.asked_hash,
            episode.solved,
            episode.outcome.score if episode.outcome else None,
            episode.answer,
        )

    @property
    def has_ended(self) -> bool:
        """Whether the agent came to its end, which a crash is too."""
        return self.end_reason not in ("error", "aborted")

    @property
    def result(self) -> Result:
        """How the episode came out. Until a judge has scored it, only its answer can tell."""
        is_scored = self.solved is not None or self.score is not None
        return Result(self.end_reason, self.solved, self.score, None if is_scored else self.answer)

    def is_tied_with(self, other: Self) -> bool:
        return self.reply_ids == other.reply_ids and self.result == other.result

    def is_like(self, other: Self) -> bool:
        return self.is_tied_with(other) and self.asked_hash == other.asked_hash


_COLUMNS = (*Execution._fields, "replicate", "task_id", "sample", "is_unsteady", "origin")


class StoredRecord:
    """A copy on disk with an index, since a lookup in Parquet files reads them all."""

    def __init__(
        self,
        store: Store,
        record_id: str,
        env: str,
        seed: int,
        task_ids: Collection[str],
        compared: list[str],
    ) -> None:
        """Copy the tasks in `task_ids`, and those on which the `compared` arms were not played together."""
        own = (
            f"record_id = {literal(record_id)} and env = {literal(env)} and seed = {seed} and role = 'study'"
        )

        def copy(batches: list[Batch]) -> sqlite3.Connection:
            query = f"""
                with whole as not materialized (
                    select *, map_contains(metadata, '{UNSTEADY}') as is_unsteady from _file_trajectories
                    where {own} and not list_contains({literal(damaged_origins(batches))}, origin)
                )
                select {", ".join(_COLUMNS)}
                from whole
                where task_id in (select unnest({literal(task_ids)})) or task_id in (
                    select task_id from whole where arm_id in (select unnest({literal(compared)}))
                    group by task_id, sample having count(distinct coalesce(comparison, trajectory_id)) > 1
                )
            """
            found = open_files(batches).execute(query)
            database = sqlite3.connect("", check_same_thread=False)
            database.execute(f"create table executions ({', '.join(_COLUMNS)})")
            while rows := found.fetchmany(_ROWS_AT_ONCE):
                database.executemany(
                    f"insert into executions values ({', '.join('?' * len(_COLUMNS))})", rows
                )
            database.execute("create index places on executions (task_id, sample)")
            return database

        self._database = store.on_batches(copy)

    @property
    def task_ids(self) -> set[str]:
        return {task_id for (task_id,) in self._database.execute("select distinct task_id from executions")}

    @property
    def unsteady_arms(self) -> set[str]:
        return {
            arm_id for (arm_id,) in self._database.execute("select arm_id from executions where is_unsteady")
        }

    def of(self, task: Task, sample: int) -> list[Execution]:
        """List the executions of any arm, the latest first."""
        query = f"""
            select {", ".join(Execution._fields)} from executions
            where replicate = ? and task_id = ? and sample = ? order by origin desc, trajectory_id
        """
        found = map(Execution._make, self._database.execute(query, (task.replicate, task.task_id, sample)))
        return [each._replace(reply_ids=frozenset(str(each.reply_ids or "").split())) for each in found]


def restore(store: Store, trajectory_ids: Collection[str], writer: Writer) -> None:
    """The latest execution of an episode counts, so an earlier one is brought back by a copy of it."""

    def copy(connection: duckdb.DuckDBPyConnection) -> None:
        for episode in read_trajectories(
            connection, f"select unnest({literal(trajectory_ids)}) as trajectory_id"
        ):
            steps = [
                step.model_copy(
                    update={"attempts": [each.model_copy(update={"shared": True}) for each in step.attempts]}
                )
                for step in episode.steps
            ]
            writer.write(episode.model_copy(update={"trajectory_id": new_id(), "steps": steps}))

    if trajectory_ids:
        store.query(copy)
        writer.flush()
