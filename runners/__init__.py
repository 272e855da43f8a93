"""Play studies and write their traces."""

from .backends.base import Abilities, Backend
from .backends.scripted import Scripted
from .dialects.base import Dialect
from .envs.base import Environment, Outcome, Problem, Session
from .messages import Action, Call, ContextOverflow, Reply, Request, Result, Tool
from .running import Progress, run
from .strategies.base import Segment, Strategy
from .study import Study

__all__ = [
    "Abilities",
    "Action",
    "Backend",
    "Call",
    "ContextOverflow",
    "Dialect",
    "Environment",
    "Outcome",
    "Problem",
    "Progress",
    "Reply",
    "Request",
    "Result",
    "Scripted",
    "Segment",
    "Session",
    "Strategy",
    "Study",
    "Tool",
    "run",
]
