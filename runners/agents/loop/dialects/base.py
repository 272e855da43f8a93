"""The Dialect protocol: a history becomes a request, and a reply an action or a fault."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ....envs.base import Environment, Exemplar
from ....messages import Action, ConstraintKind, Draft, Fault, Reply, Request, Tool, Turn
from ....models.abilities import Abilities
from ..components import Components


@dataclass(frozen=True)
class ModulePrompt:
    """One prompt of an arm, before any task."""

    instructions: str
    exemplars: Sequence[Exemplar]
    tools: Sequence[Tool]
    thinks: bool
    one_shot: bool
    """The first reply is the answer."""
    shaped_by: frozenset[str] = frozenset()
    """The components that made it other than the environment's own."""


@dataclass(frozen=True)
class ModelView:
    """All that the model may know at one attempt."""

    module: ModulePrompt
    preamble: str
    input: str
    turns: Sequence[Turn]
    """The text of a result that the model may not see is empty."""
    legal: Sequence[Tool] | None
    """What to limit decoding to. None without a constraint."""
    note: str | None = None
    """Why the last reply was rejected."""
    draft: str | None = None
    """The part of the reply that is already written."""


class Dialect(ABC):
    """One is made for each arm. It raises a `UserError` for a component that the backend cannot honour."""

    wording: Sequence[str] = ()
    """The files in `prompts/` that it uses. They are part of the arm."""
    learned: Sequence[object] = ()
    """What it found out about the model that shapes its prompts. It is part of the model's identity."""
    unused: frozenset[str] = frozenset()
    """The components that have no effect in it."""
    constraints: tuple[ConstraintKind, ...] = ()
    """The kinds that it can write, the best first."""

    def __init__(self, env: Environment, components: Components, abilities: Abilities) -> None:
        self.env, self.components, self.abilities = env, components, abilities
        self.constraint: ConstraintKind | None = next(
            (kind for kind in self.constraints if kind in abilities.constraints), None
        )

    @abstractmethod
    def preamble(self, module: ModulePrompt) -> str:
        """The start of the prompt, which tasks share."""

    @abstractmethod
    def request(self, view: ModelView) -> Request:
        """The loop adds the temperature and the seed."""

    @abstractmethod
    def parse(self, reply: Reply, view: ModelView) -> Action | Fault | Draft:
        """Never a draft when the view already has one."""

    @abstractmethod
    def say(self, action: Action, view: ModelView) -> Reply:
        """The reply that parses to this action."""
