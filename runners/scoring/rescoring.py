"""Score stored episodes again, with no agent. Each judgement is a new row, and the latest one counts."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ...schema import Score, Trajectory
from ...schema.base import digest, storable
from ...schema.run import Run
from ...traces import Store
from ...traces.cache import cache_file
from ...traces.errors import UserError
from ...traces.store import StoreLike, as_store
from ...traces.store.sql import literal, rows_of
from ...traces.store.writer import Writer
from ..boundary.budget import Budget
from ..boundary.pool import Pool
from ..concurrency import complete, in_thread
from ..envs.base import Environment, Problem
from ..envs.scorers import Judgement, as_scores, scorer_name
from ..study.environment import load_environment
from ..study.scoring import AT_ONCE, Scoring
from ..study.sources import source_hashes
from ..study.stored import stored_study
from ..study.study import Study
from .episode import score_record
from .judge import Judge
from .stage import SCORABLE, Tally, go_over, stored

Scorer = Callable[[Trajectory], Judgement | None]
Scope = Mapping[str, str | None]

# A/A repeats and controls are held against these episodes, so they all keep one scorer.
_SELECTED = f"""
    with latest as (select task_hash, arg_max(run_id, started_at) as run_id from trajectories group by all)
    select trajectory_id, run_id, role, solved_by
    from (
        from trajectories
        union all from repeats semi join trajectories using (arm_id, task_hash, sample)
        union all select controls.* replace (latest.run_id as run_id)
            from controls join latest using (task_hash)
    )
    where {SCORABLE}
