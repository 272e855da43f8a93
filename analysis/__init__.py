"""Answers from a store."""

from .connection import connect
from .reflection import Reflection, reflections
from .relations import attribute, decided, proposal

__all__ = ["Reflection", "attribute", "connect", "decided", "proposal", "reflections"]
