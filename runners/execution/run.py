"""Run a study: play the episodes that its store lacks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from ...schema import Trajectory
from ...schema.run import Run
from ...traces import Store
from ...traces.errors import UserError, require
from ...traces.store import StoreLike, as_store, make_folder
from ...traces.store.writer import Writer
from ..boundary.budget import Budget
from ..concurrency import complete, in_thread
from ..models.base import Backend
from ..scoring.stage import Tally
from ..study.identity import ADDED_COMPONENTS
from ..study.missing import MissingEpisodes
from ..study.plan import Job, Plan
from ..study.replay_needs import replay_needs
from ..study.study import Study, config_of
from ..waiting import Watch, waiting_for
from .common_faults import CommonFaults
from .confirmation import Propose, confirmation
from .early_stopping import Round, Until, is_settled, random_rounds, single_round
from .executor import Executor
from .scoring_stage import ScoringStage
from .server_checks import ServerChecks
from .unrecorded import UnrecordedAgent


@dataclass(kw_only=True)
class Progress:
    """A run's episodes so far, without its controls."""

    plan_id: str
    """Its rows in the SQL view `plans`."""
    planned: int = 0
    stored_before: int = 0
    played: int = 0
    skipped: int = 0
    errors: int = 0
    """Those that the next run tries again, `crashes` included."""
    crashes: int = 0
    saved: int = 0
    """Left unplayed, as the study was decided."""
    scored: int = 0
    """Stored episodes that got a new score, from a scorer that had changed or failed, or from the judge."""
    unscored: int = 0
    """Stored episodes that the next run tries to score again."""
    spent_usd: float = 0.0
    """The judge's and the simulated user's included."""
    last_error: str | None = field(default=None, repr=False)

    @property
    def remaining(self) -> int:
        return self.planned - self.stored_before - self.played - self.skipped - self.errors - self.saved

    def then(self, later: "Progress") -> "Progress":
        """The two together, under the later one's plan."""
        sums = {
            name: value + vars(later)[name]
            for name, value in vars(self).items()
            if isinstance(value, int | float)
        }
        return replace(later, **sums, last_error=later.last_error or self.last_error)


def run(
    study: Study,
    store: StoreLike,
    *,
    until: Until | None = None,
    confirm: Propose | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    ray: str | None = None,
) -> Progress:
    """Play what is missing. Interrupt it at any moment: the same call goes on from there.

    With `until=whyloop.analysis.decided` it plays in rounds, and stops once every contrast has a verdict.
    With `confirm=whyloop.analysis.proposal` it follows a screen with the sets that the screen proposes.
    `ray` is the address of a Ray cluster to play on, or "local" to start one.
    """
    store = as_store(store)
    if study.until_decided and until is None:
        raise UserError(
            "This study has until_decided, and a run computes no statistic. "
            "Call run(study, store, until=decided), with decided from whyloop.analysis."
        )
    if study.confirm and confirm is None:
        raise UserError(
            "This study has confirm, and a run computes no statistic. "
            "Call run(study, store, confirm=proposal), with proposal from whyloop.analysis."
        )
    study = study.updated(confirm=bool(confirm), until_decided=bool(until))
    plan, budget = Plan(study), Budget(study.max_cost)
    try:
        study_run = StudyRun(plan, store, on_progress, until, budget)
        study_run.missing.explain()
        progress = complete(study_run.play(ray))
        is_whole = not (progress.remaining or progress.unscored)
        if confirm and is_whole and (confirming := confirmation(plan, store, confirm)):
            return progress.then(complete(StudyRun(confirming, store, on_progress, None, budget).play(ray)))
        return progress
    finally:
        plan.env.close()


def executor_for(plan: Plan, budget: Budget, ray: str | None) -> AbstractAsyncContextManager[Executor]:
    if ray is None:
        return aclosing(Executor(plan, budget))
    require("ray", extra="ray", purpose="--ray")
    from .cluster.executor import RayExecutor

    return aclosing(RayExecutor(plan, budget, ray))


