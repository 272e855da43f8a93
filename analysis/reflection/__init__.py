"""Traces as reflection methods read them."""

from .records import Reflection, export_reflections, reflections

__all__ = ["Reflection", "export_reflections", "reflections"]
