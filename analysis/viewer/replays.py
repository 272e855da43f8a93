"""The command that replays an episode, or the reason why none would run."""

import shlex
from typing import NamedTuple

import duckdb

from ...schema import Trajectory
from ...traces.store.replayability import Replayability, first_change
from ...traces.store.sql import literal
from ..arms import level_name
from ..attribution.prose import listed
from ..connection import Row, fetch
from ..pages.markup import visible

# They are among an arm's components, but `--set` does not take them.
_FIXED = ("user", "time_limit", "max_requests")
_LONGEST_ARGUMENT = 30_000


class Offer(NamedTuple):
    about: str
    command: str | None = None


def obstacle(origin: Replayability) -> str | None:
    """Say why a page shows no command. It shows none that is known to fail."""
    if refusal := origin.refusal():
        return refusal
    if change := origin.changed_file:
        return f"No command is sure to replay it, as {change}. Put that back, or run its study again."
    return None


def offer(origin: Replayability, step: int, like: Replayability | None = None) -> Offer:
    """Write the command that replays an episode from a step, with the model and components of `like`."""
    if why_not := obstacle(origin):
        return Offer(why_not)
    # An old run noted nothing. Its command then says by itself what is missing, or has side effects.
    needs, has_agent = origin.needs, bool(origin.config.get("agent"))
    changes, staying = _differences(origin.episode, like.episode) if like else ({}, [])
    flags = []
    for name, level in changes.items():
        if not like or (text := _argument(origin, like, name)) is None:
            return Offer(f"No command replays it with {name} {level}: its file or its name is not at hand.")
        flags += ["--model", text] if name == "model" else ["--set", f"{name}={text}"]
    # An episode that has ended goes on from its last step.
    step = max(min(step, len(origin.episode.steps) - 1), 0)
    if (changes.keys() & needs.whole_episode if needs else has_agent) or origin.leaves_history_at_server:
        step = 0
    about = f"Replay from step {step}"
    if changes:
        about += " with " + listed([f"{name} {level}" for name, level in changes.items()])
    about += "."
    if staying:
        about += f" A replay cannot change {listed(staying)}."
    if needs and (tools := needs.side_effects(has_agent)):
        flags.append("--allow-side-effects")
        about += f" It runs {listed(tools)} again, with any side effects."
    words = ["runners", "replay", origin.episode.trajectory_id, "--step", str(step), *flags]
    words += ["--store", str(origin.store_path)]
    command = f"cd {shlex.quote(str(origin.folder))} && {shlex.join(words)}"
    if visible(command) != command or "\r" in command:
        return Offer("No command replays it that could be copied: it would hold control characters.")
    return Offer(about, command)


def _differences(episode: Trajectory, other: Trajectory) -> tuple[dict[str, str], list[str]]:
    """Find the other episode's levels that a replay can take, and the names of those that it cannot."""
    own, theirs = episode.arm, other.arm
    if own.strategy != theirs.strategy:
        return {}, ["the strategy"]
    if other.task.env != episode.task.env or other.role in ("gold", "chance"):
        return {}, []
    differing = sorted({name for name, _ in own.components.items() ^ theirs.components.items()})
    changes = {
        name: level_name(theirs.levels[name])
        for name in differing
        if name in theirs.components and name not in _FIXED
    }
    staying = [name for name in differing if name not in changes]
    staying += sorted({f"the tag {name}" for name, _ in own.tags.items() ^ theirs.tags.items()})
    if own.model != theirs.model:
        changes["model"] = theirs.model or ""
    return changes, staying


def _argument(origin: Replayability, other: Replayability, name: str) -> str | None:
    """A store has a model's label and a file's content, but the command needs what the study called them."""
    value = other.episode.arm.components.get(name)
    spelling = other.spelling(None if value is None else name)
    if spelling and not first_change(other.folder, spelling.files):
        same_study_folder = origin.config.get("folder") == other.config.get("folder")
        if not spelling.files or (origin.folder == other.folder and same_study_folder):
            return spelling.text
        path = other.folder / next(iter(spelling.files))
        if spelling.text.endswith(path.name):
            return f"@{path}" if spelling.text.startswith("@") else str(path)
    if value is None or value.startswith(("@", "file:")) or len(value) > _LONGEST_ARGUMENT:
        return None
    return value


def replays_of(connection: duckdb.DuckDBPyConnection, ids: list[str], most: int) -> list[Row]:
    """List the latest replays of these episodes, each with how many there are in all."""
    return fetch(
        connection,
        f"""
        select
            trajectory_id, solved, n_steps, metadata['replay_of'] as origin, metadata['replay_step'] as step,
            metadata['replay_change'] as change, count(*) over () as n_found
        from replays where list_contains({literal(ids)}, metadata['replay_of'])
        order by started_at desc, trajectory_id limit {most:d}
        """,
    )
