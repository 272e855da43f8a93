"""A run: one command that wrote to a store, and what it set out to do."""

from typing import Literal, NamedTuple

from pydantic import Field

from .base import Json, Record, Text, Time, new_id, now
from .trajectory import Role


class Run(Record):
    run_id: Text = Field(default_factory=new_id)
    study: Text | None = None
    command: Literal["run", "import", "record", "replay", "rescore", "label", "search"] = "record"
    started_at: Time = Field(default_factory=now)
    plan_id: Text | None = None
    """Runs that plan the same episodes share one stored plan."""
    config: Json = None
    environment: dict[Text, Text] = Field(default_factory=dict)
    """Versions, threads and device."""
    levels: dict[Text, list[Text]] = Field(default_factory=dict)
    """The levels of each factor, in the order in which the study declared them."""
    added_components: dict[Text, Text] = Field(default_factory=dict)
    """Those that earlier releases lacked, each with the value that their arms had in effect."""
    replay_needs: Json = None
    """Where it ran, and the files and tools that a replay of its episodes depends on."""


class Planned(NamedTuple):
    """An episode that a run means to have."""

    episode_key: str
    arm_id: str
    env: str
    replicate: int
    task_id: str
    sample: int
    role: Role = "study"
    design_id: str | None = None
    sides: str | None = None
    """For each contrast of its design: `+` if it has the level, `-` if the baseline, or else `.`."""
    is_whole: bool | None = None
    """Its design takes nothing out of it."""
