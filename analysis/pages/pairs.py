"""The evidence for an effect: the tasks that it flipped, and two episodes side by side."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from hashlib import md5
from itertools import zip_longest
from typing import NamedTuple, Self

import duckdb

from ...schema import Step, Trajectory
from ...schema.base import to_json
from ...schema.display import rejections, settings
from ...traces.store.reader import read_trajectories
from ...traces.store.sql import literal
from ..arms import LABELS, level_name
from ..attribution import Estimate
from ..attribution.wording import divergence_sentence
from ..connection import Row, fetch
from .differences import TextChange, text_change
from .fork import Fork, fork_of

_COMPARED = ("source", "thought", "action", "observation", "shown")
Places = tuple[int | None, int | None]


def flips_sql(estimate: Estimate, effect: Row) -> str:
    """Select the tasks that an effect won or lost. Those that go its way come first."""
    if design_id := effect.get("design_id"):
        query = estimate.on_episodes("_flipped_in_design", literal(design_id), literal(estimate.metric))
        same = [_equals("factor", effect["factor"])]
    else:
        query = estimate.flips_sql(effect["estimand"])
        same = [_equals(key, effect[key]) for key in ("env", "model", "factor", "level") if effect[key]]
        if effect["model"] is None:
            same.append("model is null")
    if estimate.splits:
        same.append(_equals("split_by::varchar", effect["split_key"]))
    order = "desc" if (effect["effect"] or 0) >= 0 else "asc"
    return (
        f"{query}\nwhere {' and '.join(same)}\n"
        f"order by contrast {order}, replicate, try_cast(task_id as bigint), task_id"
    )


def _equals(column: str, value: str) -> str:
    """Compare a long value by its hash, as a prompt would bury the query."""
    if level_name(value) == value:
        return f"{column} = {literal(value)}"
    return f"md5({column}) = '{md5(value.encode(), usedforsecurity=False).hexdigest()}'"


def read_episodes(connection: duckdb.DuckDBPyConnection, ids: list[str]) -> list[Trajectory]:
    """Read executions of any role, in the order of their whole ids."""
    listed = ", ".join(map(literal, ids))
    selection = f"select trajectory_id from _file_trajectories where trajectory_id in ({listed})"
    found = {episode.trajectory_id: episode for episode in read_trajectories(connection, selection)}
    return [found[each] for each in ids]


def with_divergences(connection: duckdb.DuckDBPyConnection, flips: list[Row]) -> list[Row]:
    """Add each task's text, where its two episodes part, and how many of the two have steps."""
    first, second = (literal([flip[side] for flip in flips]) for side in ("baseline_id", "level_id"))
    found = fetch(
        connection,
        f"""
        with
            pairs as (select unnest({first}) as baseline_id, unnest({second}) as level_id),
            recorded as (
                select trajectory_id from _file_steps
                where step = 0 and trajectory_id in (select unnest([baseline_id, level_id]) from pairs)
            )
        select baseline_id, level_id, diverges_at, differs_in, input,
            (baseline_id in (from recorded))::int + (level_id in (from recorded))::int as n_recorded
        from pairs
        left join _divergences('pairs') using (baseline_id, level_id)
        join _file_trajectories on trajectory_id = level_id
        """,
    )
    by_pair = {(row["baseline_id"], row["level_id"]): row for row in found}
    return [flip | by_pair[flip["baseline_id"], flip["level_id"]] for flip in flips]


class StepPair(NamedTuple):
    number: int
    """This is the pair's place among all pairs."""
    steps: tuple[Step | None, Step | None]
    own_numbers: Places
    is_prompt: bool

    @property
    def changed(self) -> list[str]:
        """The two steps differ in these fields."""
        first, second = self.steps
        if not (first and second):
            return ["source"]
        differing = [name for name in _COMPARED if getattr(first, name) != getattr(second, name)]
        if rejections(first) != rejections(second):
            differing.append("rejected")
        return differing

    @property
    def title(self) -> str:
        numbers = list(dict.fromkeys(str(each) for each in self.own_numbers if each is not None))
        return f"{'Steps' if len(numbers) > 1 else 'Step'} {' and '.join(numbers)}"


