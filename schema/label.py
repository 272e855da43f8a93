"""A label: what a person or a model says of a stored episode. It never replaces the episode's score."""

import re

from .base import Record, Text


class Label(Record):
    trajectory_id: Text
    labeller: Text
    """A person's name, or a model's."""
    by_model: bool = False
    version: Text | None = None
    """For a model, a hash of all that it was told."""
    solved: bool | None = None
    is_random: bool | None = None
    """Whether the episode's task was drawn at random, so that the label may correct an effect."""
    kind: Text | None = None
    """The kind of failure."""
    step: int | None = None
    """The step at which the episode went wrong."""
    reason: Text | None = None


def kind_name(given: str) -> str:
    """Spell a kind of failure one way: `Wrong tool` and `wrong-tool` are both `wrong_tool`."""
    return re.sub(r"\W+", "_", given.casefold()).strip("_")
