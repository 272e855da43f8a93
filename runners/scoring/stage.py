"""Go over stored episodes, several at once. One that fails is counted, and stops no other."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from duckdb import DuckDBPyConnection

from ...schema import Trajectory
from ...traces import Store
from ...traces.errors import UserError
from ...traces.plugins import describe
from ...traces.store.reader import read_trajectories
from ..concurrency import all_of

SCORABLE = "end_reason not in ('crashed', 'error', 'aborted', 'skipped')"

# After so many failures and no success, the rest would only cost time or money.
_HOPELESS = 20


class Unscored(Exception):
    """Why one episode got no score, in words for the user."""


@dataclass
class Tally:
    done: int = 0
    failed: int = 0
    """With those that were not tried, once all others had failed."""
    last_error: str | None = None


def stored(store: Store, selection: str, **scope: str | None) -> Iterator[Trajectory]:
    """The episodes whose ids a query returns. Reading the first copies them out of a compaction's way."""

    def begin(connection: DuckDBPyConnection) -> Iterator[Trajectory]:
        if not connection.execute(f"select 1 from ({selection}) limit 1").fetchone():
            return iter(())
        episodes = read_trajectories(connection, selection)
        return chain([*islice(episodes, 1)], episodes)

    return store.query(begin, **scope)


async def go_over(
    episodes: Iterator[Trajectory], take: Callable[[Trajectory], Awaitable[None]], at_once: int
) -> Tally:
    """A `UserError` stops it. What `take` has written by then stays."""
    tally = Tally()

    async def work() -> None:
        for episode in episodes:
            if tally.failed >= max(_HOPELESS, at_once) and not tally.done:
                tally.failed += 1
                continue
            try:
                await take(episode)
            except UserError:
                raise
            except Exception as error:
                why = str(error) if isinstance(error, Unscored) else describe(error)
                tally.failed += 1
                tally.last_error = f"on the {episode.role} episode {episode.trajectory_id}: {why}"
            else:
                tally.done += 1

    await all_of(work() for _ in range(at_once))
    return tally
