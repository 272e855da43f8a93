"""The command that replays an episode, or the reason why none would run."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb

from ...schema import Trajectory
from ...traces import Store
from ...traces.store.replay_needs import Files, ReplayNeeds, file_mark, level_key, model_key
from ...traces.store.sql import literal
from ..arms import level_name
from ..attribution.wording import listed
from ..connection import Row, fetch
from ..pages.markup import visible

# They are among an arm's components, but `--set` does not take them.
_FIXED = ("user", "time_limit")
_OBJECTS = ("env", "agent", "models", "strategies", "users", "judge_model")
_NAMING_FILES = (*_OBJECTS, "folder", "data", "vary", "set", "scaffolds")
_LONGEST_ARGUMENT = 30_000


class Offer(NamedTuple):
    about: str
    command: str | None = None


@dataclass
class Replayer:
    episode: Trajectory
    store: Store
    run: Row
    """The `command`, `config` and `replay_needs` of its run, and that run's label for the `model`."""

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection, store: Store, episode: Trajectory) -> Self:
        key, names = literal(episode.episode_key), literal([f"$.{name}" for name in _NAMING_FILES])
        # A later run of the same study saw its files as they are now, and an older release noted nothing.
        query = f"""
            select own.command, own.config, episode.model, coalesce((
                select arg_max(later.replay_needs, later.started_at)
                from _file_runs as later
                where later.plan_id in (select plan_id from _file_plans where episode_key = {key})
                    and json_extract(later.config, {names})::varchar
                        = json_extract(own.config, {names})::varchar
            ), own.replay_needs) as replay_needs
            from _file_trajectories as episode left join _file_runs as own using (run_id)
            where trajectory_id = {literal(episode.trajectory_id)}
        """
        return cls(episode, store, fetch(connection, query)[0])

    @cached_property
    def obstacle(self) -> str | None:
        """Why no command replays it."""
        episode, needs = self.episode, self._needs
        if episode.role in ("gold", "chance", "ask"):
            return f"A {episode.role} episode cannot be replayed."
        if self.run["command"] not in ("run", "replay"):
            return "It cannot be replayed, as it was not played by “runners run”."
        named = [each for name in _OBJECTS for each in _listed(self._config.get(name))]
        if any(str(each).startswith("<") for each in named):
            return (
                "No command replays it, as its study was made of Python objects. From Python, call "
                f"replay(store, {episode.trajectory_id!r}, step=N, study=study)."
            )
        if not needs:
            return (
                "Its run is too old to have noted what a replay needs. For a command, run its study again, "
                "which skips the episodes that are stored."
            )
        keys = [self._model_key, *(level_key(*each) for each in episode.arm.components.items())]
        own = [needs.given[key].files for key in keys if key in needs.given]
        if fault := next(filter(None, (_fault(self._folder, files) for files in [needs.files, *own])), None):
            return f"No command is sure to replay it, as {fault}. Put that back, or run its study again."
        return None

    def offer(self, step: int, like: "Replayer | None" = None) -> Offer:
        """Play it again from a step, and from there with the model and the components of `like`."""
        if self.obstacle or not (needs := self._needs):
            return Offer(self.obstacle or "")
        changes, staying = self._differences(like) if like else ({}, [])
        flags = []
        for name, level in changes.items():
            if not like or (text := self._spelled(like, name)) is None:
                return Offer(
                    f"No command replays it with {name} {level}: its file or its name is not at hand."
                )
            flags += ["--model", text] if name == "model" else ["--set", f"{name}={text}"]
        # An episode that has ended goes on from its last step.
        step = max(min(step, len(self.episode.steps) - 1), 0)
        if changes.keys() & needs.whole_episode or self._leaves_history:
            step = 0
        rerun = "the agent's tools" if self._config.get("agent") else listed(needs.changing_tools)
        flags += ["--allow-side-effects"] * bool(rerun)
        words = ["runners", "replay", self.episode.trajectory_id, "--step", str(step), *flags]
        command = (
            f"cd {shlex.quote(str(self._folder))} && {shlex.join([*words, '--store', str(self.store.path)])}"
        )
        if visible(command) != command or "\r" in command:
            return Offer("No command replays it that could be copied: it would hold control characters.")
        changed = listed([f"{name} {level}" for name, level in changes.items()])
        return Offer(
            f"Replay from step {step}{changed and f' with {changed}'}."
            + f" A replay cannot change {listed(staying)}." * bool(staying)
            + f" It runs {rerun} again, with any side effects." * bool(rerun),
            command,
        )

    def _differences(self, other: "Replayer") -> tuple[dict[str, str], list[str]]:
        """The other's levels that a replay can take, and the names of those that it cannot."""
        own, theirs = self.episode.arm, other.episode.arm
        if own.strategy != theirs.strategy:
            return {}, ["the strategy"]
        if other.episode.task.env != self.episode.task.env or other.episode.role in ("gold", "chance"):
            return {}, []
        differing = sorted({name for name, _ in own.components.items() ^ theirs.components.items()})
        changes = {
            name: level_name(theirs.levels[name])
            for name in differing
            if name in theirs.components and name not in _FIXED
        }
        staying = [name for name in differing if name not in changes]
        staying += sorted({f"the tag {name}" for name, _ in own.tags.items() ^ theirs.tags.items()})
        return changes | ({"model": theirs.model or ""} if own.model != theirs.model else {}), staying

    def _spelled(self, other: "Replayer", name: str) -> str | None:
        """A store has a model's label and a file's content. The command needs what the study called them."""
        value = other.episode.arm.components.get(name)
        key = other._model_key if value is None else level_key(name, value)
        given = other._needs and other._needs.given.get(key)
        if given and not _fault(other._folder, given.files):
            if not given.files or self._places == other._places:
                return given.text
            path = other._folder / next(iter(given.files))
            if given.text.endswith(path.name):
                return "@" * given.text.startswith("@") + str(path)
        is_text = value is not None and not value.startswith(("@", "file:"))
        return value if is_text and len(value or "") <= _LONGEST_ARGUMENT else None

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.run["config"] or "null") or {}

    @cached_property
    def _needs(self) -> ReplayNeeds | None:
        noted = json.loads(self.run["replay_needs"] or "null")
        return noted and ReplayNeeds.model_validate(noted)

    @property
    def _model_key(self) -> str:
        return model_key(self.run["model"], self.episode.task.replicate)

    @cached_property
    def _folder(self) -> Path:
        """Where its run was started. A copy of the store cannot tell, so the viewer's folder is tried too."""
        assert self._needs
        folders = [(self.store.path.resolve() / self._needs.folder).resolve(), Path.cwd()]
        folders = [folder for folder in folders if folder.is_dir()]
        return next(
            (each for each in folders if not _fault(each, dict.fromkeys(self._needs.files))), folders[0]
        )

    @property
    def _places(self) -> tuple[Path, str | None]:
        """Where the names of its study's files start."""
        return self._folder, self._config.get("folder")

    @cached_property
    def _leaves_history(self) -> bool:
        """An agent that keeps its conversation at the server can be replayed only from its start."""
        edits = (attempt.request_edit or "" for step in self.episode.steps for attempt in step.attempts)
        return bool(self._config.get("agent")) and any("previous_response_id" in edit for edit in edits)


def replays_of(connection: duckdb.DuckDBPyConnection, ids: list[str], most: int) -> list[Row]:
    """The latest replays of these episodes, each with how many there are in all."""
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


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _fault(folder: Path, files: Files) -> str | None:
    for name, mark in files.items():
        with suppress(OSError):
            if (folder / name).exists():
                if mark is None or file_mark(folder / name) == mark:
                    continue
                return f"{name} has changed since it was played"
        return f"it needs {name}, which is not" + (" there" if Path(name).is_absolute() else f" in {folder}")
    return None
