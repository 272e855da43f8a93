"""Judge stored episodes again, with no model. Each judgement is a new row, and the latest one counts."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ..schema import Run, Score, Trajectory
from ..schema.base import digest, storable
from ..traces import Store
from ..traces.errors import UserError
from ..traces.plugins import describe
from ..traces.reader import read_trajectories
from .envs.base import Environment, Outcome, Problem
from .envs.loading import load_environment
from .replays.origins import stored_study
from .scorers import as_score, scorer_name
from .sources import source_hashes

Scorer = Callable[[Trajectory], Score | bool | float | None]

# An A/A repeat is compared with its twin, so the two keep one scorer.
_SCORABLE = """
    select trajectory_id, run_id
    from (from trajectories union all from repeats semi join trajectories using (arm_id, task_hash, sample))
    where end_reason not in ('error', 'aborted', 'skipped')
"""


class Rescored(NamedTuple):
    judged: int
    unchanged: int
    """Those whose latest score already says the same."""


def rescore(
    store: Store, scorer: Scorer | None = None, *, study: str | None = None, where: str | None = None
) -> Rescored:
    """With no scorer, each episode's environment judges it anew. If one judgement fails, none is stored."""
    with ExitStack() as environments:

        @cache
        def tasks_of(run_id: str, replicate: int) -> tuple[Environment, dict[str, Problem]]:
            env = environments.enter_context(closing(load_environment(stored_study(store, run_id))[0]))
            return env, {problem.id: problem for problem in env.problems(replicate)}

        def by_environment(episode: Trajectory, run_id: str) -> list[Score]:
            env, problems = tasks_of(run_id, episode.task.replicate)
            problem = problems.get(episode.task.task_id)
            if problem is None or storable(problem.input) != episode.task.input:
                raise UserError(f"The task {episode.task.task_id} has changed or is gone. Narrow --where.")
            return env.score(problem, Outcome(episode.end_reason, episode.answer, episode.steps))

        def judge_all(connection: DuckDBPyConnection) -> list[tuple[str, list[Score]]]:
            run_ids = dict(connection.execute(_SCORABLE).fetchall())
            judgements = []
            for episode in read_trajectories(connection, _SCORABLE):
                scores = (
                    by_scorer(episode)
                    if by_scorer
                    else by_environment(episode, run_ids[episode.trajectory_id])
                )
                judgements.append(
                    (episode.trajectory_id, [] if episode.scores[-len(scores) :] == scores else scores)
                )
            return judgements

        by_scorer = scorer and _named(scorer)
        judgements = store.query(judge_all, study=study, where=where)
    new = [(trajectory_id, scores) for trajectory_id, scores in judgements if scores]
    with store.writer(Run(study=study, command="rescore", config={"where": where})) as writer:
        for trajectory_id, scores in new:
            writer.add_scores(trajectory_id, scores)
    return Rescored(len(new), len(judgements) - len(new))


def _named(scorer: Scorer) -> Callable[[Trajectory], list[Score]]:
    """A plain result becomes a score named after the function, with its source file's hash as the version."""
    name, version = scorer_name(scorer), digest(source_hashes([scorer]))[:8]

    def judge(episode: Trajectory) -> list[Score]:
        try:
            given = scorer(episode)
        except Exception as error:
            raise UserError(
                f"{name} failed on {episode.trajectory_id}: {describe(error)}. Nothing was stored."
            ) from error
        return [] if given is None else [as_score(given, scorer, version)]

    return judge
