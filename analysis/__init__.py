"""Answers from a store."""

from .attribution import attribute
from .connection import connect
from .reflection import Reflection, reflections

__all__ = ["Reflection", "attribute", "connect", "reflections"]
