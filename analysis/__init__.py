"""Answers from a store."""

from .attribution import attribute
from .connection import connect

__all__ = ["attribute", "connect"]
