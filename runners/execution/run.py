"""Run a study: play the episodes that its store lacks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, nullcontext
from functools import partial
from pathlib import Path

from ...schema import Trajectory
from ...schema.run import Run
from ...traces import Store
from ...traces.errors import UserError, require
from ...traces.store import StoreLike, as_store, make_folder
from ...traces.store.claims import claiming
from ...traces.store.record import restore
from ...traces.store.writer import Writer
from ..boundary.budget import Budget
from ..boundary.prices import check_limit_can_hold, is_priced
from ..concurrency import complete, in_thread
from ..models.base import Backend
from ..scoring.stage import PlanScoring, Tally
from ..study.groups import Group
from ..study.identity import ADDED_COMPONENTS
from ..study.missing import MissingEpisodes
from ..study.plan import Job, Plan
from ..study.replay_needs import replay_needs
from ..study.stored import config_of
from ..study.study import Study
from ..waiting import Watch, waiting_for
from .early_stopping import Round, Until, check_decidable, is_settled, rounds_until_decided, single_round
from .episode import Keep
from .executor import Executor
from .forecast import CostEstimate, Estimate, Forecast
from .forks import Forks, Rehearsals
from .monitors import CommonFaults, FirstCrashes, ServerChecks
from .progress import Progress
from .rehearsals import Notices
from .screening import Propose, stages


def run(
    study: Study,
    store: StoreLike,
    *,
    until: Until | None = None,
    steer: Propose | None = None,
    confirm: Propose | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    ray: str | None = None,
    estimate: Estimate | None = None,
    approve: Callable[[], bool] | None = None,
) -> Progress:
    """Play what is missing. Interrupt it at any moment: the same call goes on from there.

    With `until=whyloop.analysis.decided` it plays in rounds, and stops once every contrast has a verdict.
    With `steer=whyloop.analysis.proposal` an ablation spends its episodes on the parts that are in doubt.
    With `confirm=whyloop.analysis.proposal` it does so too, and then checks the lean set on held-out tasks.
    `ray` is the address of a Ray cluster to play on, or "local" to start one.
    `estimate=whyloop.analysis.cost_estimate` works out `Progress.estimate`. With no `max_cost`, `approve` is
    asked before more than $5 is spent.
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
    plan, budget = Plan(study), Budget(study.max_cost, approve)
    try:
        if plan.env.project and ray:
            raise UserError("A repository's tasks cannot be sent to Ray. Use --shard on each machine.")
        plan = ready_to_play(plan, store, budget)
        progress = Progress(plan_id=plan.plan_id)
        for stage in stages(plan, store, steer or confirm, confirm, budget):
            progress = progress.then(play_plan(stage, store, budget, on_progress, until, ray, estimate))
            if progress.remaining or progress.unscored:
                break
        return progress
    finally:
        plan.env.close()
        plan.builder.commits.close()


def ready_to_play(plan: Plan, store: Store, budget: Budget) -> Plan:
    """A repository's tasks may need their statements written first."""
    if not plan.env.project:
        return plan
    from .statements import with_statements

    _keep_out_of_git(store, plan.env.project)
    return with_statements(plan, store, budget)


def play_plan(
    plan: Plan,
    store: Store,
    budget: Budget,
    on_progress: Callable[[Progress], None] | None = None,
    until: Until | None = None,
    ray: str | None = None,
    estimate: Estimate | None = None,
) -> Progress:
    """Play what the store lacks of a plan. Others may spend from `budget` too."""
    if until:
        check_decidable(plan)
    make_folder(store)  # Before models train or load, which takes long and may be interrupted.
    with claiming(store.path, partial(MissingEpisodes, plan, store)) as missing:
        missing.explain()
        return complete(StudyRun(plan, store, missing, budget, on_progress, until, estimate).play(ray))


def _keep_out_of_git(store: Store, repository: Path) -> None:
    """A new store in the repository that is studied ignores itself, as a virtual environment does."""
    if not store.path.exists() and store.path.resolve().is_relative_to(repository):
        make_folder(store)
        (store.path / ".gitignore").write_text("*\n", encoding="utf-8")


def _executor(plan: Plan, budget: Budget, ray: str | None) -> Executor:
    if ray is None:
        return Executor(plan, budget)
    require("ray", extra="ray", purpose="--ray")
    from .cluster.executor import RayExecutor

    return RayExecutor(plan, budget, ray)


