"""Play studies and write their traces."""

from .agents import AgentTask, switches
from .backends.base import Abilities, Backend
from .backends.scripted import Scripted
from .conversation import Conversation
from .dialects.base import Dialect
from .envs.base import Environment, Outcome, Problem, Session
from .envs.tools.env import Tools
from .messages import Action, Call, ContextOverflow, Reply, Request, Result, Tool
from .replays import Change, blame, replay
from .rescoring import rescore
from .running import Progress, run
from .strategies.base import Segment, Strategy
from .study import Study

__all__ = [
    "Abilities",
    "Action",
    "AgentTask",
    "Backend",
    "Call",
    "Change",
    "ContextOverflow",
    "Conversation",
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
    "Tools",
    "blame",
    "replay",
    "rescore",
    "run",
    "switches",
]