@dataclass
class Comparison:
    episodes: tuple[Trajectory, Trajectory]
    steps: list[StepPair]
    diverges_at: int | None
    """The episodes' behaviour first differs at the pair with this number."""
    differs_in: str
    resumes_at: list[int]
    """Each episode has this step where they diverge. One that has ended has the step that would come next."""

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection, first_id: str, second_id: str) -> Self:
        first, second = read_episodes(connection, [first_id, second_id])
        return cls.of(connection, first, second)

    @classmethod
    def of(cls, connection: duckdb.DuckDBPyConnection, first: Trajectory, second: Trajectory) -> Self:
        """SQL pairs their steps up to where they part. From there on, steps that did the same go together."""
        first_id, second_id = literal(first.trajectory_id), literal(second.trajectory_id)
        query = f"""
            with pair as (select {first_id} as baseline_id, {second_id} as level_id)
            select own_steps, is_prompt, if(is_prompt, null, changes[1].field) as field
            from _step_pairs('pair') order by step
        """
        rows = fetch(connection, query)
        at = next((number for number, row in enumerate(rows) if row["field"]), None)
        places: list[Places] = [tuple(row["own_steps"]) for row in rows[:at]]
        starts = [sum(pair[side] is not None for pair in places) for side in (0, 1)]
        rest = range(starts[0], len(first.steps)), range(starts[1], len(second.steps))
        places += _aligned(first.steps, second.steps, *rest)
        prompts = {each for row in rows if row["is_prompt"] for each in enumerate(row["own_steps"])}
        steps = [
            StepPair(
                number,
                (_step(first, own[0]), _step(second, own[1])),
                own,
                all(each in prompts for each in enumerate(own) if each[1] is not None),
            )
            for number, own in enumerate(places)
        ]
        return cls((first, second), steps, at, "" if at is None else rows[at]["field"], starts)

    @cached_property
    def last_places(self) -> list[int]:
        """Each episode's last step is in the pair with this number."""
        return [max((pair.number for pair in self.steps if pair.steps[side]), default=-1) for side in (0, 1)]

    @cached_property
    def fork(self) -> Fork | None:
        return fork_of(*self.episodes)

    @property
    def sentence(self) -> str:
        n_recorded = sum(bool(episode.steps) for episode in self.episodes)
        if n_recorded == 2 and self.diverges_at is None and any(pair.changed for pair in self.steps):
            return "They differ only in their prompts."
        return divergence_sentence(self.diverges_at, self.differs_in, n_recorded)

    def about(self, side: int, name: str = "") -> str:
        """Name a side's model, and the settings that the other lacks, unless its `name` says them."""
        own, other = (self.episodes[each] for each in (side, 1 - side))
        ours, theirs = ({"strategy": each.arm.strategy, **settings(each)} for each in (own, other))
        differing = {key: value for key, value in ours.items() if value and theirs.get(key) != value}
        if not differing and own.arm.scaffold != other.arm.scaffold:
            differing = {"scaffold": own.arm.scaffold}
        names = {
            key: level_name(value) for key, value in ({"model": own.arm.model} | differing).items() if value
        }
        return ", ".join(
            f"{key}={value}"
            for key, value in names.items()
            if (value if key in LABELS else f"{key.removeprefix('tag ')}={value}")
            not in re.split(r"[ ,]", name)
        )

    @property
    def text_changes(self) -> list[TextChange]:
        first, second = (episode.arm for episode in self.episodes)
        changes = (
            text_change(name, (first.levels[name], text), (second.levels[name], second.components[name]))
            for name, text in first.components.items()
            if second.components.get(name, text) != text
        )
        return [change for change in changes if change]


def _step(episode: Trajectory, number: int | None) -> Step | None:
    return None if number is None else episode.steps[number]


def _action(step: Step) -> Hashable:
    calls = to_json([[call.name, call.arguments] for call in step.tool_calls]) if step.tool_calls else None
    return step.source, calls or step.action or step.observation


def _tools(step: Step) -> Hashable:
    return step.source, *(call.name for call in step.tool_calls)


def _aligned(first: Sequence[Step], second: Sequence[Step], left: range, right: range) -> Iterator[Places]:
    """Steps that did the same go together, then those that used the same tools, and the rest in order."""

    def match(left: range, right: range, keys: Sequence[Callable[[Step], Hashable]]) -> Iterator[Places]:
        if not (keys and left and right):
            yield from zip_longest(left, right)
            return
        ours, theirs = [keys[0](first[n]) for n in left], [keys[0](second[n]) for n in right]
        # Where an agent repeats itself, the longest match may be a shifted one, so like starts go first.
        head = next((n for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), len(ours))
        yield from zip(left[:head], right[:head], strict=True)
        left, right = left[head:], right[head:]
        matcher = SequenceMatcher(None, ours[head:], theirs[head:], autojunk=len(ours) > 1000)
        for tag, a, b, c, d in matcher.get_opcodes():
            yield from match(left[a:b], right[c:d], () if tag == "equal" else keys[1:])

    return match(left, right, (_action, _tools))