class StudyRun:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        on_progress: Callable[[Progress], None] | None = None,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> None:
        """`budget` is one that others spend from too, in place of the study's `max_cost`."""
        self._budget = budget or Budget(plan.study.max_cost)
        self._spent_before, self._watch = self._budget.spent_usd, Watch()
        self._plan, self._store, self._on_progress = plan, store, on_progress or (lambda _: None)
        self._until, self._rounds = until, list(random_rounds(plan)) if until else single_round(plan)
        self.missing = missing = MissingEpisodes(plan, store)
        self._scoring, self._n_unjudged = ScoringStage(plan, store), 0
        self._checks, self._unrecorded = ServerChecks(store), UnrecordedAgent(self._budget)
        self._faults = {
            each: CommonFaults(
                missing.begun_arms, len(plan.tasks[each.replicate]), as_one=bool(plan.schedule)
            )
            for each in plan.backends
        }
        self.progress = Progress(
            plan_id=plan.plan_id,
            planned=missing.planned,
            stored_before=missing.planned - missing.to_play.total(),
        )

    async def play(self, ray: str | None = None) -> Progress:
        with self._watch, waiting_for("the cluster's workers", is_outer=True) if ray else nullcontext():
            return await self._play(ray)

    async def _play(self, ray: str | None) -> Progress:
        plan, study, missing = self._plan, self._plan.study, self.missing
        make_folder(self._store)  # Before models train or load, which takes long and may be interrupted.
        async with executor_for(plan, self._budget, ray) as executor:
            if (
                self._scoring.judge and missing.to_play
            ):  # A wrong address should show before anything is paid.
                await self._scoring.judge.asker.prepare()
            await executor.prepare(missing.to_play)
            record = Run(
                study=plan.name,
                command="run",
                plan_id=plan.plan_id,
                config=config_of(study.updated(until_decided=bool(self._until))),
                environment=executor.environment | self._scoring.environment,
                levels=plan.levels,
                added_components=ADDED_COMPONENTS,
                replay_needs=replay_needs(plan, self._store),
            )
            with Writer(self._store, record) as writer:
                missing.record_plan(writer)
                self._on_progress(self.progress)
                if missing.begun_arms:
                    self._count_scores(await self._scoring.score_again(), "The scorer")
                await executor.play_controls(missing.of(None), writer.write)
                await self._play_rounds(executor, writer)
                await self._judge(executor, writer)
        return self.progress

    async def _judge(self, executor: Executor, writer: Writer) -> None:
        """All that is stored and not judged yet, and so also what it failed on before."""
        if self._scoring.judge:
            writer.flush()
            tally = await self._scoring.judge_all(executor.pool)
            self.progress.unscored -= self._n_unjudged
            self._n_unjudged = tally.failed
            self._count_scores(tally, "The judge")

    def _count_scores(self, tally: Tally, who: str) -> None:
        progress = self.progress
        progress.scored += tally.done
        progress.unscored += tally.failed
        progress.spent_usd = self._budget.spent_usd - self._spent_before
        progress.last_error = f"{who} failed {tally.last_error}" if tally.failed else progress.last_error
        self._on_progress(progress)

    async def _play_rounds(self, executor: Executor, writer: Writer) -> None:
        for round_ in self._rounds:
            backends = [each for each in self.missing.to_play if any(self._jobs(each, round_))]
            if backends and await self._is_decided_before(round_, executor, writer):
                self.progress.saved = self.progress.remaining
                return self._on_progress(self.progress)
            for backend in takewhile(lambda _: not self._budget.is_spent, backends):
                await self._play_model(executor, backend, round_, writer)
            if self._budget.is_spent:
                return

    async def _is_decided_before(self, round_: Round, executor: Executor, writer: Writer) -> bool:
        if not (self._until and round_.earlier):
            return False
        await self._judge(executor, writer)
        writer.flush()
        return await in_thread(
            partial(is_settled, self._until, self._store, self._plan.plan_id, round_.earlier)
        )

    def _jobs(self, backend: Backend, round_: Round) -> Iterator[Job]:
        return self.missing.of(backend, round_.positions[backend.replicate])

    async def _play_model(self, executor: Executor, backend: Backend, round_: Round, writer: Writer) -> None:
        study = self._plan.study
        must_cost = study.max_cost is not None and (backend.label in study.prices or backend.list_price())
        faults = self._faults[backend]

        def keep(trajectory: Trajectory) -> None:
            writer.write(trajectory)
            self._watch.moved()
            self.progress.spent_usd = self._budget.spent_usd - self._spent_before
            if trajectory.role == "ask":
                return
            self._count(trajectory)
            self._checks.see(trajectory)
            faults.see(trajectory)
            if study.agent and study.models:
                self._unrecorded.see(trajectory)
            # A stream that was cut off has not told its usage yet, and a rejected call has none.
            is_whole = trajectory.end_reason not in ("budget", "aborted")
            has_replies = any(
                each.verdict != "malformed" for step in trajectory.steps for each in step.attempts
            )
            if must_cost and is_whole and has_replies and trajectory.cost_usd is None:
                raise UserError(
                    f"{backend.label} reports no token usage, so --max-cost cannot hold. Leave it out."
                )

        affordable = takewhile(lambda _: not self._budget.is_spent, self._jobs(backend, round_))
        await executor.play(backend, faults.watching(affordable), keep)

    def _count(self, trajectory: Trajectory) -> None:
        if trajectory.end_reason in ("crashed", "error") or trajectory.awaits_score:
            self.progress.errors += 1
            self.progress.crashes += trajectory.end_reason == "crashed"
            self.progress.last_error = trajectory.error
        elif trajectory.end_reason == "skipped":
            self.progress.skipped += 1
        elif trajectory.end_reason != "aborted":
            self.progress.played += 1
        self._on_progress(self.progress)
