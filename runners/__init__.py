"""Play studies and write their traces."""

from typing import TYPE_CHECKING

from ..traces.lazy import on_first_use

if TYPE_CHECKING:
    from .agents.function import AgentTask, switches
    from .agents.loop.strategies import Segment, Strategy
    from .agents.loop.workflow import Workflow
    from .envs.base import Environment, Exemplar, LoopOptions, Outcome, Problem, Session
    from .envs.tools.env import Tools
    from .execution.conversation import Conversation
    from .execution.replays.replaying import blame, replay
    from .execution.run import Progress, run
    from .messages import Action, Call, ContextOverflow, Reply, Request, Result, Tool, Turn
    from .models.abilities import Abilities
    from .models.base import Backend
    from .models.scripted import Scripted
    from .scoring.judge import Judge
    from .scoring.labelling import label
    from .scoring.rescoring import rescore
    from .search.gepa_adapter import GEPAAdapter
    from .search.search import Search
    from .study.study import Study

__all__ = [
    "Abilities",
    "Action",
    "AgentTask",
    "Backend",
    "Call",
    "ContextOverflow",
    "Conversation",
    "Environment",
    "Exemplar",
    "GEPAAdapter",
    "Judge",
    "LoopOptions",
    "Outcome",
    "Problem",
    "Progress",
    "Reply",
    "Request",
    "Result",
    "Scripted",
    "Search",
    "Segment",
    "Session",
    "Strategy",
    "Study",
    "Tool",
    "Tools",
    "Turn",
    "Workflow",
    "blame",
    "label",
    "replay",
    "rescore",
    "run",
    "switches",
]

# Importing the loop, or a type for an environment, must not bring the store and its libraries.
__getattr__, __dir__ = on_first_use(
    __name__,
    {
        ".agents.function": ["AgentTask", "switches"],
        ".models.base": ["Backend"],
        ".models.scripted": ["Scripted"],
        ".envs.base": ["Environment", "Exemplar", "LoopOptions", "Outcome", "Problem", "Session"],
        ".envs.tools.env": ["Tools"],
        ".execution.conversation": ["Conversation"],
        ".execution.replays.replaying": ["blame", "replay"],
        ".execution.run": ["Progress", "run"],
        ".models.abilities": ["Abilities"],
        ".agents.loop.strategies": ["Segment", "Strategy"],
        ".agents.loop.workflow": ["Workflow"],
        ".messages": ["Action", "Call", "ContextOverflow", "Reply", "Request", "Result", "Tool", "Turn"],
        ".scoring.judge": ["Judge"],
        ".scoring.labelling": ["label"],
        ".scoring.rescoring": ["rescore"],
        ".search.gepa_adapter": ["GEPAAdapter"],
        ".search.search": ["Search"],
        ".study.study": ["Study"],
    },
)
