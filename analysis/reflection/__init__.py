"""Traces as reflection methods read them."""

from .records import Reflection, reflections

__all__ = ["Reflection", "reflections"]
