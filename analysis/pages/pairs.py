"""The evidence for an effect: the tasks that it flipped, and two episodes side by side."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, Self

import duckdb

from ...schema import Step, Trajectory
from ...schema.display import settings
from ...traces.store.reader import read_trajectories
from ...traces.store.sql import literal
from ..attribution import Estimate
from ..attribution.wording import divergence_sentence
from ..connection import Row, fetch
from ..reading import differences


def flips_sql(estimate: Estimate, effect: Row) -> str:
    """The tasks that an effect won or lost. Those that go its way come first."""
    same = [f"{key} = {literal(effect[key])}" for key in ("env", "model", "factor", "level") if effect[key]]
    same += ["model is null"] * (effect["model"] is None)
    same += [f"split_by::varchar = {literal(effect['split_key'])}"] * bool(estimate.splits)
    order = "desc" if (effect["effect"] or 0) >= 0 else "asc"
    return (
        f"{estimate.flips_sql(effect['estimand'])}\nwhere {' and '.join(same)}\n"
        f"order by contrast {order}, replicate, try_cast(task_id as bigint), task_id"
    )


def read_episodes(connection: duckdb.DuckDBPyConnection, ids: list[str]) -> list[Trajectory]:
    """Executions of any role, in the order of their whole ids."""
    listed = ", ".join(map(literal, ids))
    selection = f"select trajectory_id from _file_trajectories where trajectory_id in ({listed})"
    found = {episode.trajectory_id: episode for episode in read_trajectories(connection, selection)}
    return [found[each] for each in ids]


def with_divergences(connection: duckdb.DuckDBPyConnection, flips: list[Row]) -> list[Row]:
    """Add each task's text, and where its two episodes part."""
    first, second = (literal([flip[side] for flip in flips]) for side in ("baseline_id", "level_id"))
    found = fetch(
        connection,
        f"""
        with pairs as (select unnest({first}) as baseline_id, unnest({second}) as level_id)
        select baseline_id, level_id, diverges_at, differs_in, input
        from pairs
        left join _divergences('pairs') using (baseline_id, level_id)
        join _file_trajectories on trajectory_id = level_id
        """,
    )
    by_pair = {(row["baseline_id"], row["level_id"]): row for row in found}
    return [flip | by_pair[flip["baseline_id"], flip["level_id"]] for flip in flips]


class StepPair(NamedTuple):
    number: int
    steps: tuple[Step | None, Step | None]
    changed: set[str]
    """The fields in which they differ."""


@dataclass
class Comparison:
    episodes: tuple[Trajectory, Trajectory]
    differences: list[Row]
    """The rows of the macro `_step_differences`, in order."""

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection, first_id: str, second_id: str) -> Self:
        first, second = read_episodes(connection, [first_id, second_id])
        return cls((first, second), differences(connection, first_id, second_id).records())

    @property
    def diverges_at(self) -> int | None:
        return self.differences[0]["step"] if self.differences else None

    @property
    def sentence(self) -> str:
        return divergence_sentence(self.diverges_at, self.differences[0]["field"] if self.differences else "")

    @cached_property
    def settings(self) -> list[dict[str, str]]:
        """For each side, the labels and settings that the other does not share."""
        first, second = (
            {"model": each.arm.model, "strategy": each.arm.strategy, **settings(each)}
            for each in self.episodes
        )
        return [
            {name: value for name, value in own.items() if value is not None and other.get(name) != value}
            for own, other in [(first, second), (second, first)]
        ]

    @cached_property
    def steps(self) -> list[StepPair]:
        changed: dict[int, set[str]] = {}
        for row in self.differences:
            changed.setdefault(row["step"], set()).add(row["field"])
        aligned = enumerate(zip_longest(self.episodes[0].steps, self.episodes[1].steps))
        return [StepPair(number, steps, changed.get(number, set())) for number, steps in aligned]

    def replay_command(self, side: int, store: str | None = None) -> str | None:
        """Play one side again from the divergence, with the other's components and model."""
        own, other = self.episodes[side], self.episodes[1 - side]
        if self.diverges_at is None or self.diverges_at >= len(own.steps):
            return None
        changes = {
            key: value for key, value in other.arm.components.items() if own.arm.components.get(key) != value
        }
        # A store has a model's label and a file's hash, and the command needs the things themselves.
        flags = [
            word
            for key, value in changes.items()
            for word in ("--set", f"{key}={'FILE' if value.startswith('file:') else value}")
        ]
        flags += ["--model", "MODEL"] * (other.arm.model != own.arm.model)
        return replay_command(own, self.diverges_at, store, *flags)


def replay_command(episode: Trajectory, step: int, store: str | None, *flags: str) -> str | None:
    """None for an episode that `runners run` did not play."""
    if "versions" not in episode.arm.fingerprints or episode.role in ("gold", "chance", "ask"):
        return None
    place = ["--store", store] if store else []
    return shlex.join(["runners", "replay", episode.trajectory_id, "--step", str(step), *flags, *place])
