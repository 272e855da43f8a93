"""Think, call a tool, read the result, and go on."""

from .base import Segment, Single

REACT = Segment("react")

strategy = Single(REACT)
