"""Replay and blame."""

from .change import Change
from .replaying import blame, replay

__all__ = ["Change", "blame", "replay"]
