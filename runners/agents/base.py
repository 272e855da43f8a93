"""What an episode is to those that run it, whichever agent plays it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from ...schema import Step
from ..envs.base import Outcome
from .user import Dialogue


class Crash(Exception):
    """The agent's own code raised an exception, which is its failure."""


class Episode(ABC):
    parts: Mapping[str, Outcome] = {}
    """What each of the modules that are scored apart came to."""
    adjustments: Mapping[str, str] = {}
    """Those of all its replies."""
    dialogue: Dialogue | None = None
    """With a simulated user, if its arm has one."""

    @property
    def metadata(self) -> Mapping[str, str]:
        """What is stored with it, whatever becomes of it."""
        return {}

    @property
    @abstractmethod
    def acted(self) -> Mapping[str, bool]:
        """Whether each component has changed anything so far, where that can be seen."""

    @property
    @abstractmethod
    def steps(self) -> list[Step]:
        """Those so far, so that an interruption loses none."""

    @abstractmethod
    async def play(self) -> Outcome: ...

    async def aclose(self) -> None:  # noqa: B027
        """Release what was kept for the scorer."""
