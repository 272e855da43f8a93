"""What an episode is to those that run it, whichever agent plays it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from ...schema import Step
from ..envs.base import Outcome


class Crash(Exception):
    """The agent's own code raised an exception, which is its failure."""


class Episode(ABC):
    parts: Mapping[str, Outcome] = {}
    """What each of the modules that are scored apart came to."""
    adjustments: Mapping[str, str] = {}
    """Those of all its replies."""

    @property
    @abstractmethod
    def steps(self) -> list[Step]:
        """Those so far, so that an interruption loses none."""

    @abstractmethod
    async def play(self) -> Outcome: ...
