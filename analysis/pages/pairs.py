"""The evidence for an effect: the tasks that it flipped, and two episodes side by side."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import duckdb

from ...schema import Step, Trajectory
from ...schema.display import settings
from ...traces.store.reader import read_trajectories
from ...traces.store.sql import literal
from ..attribution import Estimate
from ..attribution.wording import divergence_sentence
from ..connection import Row, fetch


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
    changed: list[str]
    """The fields in which they differ."""
    own_numbers: list[int | None]
    """Each episode's own, which is less if its prompt has fewer steps."""
    is_prompt: bool


@dataclass
class Comparison:
    episodes: tuple[Trajectory, Trajectory]
    steps: list[StepPair]

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection, first_id: str, second_id: str) -> Self:
        first, second = read_episodes(connection, [first_id, second_id])
        return cls.of(connection, first, second)

    @classmethod
    def of(cls, connection: duckdb.DuckDBPyConnection, first: Trajectory, second: Trajectory) -> Self:
        first_id, second_id = literal(first.trajectory_id), literal(second.trajectory_id)
        query = f"""
            with pair as (select {first_id} as baseline_id, {second_id} as level_id)
            select step, own_steps, is_prompt, [each.field for each in changes]
            from _step_pairs('pair') order by step
        """
        steps = [
            StepPair(number, (_step(first, own[0]), _step(second, own[1])), changed, own, is_prompt)
            for number, own, is_prompt, changed in connection.execute(query).fetchall()
        ]
        return cls((first, second), steps)

    @cached_property
    def parting(self) -> StepPair | None:
        """Where their behaviour first differs."""
        return next((pair for pair in self.steps if pair.changed and not pair.is_prompt), None)

    @property
    def diverges_at(self) -> int | None:
        return self.parting.number if self.parting else None

    @property
    def sentence(self) -> str:
        if self.parting:
            return divergence_sentence(self.parting.number, self.parting.changed[0])
        is_same = not any(pair.changed for pair in self.steps)
        return divergence_sentence(None, "") if is_same else "They differ only in their prompts."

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

    def replay_command(self, side: int, store: str | None = None) -> str | None:
        """Play one side again from the divergence, with the other's components and model."""
        own, other = self.episodes[side], self.episodes[1 - side]
        if not self.parting or (step := self.parting.own_numbers[side]) is None:
            return None
        changes = {
            key: value for key, value in other.arm.components.items() if own.arm.components.get(key) != value
        }
        # A name with a hash in it is that of a file which has been edited since.
        changes |= {
            key: f"@{name}" for key, name in other.arm.files.items() if key in changes and "@" not in name
        }
        # A store has a model's label and a file's hash, and the command needs the things themselves.
        flags = [
            word
            for key, value in changes.items()
            for word in ("--set", f"{key}={'FILE' if value.startswith('file:') else value}")
        ]
        flags += ["--model", "MODEL"] * (other.arm.model != own.arm.model)
        return replay_command(own, step, store, *flags)


def _step(episode: Trajectory, number: int | None) -> Step | None:
    return None if number is None else episode.steps[number]


def replay_command(episode: Trajectory, step: int, store: str | None, *flags: str) -> str | None:
    """None for an episode that `runners run` did not play."""
    if "versions" not in episode.arm.fingerprints or episode.role in ("gold", "chance", "ask"):
        return None
    place = ["--store", store] if store else []
    return shlex.join(["runners", "replay", episode.trajectory_id, "--step", str(step), *flags, *place])
