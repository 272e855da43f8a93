"""The Agent protocol. The built-in loop, a Python function and a command are the three agents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

from ...schema import Module, Step
from ..boundary.boundary import Boundary, Place
from ..envs.base import Environment, Outcome, Problem
from ..messages import ConstraintKind
from ..models.base import Backend
from .user import Dialogue


class Crash(Exception):
    """The agent's own code failed, which counts against it."""


class Agent(ABC):
    """What plays episodes. A study has one, and each arm has the copy that `for_arm` makes."""

    name: str
    """An arm shows this as its strategy."""
    components: Sequence[str] = ()
    """The agent has these components, beside the edits that every agent has."""
    defaults: Mapping[str, str] = {}
    switches: Mapping[str, Sequence[Any]] = {}
    """Of its components, those that the user's own code declares and applies, each with its values."""

    # These are set in an arm's copy.
    values: Mapping[str, str] = {}
    """The component values, as the arm records them."""
    neutral: Mapping[str, str] = {}
    """The values that change nothing, and so are no part of the arm's id."""
    inert: Collection[str] = ()
    """The components that cannot act in this arm."""
    code: Sequence[object] = ()
    """The functions and files that it is made of. The user's own are part of the arm."""
    identity: object = None
    """Whatever else decides how it plays. It is part of the arm."""
    fingerprints: Mapping[str, object] = {}
    """What it adds to some of the arm's fingerprints. Arms are compared only where those agree."""
    constraint: ConstraintKind | None = None
    """The kind of constraint that the model has to honour."""

    @abstractmethod
    def for_arm(self, backend: Backend, values: Mapping[str, str], chosen: Collection[str]) -> Self:
        """Set up a copy, or refuse what cannot be honoured. `chosen` are the values that are no defaults."""

    @abstractmethod
    def modules(self, model: str) -> list[Module]:
        """Describe the arm's prompts for its record."""

    @abstractmethod
    def episode(self, env: Environment, problem: Problem, boundary: Boundary) -> "Episode": ...

    def check_user(self) -> None:  # noqa: B027
        """Refuse a simulated user, if this arm has no place for one."""


class Episode(ABC):
    """One playing of a task."""

    parts: Mapping[str, Outcome] = {}
    """The outcome of each module that is scored apart."""
    adjustments: Mapping[str, str] = {}
    """How its requests were changed for the server to take them."""
    dialogue: Dialogue | None = None
    """The conversation with a simulated user, if the arm has one."""

    def __init__(self, agent: Agent, env: Environment, problem: Problem, boundary: Boundary) -> None:
        self.env, self.problem, self.boundary = env, problem, boundary
        self.agent_at: Callable[[Place | None], Any] = lambda place: agent
        """Gives the arm's agent. A replay sets this, to let another arm take over on the way."""

    @property
    def observed(self) -> Mapping[str, Any]:
        """The fields of its `Trajectory` that only some kinds of agent can fill."""
        return {}

    @property
    def metadata(self) -> Mapping[str, str]:
        """This is stored with the episode, however it ends."""
        return {}

    @property
    @abstractmethod
    def acted(self) -> Mapping[str, bool]:
        """Whether each component has changed anything so far, where that can be seen."""

    @property
    @abstractmethod
    def steps(self) -> list[Step]:
        """The steps so far can be read at any time, so that an interruption loses none."""

    @abstractmethod
    async def play(self) -> Outcome: ...

    async def aclose(self) -> None:  # noqa: B027
        """Release what was kept for the scorer."""
