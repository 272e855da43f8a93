"""A store: a folder of immutable Parquet files, which any number of processes write and read at once."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from ..errors import UserError, log
from .batches import QUICK_CHECK_BYTES, Batch, Listing, commit_marks, list_batches
from .snapshot import damaged_origins, open_executions, open_files, open_snapshot
from .sql import literal

# pydantic and pyarrow take longer to import than most queries take to run.
if TYPE_CHECKING:
    from ...schema import Arm, Trajectory

T = TypeVar("T")

_FINISHED = "end_reason not in ('crashed', 'error', 'aborted')"
_KEY_BUCKETS = 1 << 16


class KeySet:
    """A set of episode keys in a third of the memory that a `set` takes.

    The keys of a bucket are the lines of one string, which spares an object for each.
    """

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._buckets: dict[int, str] = {}
        self._size = 0
        for key in keys:
            self.add(key)

    def add(self, key: str) -> None:
        bucket = hash(key) % _KEY_BUCKETS
        lines = self._buckets.get(bucket, "\n")
        if f"\n{key}\n" not in lines:
            self._buckets[bucket] = f"{lines}{key}\n"
            self._size += 1

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: str) -> bool:
        return f"\n{key}\n" in self._buckets.get(hash(key) % _KEY_BUCKETS, "")


class Store:
    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._reported: set[Path] = set()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"The store {path} is a file. A store is a folder: name one with --store.")

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def write(self, trajectories: Iterable[Trajectory], *, study: str | None = None) -> None:
        from ...schema.run import Run
        from .writer import Writer

        with Writer(self, Run(study=study)) as writer:
            for trajectory in trajectories:
                writer.write(trajectory)

    def query(
        self,
        ask: Callable[[duckdb.DuckDBPyConnection], T],
        *,
        study: str | None = None,
        where: str | None = None,
        scorer: str | None = None,
    ) -> T:
        """Call `ask` with a connection to the store as it is now; again if a compaction takes its files."""
        return self.on_batches(lambda batches: ask(open_snapshot(batches, study, where, scorer)))

    def on_batches(self, ask: Callable[[list[Batch]], T], verify_below: float = QUICK_CHECK_BYTES) -> T:
        """Call `ask` with the store's batches; again if some are replaced meanwhile, or turn out damaged."""
        while True:
            listing = self._list(verify_below)
            try:
                return ask(listing.live)
            except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException):
                raise
            except (duckdb.Error, FileNotFoundError):
                if {batch.name for batch in listing.live} - {mark.stem for mark in commit_marks(self.path)}:
                    continue
                if self.check().keys() <= listing.damage.keys():
                    raise
                verify_below = math.inf

    def read(self, where: str | None = None, *, study: str | None = None) -> list[Trajectory]:
        """Return the episodes of the `trajectories` view that meet the SQL in `where`, oldest first."""
        from .reader import read_trajectories

        return self.query(
            lambda db: list(read_trajectories(db, "from trajectories")), study=study, where=where
        )

    def get(self, trajectory_id: str) -> Trajectory:
        """Return one execution of any role, by its id or the start of it."""
        from .reader import read_few

        found = self.on_batches(lambda batches: read_few(open_executions(batches, trajectory_id)))
        found = [each for each in found if each.trajectory_id == trajectory_id] or found
        if len(found) > 1:
            raise UserError(f"Several trajectories start with {trajectory_id!r}. Give more of the id.")
        if not found:
            raise UserError(f"No trajectory starts with {trajectory_id!r}. List them with: traces ls")
        return found[0]

    def finished_keys(self, *, retry_crashes: bool = False) -> KeySet:
        """Return the episodes that need no new execution: stored whole, and not ended by an error."""
        is_finished = _FINISHED if retry_crashes else f"({_FINISHED} or end_reason = 'crashed')"

        def keys(batches: list[Batch]) -> KeySet:
            if not batches:
                return KeySet()
            result = open_files(batches).execute(f"""
                select episode_key from _file_trajectories
                where {is_finished} and not list_contains({literal(damaged_origins(batches))}, origin)
            """)
            return KeySet(key for rows in iter(lambda: result.fetchmany(10_000), []) for (key,) in rows)

        # Every checksum is verified, or damage inside a large file would never be played again.
        return self.on_batches(keys, math.inf)

    def count_crashes(self, plan_id: str) -> int:
        """Count the episodes of a plan that have crashed, and have not been played to their end since."""
        [(count,)] = self._rows(f"""
            select count(distinct episode_key)
            from (from _file_trajectories where end_reason = 'crashed')
            semi join (from _file_plans where plan_id = {literal(plan_id)}) using (episode_key)
            anti join (from _file_trajectories where {_FINISHED}) using (episode_key)
        """)
        return count

    def replies(self, arm_id: str) -> dict[str, str]:
        """Return what a model that was asked beside the agent has said, by the key of each question."""
        own = f"from _file_trajectories where arm_id = {literal(arm_id)}"
        return dict(self._rows(f"select episode_key, coalesce(answer, '') {own}"))

    def arms(self, study: str) -> list[Arm]:
        """Return the arms of a study that have episodes, the latest first, without their modules."""
        from .reader import read_arms

        return self.on_batches(lambda batches: read_arms(open_files(batches), study))

    def has_plan(self, plan_id: str) -> bool:
        """Say whether the store has the whole of a plan, which a partial copy may lack."""
        whole = f"plan_id = {literal(plan_id)} and not contains(origin, '-')"
        return bool(self._rows(f"select 1 from _file_plans where {whole} limit 1"))

    def studies(self) -> list[str]:
        return [
            name for (name,) in self._rows("select distinct study from _file_runs where study is not null")
        ]

    def servers(self) -> dict[str, set[str]]:
        """Return the models and fingerprints that each arm's server has reported, by the arm's id."""
        found = self._rows("""
            select arm_id, list(distinct served_by)
            from _file_attempts join _file_trajectories using (trajectory_id)
            where served_by is not null group by arm_id
        """)
        return {arm_id: set(names) for arm_id, names in found}

    def splits(self, env: str) -> list[tuple[str, str, str]]:
        """Return how searches have dealt an environment's tasks, as (task_id, split, search)."""
        dealt = f"select distinct task_id, split, search from _file_splits where env = {literal(env)}"
        return self._rows(f"{dealt} order by all")

    def compact(self) -> int:
        """Merge small batches, and return how many there were. Safe beside readers and writers."""
        from .rewriting import compact

        return compact(self.path, wait=True)

    def check(self) -> dict[Path, str]:
        """Verify every file's checksum, and return what is wrong with each damaged or orphaned one."""
        return list_batches(self.path, verify_below=math.inf).damage

    def _rows(self, query: str) -> list[Any]:
        return self.on_batches(lambda batches: open_files(batches).execute(query).fetchall())

    def _list(self, verify_below: float) -> Listing:
        listing = list_batches(self.path, verify_below=verify_below)
        for path in sorted(listing.damage.keys() - self._reported):
            log.warning(
                f"{path} is damaged: {listing.damage[path]}. Its rows are left out. "
                "Restore it from a copy, or run the study again to replace its episodes."
            )
        self._reported.update(listing.damage)
        return listing


StoreLike = Store | str | os.PathLike[str]


def as_store(store: StoreLike) -> Store:
    return store if isinstance(store, Store) else Store(store)


def require_folder(store: Store) -> Store:
    if not store.path.exists():
        raise UserError(
            f"There is no store at {store.path}. Name one with --store, "
            "or make one with `runners run` or `traces import`."
        )
    return store


def refuse_damage(damage: Mapping[Path, str], outcome: str) -> None:
    """Stop if any file is damaged, since what is written from a damaged batch would look whole."""
    if not damage:
        return
    path = min(damage)
    message = f"{outcome}. {path} is damaged: {damage[path]}."
    if len(damage) > 1:
        message += f" So are {len(damage) - 1} more files, which `traces check` lists."
    raise UserError(
        f"{message} Restore it from a copy. Or, to do without its batch, move every file named {path.name} "
        "out of the store's folders."
    )


def make_folder(store: Store) -> None:
    """Make the store's folder now. A writer makes it only when it has something to write."""
    try:
        store.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make the store {store.path}: {error.strerror}. Choose another with --store."
        ) from None
