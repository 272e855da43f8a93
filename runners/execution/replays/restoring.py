"""An episode that goes as a stored one did, up to its changes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from ....schema import Trajectory
from ....schema.label import CONVERSATION
from ...agents.base import Episode
from ...agents.outside import OutsideEpisode
from ...boundary.boundary import Place
from ...boundary.pool import Pool
from ...study.plan import Job
from ..episode import episode_of
from .change import Change
from .playback import Playback, places
from .request_playback import RequestPlayback


def restored(
    original: Trajectory, first: Job, chain: Sequence[Change], jobs: Sequence[Job], pool: Pool
) -> tuple[Episode, Callable[[], None]]:
    """It begins under the arm of `first`, and goes on under that of each change's job.

    Also return what checks, when it has ended, that it did go as the original did.
    """
    said = json.loads(original.metadata.get(CONVERSATION, "[]")) if first.arm.user else []
    if not first.arm.agent:
        where = places(original) or [Place(0, 0)]
        changes = [(where[each.step], each, job.arm.harness) for each, job in zip(chain, jobs, strict=True)]
        harnesses = [(place, harness) for place, _, harness in changes]
        playback = Playback(original, changes)
        job = replace(jobs[-1], arm=first.arm)
        return episode_of(job, pool, playback, changes=harnesses, said=said), lambda: None

    def take_over(changes_made: int) -> None:
        assert isinstance(episode, OutsideEpisode)
        episode.boundary.switches = [first, *jobs][changes_made].arm.switches

    # A switch that the agent applies itself cannot change on the way, so it has its last value throughout.
    episode = episode_of(jobs[-1], pool, requests := RequestPlayback(original, chain, take_over), said=said)
    requests.hand_over()
    return episode, requests.check
