"""Call tools, with no thoughts."""

from .base import Segment, Single

strategy = Single(Segment("act", thinks=False))
