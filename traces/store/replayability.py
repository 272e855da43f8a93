"""Whether a stored episode can be replayed. `runners replay` and the viewer's pages both ask here."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import duckdb
from pydantic import ConfigDict

from ...schema import Trajectory
from ...schema.base import Record, Text, digest
from .sql import literal

_LARGEST_HASHED = 1 << 20
# A run's record has only a name, such as `<Desk>`, for an object that was given in Python.
_MAY_BE_OBJECTS = ("env", "agent", "models", "strategies", "users")
_NAMING_FILES = (*_MAY_BE_OBJECTS, "judge_model", "folder", "data", "vary", "set", "scaffolds")
_SERVER_HISTORY = ("previous_response_id", "conversation")

Files = dict[Text, Text | None]
"""Paths from the run's folder, each with its `file_hash`, or with None if it only has to be there."""


class Spelling(Record):
    """A model or a level as the study spelled it, with the files that the text names."""

    text: Text
    files: Files


class ReplayNeeds(Record):
    """What a run notes of the place where it ran, which a page cannot find out without loading the study."""

    model_config = ConfigDict(extra="ignore")  # A later release may note more.

    folder: Text
    """The run was started here. It is a path from the store, so it holds when the project moves."""
    files: Files
    """The study names these files."""
    changing_tools: list[Text]
    """The real tools that may change things."""
    whole_episode: list[Text]
    """An outside agent reads these components itself, so they cannot change on the way."""
    given: dict[Text, Spelling]
    """The keys are made by `model_key` and `level_key`."""

    def side_effects(self, has_agent: bool) -> list[str]:
        """Name what a replay would run again that may change things, and so needs --allow-side-effects."""
        return ["the agent's tools"] if has_agent else self.changing_tools


@dataclass
class Replayability:
    """An episode, with what its run's record says about playing it again."""

    episode: Trajectory
    store_path: Path
    command: str | None
    config: dict[str, Any]
    model_label: str | None
    needs: ReplayNeeds | None

    @classmethod
    def read(cls, connection: duckdb.DuckDBPyConnection, store_path: Path, episode: Trajectory) -> Self:
        names = literal([f"$.{name}" for name in _NAMING_FILES])
        # A copy of a study may lack the run that played an episode, and have one that planned it.
        # A later run of the same study saw its files as they are now, and an older release noted nothing.
        query = f"""
            with episode as (from _file_trajectories where trajectory_id = {literal(episode.trajectory_id)}),
            planning as (
                from _file_runs where plan_id in (
                    select plan_id from _file_plans where episode_key = {literal(episode.episode_key)}
                )
            )
            select own.command, own.config, episode.model, coalesce((
                select arg_max(later.replay_needs, later.started_at) from planning as later
                where json_extract(later.config, {names})::varchar
                    = json_extract(own.config, {names})::varchar
            ), own.replay_needs)
            from episode left join _file_runs as own on own.run_id = if(
                episode.run_id in (select run_id from _file_runs),
                episode.run_id,
                (select max(run_id) from planning)
            )
        """
        command, config, label, noted = connection.execute(query).fetchall()[0]
        fields = json.loads(noted or "null")
        needs = ReplayNeeds.model_validate(fields) if fields else None
        return cls(episode, store_path, command, json.loads(config or "null") or {}, label, needs)

    def refusal(self, *, has_study: bool = False) -> str | None:
        """Say why the episode cannot be replayed. A study that is at hand stands in for the run's record."""
        episode = self.episode
        if episode.role in ("gold", "chance", "ask"):
            return f"A {episode.role} episode cannot be replayed. Choose one of a study's."
        if has_study:
            return None
        if self.command not in ("run", "replay"):
            return "This episode cannot be replayed, as it was not played by “runners run”."
        if any(_names_object(self.config.get(name)) for name in _MAY_BE_OBJECTS):
            return (
                "No command replays this episode, as its study was made of Python objects. From Python, call "
                f"replay(store, {episode.trajectory_id!r}, step=N, study=study)."
            )
        return None

    @cached_property
    def changed_file(self) -> str | None:
        """Name a file of the episode's that is gone or has changed. Not every change stops a replay."""
        if not self.needs:
            return None
        spellings = [self.spelling(name) for name in [None, *self.episode.arm.components]]
        for files in [self.needs.files, *(each.files for each in spellings if each)]:
            if change := first_change(self.folder, files):
                return change
        return None

    @cached_property
    def leaves_history_at_server(self) -> bool:
        """An outside agent that keeps its conversation at the server can be replayed only from its start."""
        for number, step in enumerate(self.episode.steps):
            edits = "".join(attempt.request_edit or "" for attempt in step.attempts)
            if any(field in edits for field in _SERVER_HISTORY):  # Rebuilding every request would be slow.
                request = self.episode.request(number) or {}
                if any(request.get(field) for field in _SERVER_HISTORY):
                    return True
        return False

    @cached_property
    def folder(self) -> Path:
        """The run was started here. A moved store cannot tell, so the folders at hand are tried too."""
        store = self.store_path.resolve()
        noted = [(store / self.needs.folder).resolve()] if self.needs else []
        folders = [folder for folder in (*noted, Path.cwd(), *store.parents) if folder.is_dir()]
        present: Files = dict.fromkeys(self.needs.files if self.needs else [self.config.get("folder", ".")])
        return next((folder for folder in folders if not first_change(folder, present)), folders[0])

    def spelling(self, component: str | None) -> Spelling | None:
        """Find how the study spelled the episode's level of a component, or for None its model."""
        if not self.needs:
            return None
        if component is None:
            return self.needs.given.get(model_key(self.model_label, self.episode.task.replicate))
        return self.needs.given.get(level_key(component, self.episode.arm.components[component]))


def model_key(label: str | None, replicate: int) -> str:
    return digest("model", label, replicate)


def level_key(component: str, value: str) -> str:
    return digest("level", component, value)


def file_hash(path: Path) -> str | None:
    """Hash a file's content. A folder has no hash, nor has a file that would take long to read."""
    if not path.is_file() or path.stat().st_size > _LARGEST_HASHED:
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def first_change(folder: Path, files: Files) -> str | None:
    """Describe the first of the files that is no longer as it was noted."""
    for name, noted in files.items():
        if not os.access(folder / name, os.R_OK):
            place = "there" if Path(name).is_absolute() else f"in {folder}"
            return f"it needs {name}, which is not {place}"
        if noted is not None and file_hash(folder / name) != noted:
            return f"{name} has changed since it was played"
    return None


def _names_object(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return any(str(each).startswith("<") for each in values)
