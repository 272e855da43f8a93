"""How a run scores stored episodes: by a scorer that has changed or failed, and by its judge."""

from collections.abc import Iterator
from functools import cached_property, partial

from ...schema import Trajectory
from ...schema.run import Run
from ...traces import Store
from ...traces.errors import log
from ...traces.store.writer import Writer
from ..boundary.pool import Pool
from ..envs.base import Problem
from ..scoring.episode import score_record
from ..scoring.judge import judge_for
from ..scoring.stage import SCORABLE, Tally, go_over, stored
from ..study.plan import Plan
from .early_stopping import in_plan

SCORING = "scoring"
"""The key of a run's `environment` that says by which scorer its scores are."""


class ScoringStage:
    def __init__(self, plan: Plan, store: Store) -> None:
        study = plan.study
        self._plan, self._store, self._scoring = plan, store, plan.builder.scoring
        self.judge = judge_for(study.judge, study.judge_model, study.set, study.folder)
        if self.judge and study.max_cost is not None:
            model = self.judge.asker.backend
            if not (model.label in study.prices or model.list_price() or model.weights):
                log.warning(f"The judge {model.label} has no price, so --max-cost does not count it.")

    @property
    def environment(self) -> dict[str, str]:
        return {SCORING: self._scoring.identity} if self._scoring.identity else {}

    async def score_again(self) -> Tally:
        """Before anything is played, since a look at the results may come between two rounds."""
        if not self._scoring.can_wait or not (self._scoring.identity or self._store.awaits_scores()):
            return Tally()

        async def score(episode: Trajectory) -> None:
            problem = self._problems[episode.task.task_hash]
            scored = partial(score_record, self._plan.env.for_task(problem), problem, episode)
            writer.add_scores(episode.trajectory_id, await self._scoring.call(scored))

        with self._writer(self.environment) as writer:
            return await go_over(self._episodes(self._is_stale), score, self._scoring.at_once)

    async def judge_all(self, pool: Pool) -> Tally:
        if self.judge is None:
            return Tally()
        with self._writer({}) as writer:
            return await self.judge.go_over(self._episodes(self.judge.is_due), self._store, writer, pool)

    @property
    def _is_stale(self) -> str:
        if not (identity := self._scoring.identity):
            return "_awaits_score(error)"
        named = f"(select run_id, environment['{SCORING}'] as scoring from _file_runs)"
        scored_by = f"""
            select trajectory_id, arg_max(scoring, origin) as scoring
            from (
                select trajectory_id, run_id, origin from _file_trajectories
                union all select trajectory_id, run_id, origin from _file_scores
            ) left join {named} using (run_id)
            group by all
        """
        return f"""role != 'chance' and (_awaits_score(error) or trajectory_id in (
            select trajectory_id from ({scored_by}) join _file_trajectories using (trajectory_id)
            where scoring != '{identity}'
        ))"""

    @cached_property
    def _problems(self) -> dict[str | None, Problem]:
        """Those of this shard, by their hashes."""
        return {
            task_hash: problem
            for tasks in self._plan.tasks.values()
            for position, (task_hash, problem) in enumerate(zip(tasks.hashes, tasks.problems, strict=True))
            if position in self._plan.shard
        }

    def _episodes(self, condition: str) -> Iterator[Trajectory]:
        query = f"from _current where {in_plan(self._plan.plan_id)} and {SCORABLE} and {condition}"
        return (each for each in stored(self._store, query) if each.task.task_hash in self._problems)

    def _writer(self, environment: dict[str, str]) -> Writer:
        return Writer(self._store, Run(study=self._plan.name, command="rescore", environment=environment))
