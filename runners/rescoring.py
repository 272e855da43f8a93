"""Judge stored episodes again, with no model. Each judgement is a new row, and the latest one counts."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from numbers import Real
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ..schema import Run, Score, Trajectory
from ..schema.base import digest
from ..traces import Store
from ..traces.errors import UserError
from ..traces.plugins import describe
from ..traces.reader import read_trajectories
from .cache import content_hash
from .envs.base import Environment, Outcome, Problem
from .envs.loading import load_environment
from .origins import stored_study
from .registry import outside_files

Scorer = Callable[[Trajectory], Score | bool | float | None]

_UNSCORABLE = "end_reason in ('error', 'aborted', 'skipped')"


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
            if (problem := problems.get(episode.task.task_id)) is None:
                raise UserError(f"The task {episode.task.task_id} is no longer in its data. Narrow --where.")
            return env.score(problem, Outcome(episode.end_reason, episode.answer, episode.steps))

        def judge_all(connection: DuckDBPyConnection) -> list[tuple[str, list[Score]]]:
            scorable = f"from trajectories where not {_UNSCORABLE}"
            run_ids = dict(connection.execute(f"select trajectory_id, run_id {scorable}").fetchall())
            judgements = []
            for episode in read_trajectories(connection, scorable):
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
    name = getattr(scorer, "__name__", type(scorer).__name__)
    version = digest(sorted(map(content_hash, outside_files([scorer]))))[:8]

    def judge(episode: Trajectory) -> list[Score]:
        try:
            given = scorer(episode)
        except Exception as error:
            raise UserError(
                f"{name} failed on {episode.trajectory_id}: {describe(error)}. Nothing was stored."
            ) from error
        if given is None or isinstance(given, Score):
            return [given] if given else []
        if not isinstance(given, Real):
            raise UserError(
                f"{name} returned a {type(given).__name__}. Return a bool, a number, a Score or None."
            )
        return [
            Score(
                scorer=name,
                version=version,
                solved=given if isinstance(given, bool) else None,
                score=float(given),
            )
        ]

    return judge