class StudyRun:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        missing: MissingEpisodes,
        budget: Budget,
        on_progress: Callable[[Progress], None] | None,
        until: Until | None,
        estimate: Estimate | None,
    ) -> None:
        self._plan = plan
        self._store = store
        self._on_progress = on_progress or (lambda _: None)
        self._until = until
        self._rounds = rounds_until_decided(plan) if until else single_round(plan)
        self._budget = budget
        self._spent_before = self._budget.spent_usd
        self._scoring = PlanScoring(plan, store)
        self._forecast = Forecast(missing, estimate)
        self._check_prices()
        self._n_unjudged = 0
        self.missing = missing
        self._first_crashes = FirstCrashes(plan, missing)
        self._watch = Watch()
        self._notices = Notices(missing)
        self._server_checks = ServerChecks(store)
        working = [arm.record.arm_id for arm in plan.every_arm] if plan.has_run else missing.begun_arms
        self._faults = {
            backend: CommonFaults(working, len(plan.tasks[backend.replicate]), as_one=plan.study.has_design)
            for backend in plan.backends
        }
        self.progress = Progress(
            plan_id=plan.plan_id,
            may_stop=bool(until),
            planned=missing.planned,
            stored_before=missing.planned - missing.to_play.total(),
        )
        if plan.study.agent and missing.begun_arms and not plan.study.retry_crashes:
            self.progress.crashes = store.count_crashes(plan.plan_id)

    def _check_prices(self) -> None:
        plan, judge = self._plan, self._scoring.judge
        models = [*plan.backends, *plan.builder.users.backends]
        if judge:
            models.append(judge.model.backend)
        if judge and plan.study.max_cost is not None:
            check_limit_can_hold(models, plan.study.prices)
        if self._budget.approve and not any(is_priced(each, plan.study.prices) for each in models):
            self._budget.approve = None

    async def play(self, ray: str | None = None) -> Progress:
        with self._watch, waiting_for("the cluster's workers", is_outer=True) if ray else nullcontext():
            return await self._play(ray)

    async def _play(self, ray: str | None) -> Progress:
        plan, study, missing = self._plan, self._plan.study, self.missing
        async with aclosing(_executor(plan, self._budget, ray)) as executor:
            if self._scoring.judge and missing.to_play:
                # A wrong address should show before anything is paid.
                await self._scoring.judge.model.prepare()
            await executor.prepare(missing.to_play)
            self._watch.moved()  # A setup may have taken minutes.
            record = Run(
                study=plan.name,
                command="run",
                plan_id=plan.plan_id,
                config=config_of(study.updated(until_decided=bool(self._until)), plan.findings),
                environment=executor.environment | self._scoring.environment,
                levels=plan.levels,
                added_components=ADDED_COMPONENTS,
                replay_needs=replay_needs(plan, self._store),
            )
            with Writer(self._store, record) as writer:
                if missing.to_play:
                    writer.check_room()
                missing.record_plan(writer)
                self._expect(self._forecast.at_start())
                self._on_progress(self.progress)
                restore(self._store, missing.to_restore, writer)
                if missing.begun_arms:
                    self._count_scores(await self._scoring.score_again(), "The scorer")
                await executor.play_controls(missing.of(None), writer.write)
                with self._first_crashes.settling(partial(self._store_episode, writer)):
                    await self._play_rounds(executor, writer)
                await self._judge(executor, writer)
        return self.progress

    async def _judge(self, executor: Executor, writer: Writer) -> None:
        """Judge all that is stored and not judged yet, and so also what the judge failed on before."""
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
        if tally.failed:
            progress.last_error = f"{who} failed {tally.last_error}"
        self._on_progress(progress)

    async def _play_rounds(self, executor: Executor, writer: Writer) -> None:
        missing = self.missing
        self._forks = {
            backend: Forks(
                Rehearsals(
                    partial(self._keep, backend, writer), partial(restore, self._store, writer=writer)
                ),
                share=self._plan.study.share,
                is_unsteady=backend in missing.unsteady,
                is_revisited=backend in missing.records or self._plan.study.max_cost is not None,
            )
            for backend in missing.to_play
        }
        for number, round_ in enumerate(self._rounds):
            backends = [
                backend
                for backend, forks in self._forks.items()
                if any(map(forks.to_play, self._groups(backend, round_)))
            ]
            if backends and await self._is_decided_before(round_, executor, writer):
                self.progress.saved = self.progress.remaining
                self._on_progress(self.progress)
                return
            for backend in backends:
                await self._play_round(executor, backend, self._rounds[: number + 1], writer)
                if self._budget.has_stopped:
                    return

    async def _play_round(
        self, executor: Executor, backend: Backend, rounds: Sequence[Round], writer: Writer
    ) -> None:
        """Play the last of these rounds. If the agent turns out not to repeat itself, go over them all."""
        forks = self._forks[backend]
        await self._rehearse(executor, backend, rounds[-1], writer)
        if self._budget.has_stopped:
            return
        await self._play_judged(executor, backend, rounds[-1], writer)
        if self._budget.has_stopped:
            return
        if forks.unsteady_example and not forks.is_unsteady:
            forks.is_unsteady = True
            writer.flush()  # Of two executions in one batch, neither is the later.
            for round_ in rounds:
                await self._play_judged(executor, backend, round_, writer)
        await self._notices.say_where_unsteady(executor, backend, forks, writer)

    async def _rehearse(self, executor: Executor, backend: Backend, round_: Round, writer: Writer) -> None:
        if backend not in self.missing.records:
            return
        forks, missing = self._forks[backend], self.missing
        self._notices.say_starts(filter(forks.needs_rehearsal, self._groups(backend, round_)))

        async def play(jobs: Iterable[Job], keep: Keep) -> None:
            def see(episode: Trajectory) -> None:
                self._watch.moved()
                keep(episode)

            await executor.play(backend, jobs, see)

        groups = filter(forks.needs_rehearsal, self._groups(backend, round_))
        await forks.rehearsals.play(groups, play, is_unsteady=forks.is_unsteady)
        every_job = missing.jobs(backend, round_.positions[backend.replicate])
        if forks.start_afresh(missing.groups(backend, (job for job in every_job if round_.has(job.sample)))):
            writer.flush()  # The rehearsals that were kept are about to be replaced.
            self._notices.say_afresh()
        self._budget.forget_episodes(backend.label)
        self.progress.spent_usd = self._budget.spent_usd - self._spent_before

    async def _play_judged(self, executor: Executor, backend: Backend, round_: Round, writer: Writer) -> None:
        """Under a limit, half of what is left is kept for the judge, and what it leaves is halved again."""
        budget, judge, study = self._budget, self._scoring.judge, self._plan.study
        self._count_again(backend, round_)
        if study.max_cost is None or not (judge and is_priced(judge.model.backend, study.prices)):
            await self._play_model(executor, backend, round_, writer)
            return
        ended = self._forks[backend].ended
        while True:
            budget.has_stopped, n_ended = False, len(ended)
            await self._judge(executor, writer)
            budget.held_back_usd = budget.left_usd / 2
            await self._play_model(executor, backend, round_, writer)
            if not budget.has_stopped or len(ended) == n_ended:
                return

    def _count_again(self, backend: Backend, round_: Round) -> None:
        """Episodes that were taken for done are to be played, since another arm parts from them."""
        if backend not in self.missing.records:
            return
        forks = self._forks[backend]
        for group in self._groups(backend, round_):
            for job in forks.to_play(group):
                if job.key not in self.missing:
                    self.progress.stored_before -= 1
                elif group.comparison and group.place in forks.rehearsals.unparted:
                    self.progress.played -= 1

    async def _is_decided_before(self, round_: Round, executor: Executor, writer: Writer) -> bool:
        if not (self._until and round_.drawn_before):
            return False
        await self._judge(executor, writer)
        writer.flush()
        return await in_thread(partial(is_settled, self._until, self._store, self._plan, round_.drawn_before))

    def _groups(self, backend: Backend, round_: Round) -> Iterator[Group]:
        """Yield the groups of a round that may have something to play. No other is looked up."""
        forks = self._forks[backend]
        jobs = self.missing.open_jobs(backend, round_.positions[backend.replicate])
        left = (job for job in jobs if round_.has(job.sample) and not forks.is_settled(job))
        return self.missing.groups(backend, left)

    async def _play_model(self, executor: Executor, backend: Backend, round_: Round, writer: Writer) -> None:
        forks = self._forks[backend]

        def keep(episode: Trajectory) -> None:
            self._keep(backend, writer, episode if episode.role == "ask" else forks.checked(episode))

        jobs = self._faults[backend].watching(forks.jobs(self._groups(backend, round_)))
        await executor.play(backend, self._first_crashes.watching(backend, jobs), keep)
        self.progress.spent_usd = self._budget.spent_usd - self._spent_before

    def _keep(self, backend: Backend, writer: Writer, trajectory: Trajectory) -> None:
        if trajectory.end_reason != "aborted":
            self._plan.builder.code.check_unchanged()
            self._plan.builder.commits.check_unmixed()
        self._watch.moved()
        self.progress.spent_usd = self._budget.spent_usd - self._spent_before
        if trajectory.role == "ask":
            return writer.write(trajectory)
        self._first_crashes.see(trajectory, partial(self._store_episode, writer))
        writer.check_room()
        self._server_checks.see(trajectory)
        self._faults[backend].see(trajectory)

    def _expect(self, estimate: CostEstimate | None) -> None:
        if estimate:
            self.progress.estimate = estimate
            if not estimate.is_ceiling:
                self._budget.expected_usd = self._spent_before + estimate.usd

    def _store_episode(self, writer: Writer, trajectory: Trajectory) -> None:
        writer.write(trajectory)
        self._expect(self._forecast.after(trajectory, writer))
        if trajectory.end_reason == "crashed":
            self.progress.crashes += 1
            self.progress.last_error = trajectory.error
        if trajectory.end_reason == "error" or trajectory.awaits_score:
            self.progress.errors += 1
            self.progress.last_error = trajectory.error
        elif trajectory.end_reason == "skipped":
            self.progress.skipped += 1
        elif trajectory.end_reason != "aborted":
            self.progress.played += 1
            self.progress.cut_short += trajectory.end_reason != "finished"
        self._on_progress(self.progress)
