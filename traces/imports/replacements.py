"""Find the stored episode that a newly read one replaces, so that it is not counted twice.

Its file may have grown or been edited since. An import into a store of format 1 also read less from a file,
so its episodes have other keys than the same file gives today.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from ...schema import Trajectory
from ...schema.base import digest
from ..store import Store
from ..store.sql import literal

READERS = {"readers": "2"}
"""An import run keeps this in its `environment`. The episodes of a run without it were read only in part."""

_SOURCE_IDS = ("uuid", "trial_id", "trace_id")
# A partial reading has this in place of a block that it could not read.
_UNREAD = r"(?m)^\[\w+\]$"

# A replacement keeps the key of what it replaced, so it is found among the rivals for that key.
_CANDIDATES = """
with episodes as materialized (
    select *, coalesce({source_ids}) as source_id, list_contains({partial_runs}, run_id) as is_partial
    from trajectories
    where list_contains({runs}, run_id)
        and (
            source_id is not null
            or is_partial and n_steps is not null
            or episode_key in (select episode_key from _rivals)
        )
        and trajectory_id not in (
            select trajectory_id from _file_trajectories where list_contains(_damaged_origins(), origin)
        )
),
seen as (
    select trajectory_id, list(distinct left(md5(observation), 12)) as observed
    from _file_steps semi join episodes using (trajectory_id)
    where not regexp_matches(observation, '{unread}') and observation != ''
    group by trajectory_id
)
select env, task_id, model, scaffold, trajectory_id, episode_key, arm_id, components, sample, source_id,
    coalesce(try_cast(metadata['score_edits'] as int), 0), is_partial, coalesce(observed, [])
from episodes left join seen using (trajectory_id)
"""


@dataclass
class _Reading:
    """What one import made of an episode."""

    trajectory_id: str
    episode_key: str
    arm_id: str
    components: Mapping[str, str] | None
    sample: int
    source_id: str | None
    score_edits: int
    is_partial: bool
    observed: set[str]

    def is_of_same_episode(self, new: "_Reading") -> bool:
        if self.source_id != new.source_id:
            return False
        if self.is_partial:
            given = new.components or {}
            is_same_arm = all(
                given.get(name, value) == value for name, value in (self.components or {}).items()
            )
        else:
            is_same_arm = bool(new.source_id) and self.arm_id == new.arm_id
        has_grown = self.observed <= new.observed
        has_shrunk = bool(new.source_id) and new.observed <= self.observed
        return is_same_arm and (has_grown or has_shrunk)


class Replacements:
    def __init__(self, store: Store, flags: Mapping[str, Any]) -> None:
        """Only imports with the same `flags` count, since other flags make other episodes of a file."""
        self._store, self._flags = store, flags

    def place(self, episode: Trajectory, *, knows_sample: bool) -> Trajectory:
        """Give an episode the key of the one that it replaces, and that one's id if it brings nothing new."""
        source_id = next(filter(None, map(episode.metadata.get, _SOURCE_IDS)), None)
        labels = (episode.task.env, episode.task.task_id, episode.arm.model, episode.arm.scaffold)
        stored = self._stored.get(labels, [])
        if not (stored or source_id):
            return episode
        new = _reading_of(episode, source_id)
        replacing_id = digest("reading", new.episode_key)[:20]
        equal = (
            old for old in stored if old.episode_key == new.episode_key or old.trajectory_id == replacing_id
        )
        similar = (
            old
            for old in stored
            if old.is_of_same_episode(new) and (old.sample == new.sample or not knows_sample)
        )
        if old := next(equal, None) or next(similar, None):
            stored.remove(old)
            is_stale = old.score_edits > new.score_edits or not old.observed <= new.observed
            is_known = is_stale or old.episode_key == new.episode_key
            new.trajectory_id = old.trajectory_id if is_known else replacing_id
            new.episode_key = old.episode_key
            new.sample = new.sample if old.is_partial else old.sample
            new.score_edits = max(new.score_edits, old.score_edits)
            new.observed |= old.observed
            episode = episode.model_copy(
                update={
                    "trajectory_id": new.trajectory_id,
                    "episode_key": new.episode_key,
                    "sample": new.sample,
                }
            )
        if source_id:
            self._stored[labels].append(new)
        return episode

    @cached_property
    def _stored(self) -> dict[tuple[str | None, ...], list[_Reading]]:
        stored = defaultdict(list)
        for *row, observed in self._store.query(self._candidates):
            stored[tuple(row[:4])].append(_Reading(*row[4:], observed=set(observed)))
        return stored

    def _candidates(self, connection: duckdb.DuckDBPyConnection) -> list[tuple[Any, ...]]:
        imports = connection.sql(
            "select run_id, config, environment from _file_runs where command = 'import'"
        )
        runs = {
            run_id: environment or {}
            for run_id, config, environment in imports.fetchall()
            if self._flags.items() <= json.loads(config).items()
        }
        if not runs:
            return []
        query = _CANDIDATES.format(
            source_ids=", ".join(f"metadata['{name}']" for name in _SOURCE_IDS),
            runs=literal(runs),
            partial_runs=literal(
                run for run, environment in runs.items() if READERS.items() - environment.items()
            ),
            unread=_UNREAD,
        )
        return connection.execute(query).fetchall()


def _reading_of(episode: Trajectory, source_id: str | None) -> _Reading:
    observed = {
        hashlib.md5(step.observation.encode(), usedforsecurity=False).hexdigest()[:12]
        for step in episode.steps
        if step.observation and not re.search(_UNREAD, step.observation)
    }
    return _Reading(
        episode.trajectory_id,
        episode.episode_key,
        episode.arm.arm_id,
        episode.arm.components,
        episode.sample,
        source_id,
        int(episode.metadata.get("score_edits", 0)),
        is_partial=False,
        observed=observed,
    )
