"""A design that is not a full grid, and the parts of a prompt that it takes out."""

from typing import Literal

from pydantic import Field

from .base import Record, Text

DesignKind = Literal["full", "screen", "leave-one-out", "confirmation"]


class Piece(Record):
    """A stretch of a text, or one tool."""

    source: Text
    """`system`, `tools` or the path of a file."""
    text: Text
    """Of a tool, its name, description and parameters as JSON."""
    name: Text | None = None
    """Such as `section.Style` or `tool.search`. None for what lies between two parts."""
    is_pinned: bool = False


class Contrast(Record):
    factor: Text
    level: Text
    baseline: Text


class Design(Record):
    """What one model's episodes in a plan are compared for. `Planned.sides` puts them in its contrasts."""

    design_id: Text
    env: Text
    arm_id: Text
    """The arm with nothing taken out."""
    kind: DesignKind
    contrasts: list[Contrast]
    pieces: list[Piece] = Field(default_factory=list)
    n_held_out: int = 0
    at_once: int | None = None
    """The most factors that vary in one episode, where that is not all."""
    shared_draws: int | None = None
    """How many draws its tasks share, unless each has its own."""
    input_price: float | None = None
    """Dollars for a million prompt tokens."""
    confirms: Text | None = None
    """The design whose proposal it plays."""
    cuts: dict[Text, list[Text]] = Field(default_factory=dict)
    """The parts that each set of a confirmation lacks."""
    margin: float | None = None
