"""The store of trajectories."""

from .errors import UserError
from .store import Store

__all__ = ["Store", "UserError"]
