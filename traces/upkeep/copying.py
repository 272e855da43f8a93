"""Copy a store, or a part of one, into another. Rows keep their origins, so nothing is ever doubled."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ...schema.base import digest
from ..errors import UserError
from ..store import Store, StoreLike, as_store, make_folder, refuse_damage, require_folder
from ..store.batches import Batch, latest_revisions, list_batches, whole_of
from ..store.compaction import compact
from ..store.locks import holding
from ..store.publish import Manifest, publish
from ..store.rewriting import rows_of
from ..store.snapshot import open_files, open_snapshot
from ..store.tables import COMMIT_TABLE, TABLES
from .selection import KEYS, MATCHING, OF_THE_STUDY, Selection, select

_OF_EPISODE, _OF_RUN = "trajectory_id in (from _copied)", "run_id in (from _copied_runs)"
_OF_SEARCH = f"search in (select study from _file_runs where {_OF_RUN})"
_CONDITIONS = {
    "*": _OF_EPISODE,
    "plans": "(plan_id, episode_key) in (select (plan_id, episode_key) from _copied_plans)",
    "runs": f"{_OF_RUN} or run_id in (from _copied_writers)",
    "designs": _OF_RUN,
    **dict.fromkeys(["arms", "modules"], "arm_id in (from _copied_arms)"),
    **dict.fromkeys(["splits", "candidates"], _OF_SEARCH),
}


@dataclass(frozen=True, kw_only=True)
class Copied:
    """Executions of any role."""

    added: int
    already_there: int


def copy_traces(
    stores: StoreLike | Iterable[StoreLike],
    to: StoreLike,
    *,
    study: str | None = None,
    where: str | None = None,
) -> Copied:
    """Verify every file first. If it is interrupted, the same call goes on from there."""
    given = [stores] if isinstance(stores, Store | str | os.PathLike) else stores
    sources, target = [require_folder(as_store(each)) for each in given], as_store(to)
    for source in sources:
        if source.path.resolve() == target.path.resolve():
            raise UserError(f"{source.path} cannot be copied to itself. Name another folder with --to.")
        if not (source.path / COMMIT_TABLE).is_dir():
            raise UserError(f"{source.path} holds no store. A store has a folder named {COMMIT_TABLE}.")
        refuse_damage(source.check(), "Nothing was copied")
    sources = [each for each in sources if study is None or study in each.studies()] or sources
    before, chosen = _ids(target), set[str]()
    try:
        for source in sources:
            chosen |= _copy(source.path, target, study, where)
        compact(target.path)
    except OSError as error:
        raise UserError(
            f"Cannot copy to {target.path}: {error}. It needs write access and free space."
        ) from error
    return Copied(added=len(chosen & _ids(target) - before), already_there=len(chosen & before))


def _copy(root: Path, target: Store, study: str | None, where: str | None) -> set[str]:
    # Alone, since a compaction would take the files away.
    with holding(root / COMMIT_TABLE, alone=True):
        batches, selection = list_batches(root, verify_below=0).live, None
        if study is not None or where:
            named_runs = f"select run_id from runs where {not where}"
            snapshot = open_snapshot(batches, study, where)
            selection = select(snapshot, MATCHING if where else OF_THE_STUDY, named_runs, _CONDITIONS)
        make_folder(target)
        held = [batch for batch in list_batches(target.path, verify_below=math.inf).live if not batch.damage]
        revisions = {origin: "" for batch in held for origin in batch.origins} | latest_revisions(held)
        for batch in sorted(batches, key=lambda batch: batch.name):
            _copy_batch(batch, target.path, selection, revisions)
        return set(selection.keys[COMMIT_TABLE].to_pylist()) if selection else _ids_in(batches)


def _copy_batch(batch: Batch, target: Path, selection: Selection | None, held: dict[str, str]) -> None:
    """`held` has the revision of each origin that the target has."""
    names = _origins_of(batch, selection) if selection else {each: each for each in batch.own_origins}
    names = {
        old: new
        for old, new in names.items()
        if (new not in held or held[new] < batch.revisions.get(old, ""))
        and (new == whole_of(new) or whole_of(new) not in held)
    }

    def rows(table: str) -> Iterator[pa.Table]:
        for piece in rows_of(batch, table, names):
            if selection:
                piece = piece.filter(selection.mask(table, piece))
                origins = pa.array([names[each] for each in piece["origin"].to_pylist()], pa.string())
                piece = piece.drop_columns("origin").append_column("origin", origins)
            yield piece

    if names:
        revisions = {names[old]: each for old, each in batch.revisions.items() if old in names}
        publish(
            target,
            Manifest(names.values(), revisions, batch.edited),
            {table: rows(table) for table in TABLES},
        )


def _origins_of(batch: Batch, selection: Selection) -> dict[str, str]:
    """For each write that has chosen rows, its origin in the copy: its own only if all of them are chosen."""
    chosen: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    partial: set[str] = set()
    for table in TABLES:
        for rows in rows_of(batch, table, batch.own_origins, KEYS[table]):
            rows = rows.group_by(rows.column_names).aggregate([])
            for is_chosen, row in zip(selection.mask(table, rows).to_pylist(), rows.to_pylist(), strict=True):
                origin = row.pop("origin")
                chosen[origin].add((table, *map(str, row.values()))) if is_chosen else partial.add(origin)
    return {
        origin: f"{whole_of(origin)}-{digest(sorted(keys))[:8]}" if origin in partial else origin
        for origin, keys in chosen.items()
    }


def _ids(store: Store) -> set[str]:
    return store.on_batches(_ids_in)


def _ids_in(batches: list[Batch]) -> set[str]:
    return {
        each
        for (each,) in open_files(batches).execute("select trajectory_id from _file_trajectories").fetchall()
    }
