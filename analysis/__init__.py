"""Answers from a store."""

from .connection import connect
from .reflection import Reflection, reflections
from .relations import attribute, decided, proposal
from .spending import cost_estimate

__all__ = ["Reflection", "attribute", "connect", "cost_estimate", "decided", "proposal", "reflections"]
