"""Answer at once."""

from .base import Segment, Single

strategy = Single(Segment("standard", tools=False, thinks=False))
