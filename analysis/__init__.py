"""Answers from a store."""

from . import evidence
from .connection import connect
from .reflection import Reflection, reflections
from .relations import attribute, audit, decided, gate, proposal
from .spending import cost_estimate

__all__ = [
    "Reflection",
    "attribute",
    "audit",
    "connect",
    "cost_estimate",
    "decided",
    "evidence",
    "gate",
    "proposal",
    "reflections",
]