"""
_CONTROLS = ("gold", "chance")


@dataclass(frozen=True, kw_only=True)
class Rescored:
    """Counts of episodes, without their controls."""

    judged: int
    unchanged: int
    """Those whose latest score already says the same."""
    spent_usd: float = 0.0


def rescore(
    store: StoreLike,
    scorer: Scorer | Environment | Judge | None = None,
    *,
    study: str | None = None,
    where: str | None = None,
    concurrency: int | None = None,
    max_cost: float | None = None,
) -> Rescored:
    """Score by a function, a judge or an environment, or else by each episode's own as it is today.

    If some judgements fail, the others are stored and a `UserError` is raised. The same call resumes.
    """
    store, scope = as_store(store), {"study": study, "where": where}
    n_episodes = _count(store, "true", scope)
    with Writer(store, Run(study=study, command="rescore", config={"where": where})) as writer:
        if isinstance(scorer, Judge):
            budget, n_due = Budget(max_cost), _count(store, scorer.is_due, scope)
            tally = complete(_by_judge(scorer, store, writer, scope, budget, concurrency))
            name, n_judged, spent = scorer.name, n_due, budget.spent_usd
        else:
            tally, n_judged = _by_code(scorer, store, writer, scope, concurrency)
            name, spent = scorer_name(scorer) if scorer else "The scorer", 0.0
    if tally.failed:
        raise UserError(
            f"{name} failed {tally.last_error.rstrip('.') if tally.last_error else ''}. "
            f"{tally.failed} episodes have no new score, and the other {tally.done} are stored. "
            "The same command goes on from here."
            + " Return None for an episode that it cannot judge."
            * callable(scorer)
        )
    return Rescored(judged=n_judged, unchanged=n_episodes - n_judged, spent_usd=spent)


def _count(store: Store, condition: str, scope: Scope) -> int:
    query = f"select count(*) from ({_SELECTED}) where role not in {_CONTROLS} and {condition}"
    return store.query(rows_of(query), **scope)[0][0]


async def _by_judge(
    judge: Judge, store: Store, writer: Writer, scope: Scope, budget: Budget, concurrency: int | None
) -> Tally:
    if budget.max_cost is not None and not judge.asker.backend.list_price():
        raise UserError(f"--max-cost cannot hold, as {judge.asker.backend.label} has no known price.")
    async with aclosing(Pool(budget, {}, concurrency=concurrency, share=True)) as pool:
        episodes = stored(store, f"from ({_SELECTED}) where {judge.is_due}", **scope)
        return await judge.go_over(episodes, store, writer, pool)


def _by_code(
    scorer: Scorer | Environment | None, store: Store, writer: Writer, scope: Scope, concurrency: int | None
) -> tuple[Tally, int]:
    """Also return how many episodes got a new score."""
    changed = Counter[bool]()
    run_ids = {} if callable(scorer) else {row[0]: row[1] for row in store.query(rows_of(_SELECTED), **scope)}
    with ExitStack() as held:
        is_done, finish = _resuming(scorer, store, writer.run, scope)
        by_function = _named(scorer) if callable(scorer) else None

        @cache
        def tasks_of(run_id: str, replicate: int) -> tuple[Environment, Scoring, dict[str, Problem]]:
            env, played = _environment_of(store, run_id, scorer if isinstance(scorer, Environment) else None)
            held.enter_context(closing(env))
            scoring = Scoring(played.updated(concurrency=concurrency), env)
            return env, scoring, {problem.id: problem for problem in env.problems(replicate)}

        async def take(episode: Trajectory) -> None:
            if not by_function:
                scores = await _by_environment(
                    episode, *tasks_of(run_ids[episode.trajectory_id], episode.task.replicate)
                )
            else:
                call = partial(by_function, episode)
                scores = call() if concurrency == 1 else await in_thread(call)
            writer.add_scores(episode.trajectory_id, news := _news(episode, scores))
            changed[bool(news)] += episode.role not in _CONTROLS

        episodes = stored(store, f"from ({_SELECTED}) where not {is_done}", **scope)
        tally = complete(go_over(episodes, take, concurrency or AT_ONCE))
        if not tally.failed:
            finish()
    return tally, changed[True]


def _resuming(scorer: Any, store: Store, run: Run, scope: Scope) -> tuple[str, Callable[[], None]]:
    """A SQL condition for what earlier, unfinished tries have scored, and what to call once all is done.

    Only a function with no state of its own is known to be the same one again.
    """
    if not inspect.isfunction(scorer) or scorer.__closure__:
        return "false", lambda: None
    name = digest(str(store.path), scope, scorer.__qualname__, source_hashes([scorer]))
    with (tries := cache_file("rescoring", name)).open("a") as file:
        file.write(f"{run.run_id}\n")
    is_theirs = f"list_contains({literal(tries.read_text().split())}, arg_max(run_id, origin))"
    scored = f"select trajectory_id from _file_scores group by all having {is_theirs}"
    return f"trajectory_id in ({scored})", partial(tries.unlink, missing_ok=True)


def _news(episode: Trajectory, scores: Sequence[Score]) -> list[Score]:
    """Without those of a module, or of the whole episode, that are its latest already."""
    news = []
    for module in dict.fromkeys(score.module_id for score in scores):
        old, new = ([each for each in some if each.module_id == module] for some in (episode.scores, scores))
        news += [] if old[-len(new) :] == new else new
    return news


def _environment_of(store: Store, run_id: str, given: Environment | None) -> tuple[Environment, Study]:
    if given:
        return given, Study(env=given)
    cure = "Call rescore(store, env) from Python, with that environment."
    played = stored_study(store, run_id, needs=["env"], cure=cure)
    return load_environment(played)[0], played


async def _by_environment(
    episode: Trajectory, env: Environment, scoring: Scoring, problems: dict[str, Problem]
) -> list[Score]:
    problem = problems.get(episode.task.task_id)
    if problem is None or (env.name, storable(problem.input)) != (episode.task.env, episode.task.input):
        raise UserError(f"The task {episode.task.task_id} has changed or is gone. Narrow --where.")
    if scoring.needs_folder:
        raise UserError("These episodes were scored by a command, on files that are gone. Play them again.")
    return await scoring.call(partial(score_record, env, problem, episode))


def _named(scorer: Scorer) -> Callable[[Trajectory], list[Score]]:
    """A plain result becomes a score named after the function, with its source file's hash as the version."""
    version = digest(source_hashes([scorer]))[:8]

    def judge(episode: Trajectory) -> list[Score]:
        if episode.role == "chance":  # It has no answer to judge.
            return []
        return as_scores(scorer(episode), scorer, version, may_pass=True)

    return judge
