"""Judge stored episodes again, with no model. Each judgement is a new row, and the latest one counts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache

from duckdb import DuckDBPyConnection

from ...schema import Score, Step, Trajectory
from ...schema.base import digest, storable
from ...schema.run import Run
from ...traces import Store
from ...traces.errors import UserError
from ...traces.plugins import describe
from ...traces.store import StoreLike, as_store
from ...traces.store.reader import read_trajectories
from ...traces.store.writer import Writer
from ..envs.base import Environment, Outcome, Problem
from ..envs.scorers import as_score, scorer_name
from ..study.environment import load_environment
from ..study.sources import source_hashes
from ..study.stored import stored_study
from .episode import module_scores

Scorer = Callable[[Trajectory], Score | bool | float | None]

# A/A repeats and controls are held against these episodes, so they all keep one scorer.
_SCORABLE = """
    with latest as (select task_hash, arg_max(run_id, started_at) as run_id from trajectories group by all)
    select trajectory_id, run_id
    from (
        from trajectories
        union all from repeats semi join trajectories using (arm_id, task_hash, sample)
        union all select controls.* replace (latest.run_id as run_id)
            from controls join latest using (task_hash)
    )
    where end_reason not in ('crashed', 'error', 'aborted', 'skipped')
"""


@dataclass(frozen=True, kw_only=True)
class Rescored:
    """Counts of episodes, without their controls."""

    judged: int
    unchanged: int
    """Those whose latest score already says the same."""


def rescore(
    store: StoreLike,
    scorer: Scorer | Environment | None = None,
    *,
    study: str | None = None,
    where: str | None = None,
) -> Rescored:
    """Judge by a function, by an environment, or else by each episode's own environment as it is today.

    If one judgement fails, none is stored.
    """
    store = as_store(store)
    with ExitStack() as environments:

        @cache
        def tasks_of(run_id: str, replicate: int) -> tuple[Environment, dict[str, Problem]]:
            env = scorer if isinstance(scorer, Environment) else _environment_of(store, run_id)
            environments.enter_context(closing(env))
            return env, {problem.id: problem for problem in env.problems(replicate)}

        def judge(episode: Trajectory, run_id: str) -> list[Score]:
            if by_function:
                return by_function(episode)
            return _by_environment(episode, *tasks_of(run_id, episode.task.replicate))

        def judge_all(connection: DuckDBPyConnection) -> list[tuple[str, str, list[Score]]]:
            run_ids = dict(connection.execute(_SCORABLE).fetchall())
            return [
                (each.trajectory_id, each.role, _news(each, judge(each, run_ids[each.trajectory_id])))
                for each in read_trajectories(connection, _SCORABLE)
            ]

        by_function = None if scorer is None or isinstance(scorer, Environment) else _named(scorer)
        judgements = store.query(judge_all, study=study, where=where)
    with Writer(store, Run(study=study, command="rescore", config={"where": where})) as writer:
        for trajectory_id, _, scores in judgements:
            writer.add_scores(trajectory_id, scores)
    changed = [bool(scores) for _, role, scores in judgements if role not in ("gold", "chance")]
    return Rescored(judged=changed.count(True), unchanged=changed.count(False))


def _news(episode: Trajectory, scores: Sequence[Score]) -> list[Score]:
    """Without those of a module, or of the whole episode, that are its latest already."""
    news = []
    for module in dict.fromkeys(score.module_id for score in scores):
        old, new = ([each for each in some if each.module_id == module] for some in (episode.scores, scores))
        news += [] if old[-len(new) :] == new else new
    return news


def _environment_of(store: Store, run_id: str) -> Environment:
    cure = "Call rescore(store, env) from Python, with that environment."
    return load_environment(stored_study(store, run_id, needs=["env"], cure=cure))[0]


def _by_environment(episode: Trajectory, env: Environment, problems: dict[str, Problem]) -> list[Score]:
    problem = problems.get(episode.task.task_id)
    if problem is None or (env.name, storable(problem.input)) != (episode.task.env, episode.task.input):
        raise UserError(f"The task {episode.task.task_id} has changed or is gone. Narrow --where.")
    if env.scores_slowly:
        raise UserError("These episodes were scored by a command, on files that are gone. Play them again.")
    if episode.role == "chance":
        return [Score(scorer="chance", score=env.chance(problem))]
    whole = env.score(
        problem, Outcome(end_reason=episode.end_reason, answer=episode.answer, steps=episode.steps)
    )
    scored = {each.module_id for each in whole}
    parts = {module: part for module, part in _judged_parts(episode, env) if module not in scored}
    return module_scores(env, problem, parts) + whole


def _judged_parts(episode: Trajectory, env: Environment) -> Iterator[tuple[str, Outcome]]:
    """The scored modules that answered. Why another ended is not stored, so it keeps its score."""
    for module in dict.fromkeys(score.module_id for score in episode.scores if score.module_id):
        steps = [step for step in episode.steps if step.module_id == module]
        if steps and (answer := _answer_in(steps[-1], env)) is not None:
            yield module, Outcome(end_reason="finished", answer=answer, steps=steps)


def _answer_in(step: Step, env: Environment) -> str | None:
    if step.observation is not None or not step.attempts or step.attempts[-1].verdict != "accepted":
        return None
    match step.tool_calls:
        case [call] if isinstance(call.arguments, dict):
            is_final = any(tool.final and tool.name == call.name for tool in env.tools)
            return str(next(iter(call.arguments.values()), "")) if is_final else None
        case [] if not (step.thought and step.thought in (step.action or "")):  # Or it is a thought alone.
            return step.action


def _named(scorer: Scorer) -> Callable[[Trajectory], list[Score]]:
    """A plain result becomes a score named after the function, with its source file's hash as the version."""
    name, version = scorer_name(scorer), digest(source_hashes([scorer]))[:8]

    def judge(episode: Trajectory) -> list[Score]:
        if episode.role == "chance":  # It has no answer to judge.
            return []
        try:
            given = scorer(episode)
        except Exception as error:
            raise UserError(
                f"{name} failed on the {episode.role} episode {episode.trajectory_id}: {describe(error)}. "
                "Nothing was stored. Return None for an episode that it cannot judge."
            ) from error
        return [] if given is None else [as_score(given, scorer, version)]

    return judge
