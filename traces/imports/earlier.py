"""Find the stored episode of which a new one is a later reading, so that it takes that one's place.

Its file may have grown or been edited since, or an earlier release may have read less from it.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from ...schema import Trajectory
from ...schema.base import digest
from ..store import Store
from ..store.sql import literal

READERS = {"readers": "2"}
"""In the `environment` of an import. One without it took less of a file's configuration, turns and tokens."""

EDITS = "score_edits"
_IDS = ("uuid", "trial_id", "trace_id")
# The first release put this in place of a block that it could not read.
_UNREAD = r"(?m)^\[\w+\]$"


@dataclass
class _Stored:
    trajectory_id: str
    key: str
    arm_id: str
    components: Mapping[str, str]
    sample: int
    source_id: str | None
    edits: int
    is_older: bool
    observed: set[str]


class Earlier:
    def __init__(self, store: Store, flags: Mapping[str, Any]) -> None:
        """With other `flags`, a file gives other episodes."""
        self._store, self._flags = store, flags

    def place(self, new: Trajectory, *, knows_sample: bool) -> Trajectory:
        """`new` with the key of the one that it replaces. If it is that one, or older, it has its id too."""
        source_id = next(filter(None, map(new.metadata.get, _IDS)), None)
        task, arm = new.task, new.arm
        alike = self._stored.get(labels := (task.env, task.task_id, arm.model, arm.scaffold), [])
        if not (alike or source_id):
            return new
        edits, observed = int(new.metadata.get(EDITS, 0)), _hashes(step.observation for step in new.steps)

        def fits(old: _Stored) -> bool:
            agrees = all(arm.components.get(name, value) == value for name, value in old.components.items())
            is_same = (agrees if old.is_older else old.arm_id == arm.arm_id) and old.source_id == source_id
            is_within = old.observed <= observed or bool(source_id and observed <= old.observed)
            return (
                (old.is_older or bool(source_id))
                and is_same
                and is_within
                and (old.sample == new.sample or not knows_sample)
            )

        own_id = digest("reading", new.episode_key)[:20]
        same = (old for old in alike if new.episode_key == old.key or own_id == old.trajectory_id)
        if old := next(same, None) or next(filter(fits, alike), None):
            alike.remove(old)
            is_known = new.episode_key == old.key or old.edits > edits or not old.observed <= observed
            update = {
                "trajectory_id": old.trajectory_id if is_known else own_id,
                "episode_key": old.key,
                "sample": new.sample if old.is_older else old.sample,
            }
            new = new.model_copy(update=update)
            edits, observed = max(edits, old.edits), observed | old.observed
        if source_id:
            known = _Stored(
                new.trajectory_id,
                new.episode_key,
                arm.arm_id,
                {},
                new.sample,
                source_id,
                edits,
                False,
                observed,
            )
            self._stored.setdefault(labels, []).append(known)
        return new

    @cached_property
    def _stored(self) -> dict[tuple[str | None, ...], list[_Stored]]:
        return self._store.query(self._read)

    def _read(self, connection: duckdb.DuckDBPyConnection) -> dict[tuple[str | None, ...], list[_Stored]]:
        imports = connection.execute(
            "select run_id, config, environment from _file_runs where command = 'import'"
        )
        alike = {
            run_id: READERS.items() - (environment or {}).items()
            for run_id, config, environment in imports.fetchall()
            if self._flags.items() <= json.loads(config).items()
        }
        older = literal(run_id for run_id, lacks in alike.items() if lacks)
        found = connection.execute(f"""
            with episodes as materialized (
                select *, coalesce({", ".join(f"metadata['{name}']" for name in _IDS)}) as source_id,
                    list_contains({older}, run_id) as is_older
                from trajectories
                where list_contains({literal(alike)}, run_id)
                    and (
                        source_id is not null or is_older and n_steps is not null
                        or episode_key in (select episode_key from _rivals)
                    )
                    and trajectory_id not in (
                        select trajectory_id from _file_trajectories where list_contains(_damaged_origins(),
                            origin)
                    )
            ),
            seen as (
                select trajectory_id, list(distinct left(md5(observation), 12)) as observed
                from _file_steps semi join episodes using (trajectory_id)
                where not regexp_matches(observation, '{_UNREAD}') and observation != ''
                group by trajectory_id
            )
            select env, task_id, model, scaffold, trajectory_id, episode_key, arm_id, coalesce(components,
                map {{}}), sample,
                source_id, coalesce(try_cast(metadata['{EDITS}'] as int), 0), is_older, coalesce(observed, [])
            from episodes left join seen using (trajectory_id)
        """)
        stored = defaultdict(list)
        for row in found.fetchall() if alike else ():
            stored[row[:4]].append(_Stored(*row[4:-1], observed=set(row[-1])))
        return dict(stored)


def _hashes(texts: Iterable[str | None]) -> set[str]:
    kept = (text for text in texts if text and not re.search(_UNREAD, text))
    return {hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:12] for text in kept}
