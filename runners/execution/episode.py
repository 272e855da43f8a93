"""Play one planned episode, and make its record whatever becomes of it."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from ...schema import Score, Step, Trajectory
from ...schema.base import now
from ...traces.errors import UserError
from ...traces.plugins import describe
from ..agents.own_loop import Answerer, Episode
from ..envs.base import Outcome
from ..loop.loop import Generate
from ..messages import Action, Reply
from ..study.plan import Job


class Crash(Exception):
    """The agent's own code raised an exception, which is its failure."""


class Playable(Protocol):
    @property
    def steps(self) -> list[Step]: ...

    async def play(self) -> Outcome: ...


def episode_of(job: Job, answer: Answerer) -> Episode:
    return Episode(job.arm.harness, job.arm.strategy, job.problem, job.seed_name, answer)


def gold_program(job: Job) -> Answerer:
    """Its actions go through the dialect and the loop like a model's, so the ceiling tests both."""
    harness = job.arm.harness
    actions = iter(harness.env.gold(job.problem) or ())

    async def answer(need: Generate) -> Reply:
        action: Action | None = next(actions, None)
        return harness.dialect.say(action, need.view) if action else Reply()

    return answer


def _module_scores(job: Job, episode: Playable) -> list[Score]:
    return [
        score.model_copy(update={"module_id": module})
        for module, part in (episode.parts if isinstance(episode, Episode) else {}).items()
        for score in job.arm.harness.env.score(job.problem, part)
        if score.module_id is None
    ]


async def play_job(job: Job, episode: Playable, keep: Callable[[Trajectory], None], **extra: Any) -> None:
    env, started_at = job.arm.harness.env, now()

    def record(**fields: Any) -> None:
        known = {
            "arm": job.arm.record,
            "task": job.task,
            "sample": job.sample,
            "seed": job.seed,
            "role": job.role,
        }
        given = known | {"episode_key": job.key, "started_at": started_at} | extra | fields
        given["metadata"] = {**env.metadata(job.problem), **given.get("metadata", {})}
        keep(Trajectory(**given))

    if job.problem.skip is not None:
        return record(end_reason="skipped", error=job.problem.skip)
    if job.role == "chance":
        return record(end_reason="finished", scores=[Score(scorer="chance", score=env.chance(job.problem))])
    try:
        outcome = await episode.play()
        scores = [*_module_scores(job, episode), *env.score(job.problem, outcome)]
    except (asyncio.CancelledError, UserError):
        if steps := episode.steps:
            record(end_reason="aborted", steps=steps)
        raise
    except Crash as crash:
        record(end_reason="crashed", error=str(crash), steps=episode.steps)
    except Exception as error:
        record(end_reason="error", error=describe(error), steps=episode.steps)
    else:
        record(end_reason=outcome.end_reason, answer=outcome.answer, steps=outcome.steps, scores=scores)
