"""Play a stored episode again from one of its steps, with something changed."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ....schema import Arm, Step, Trajectory
from ....schema.base import digest, new_id
from ....schema.label import CONVERSATION
from ....schema.run import Run
from ....traces import Store
from ....traces.credentials import note_folder
from ....traces.errors import UserError, log
from ....traces.redaction import Restorer, require_secrets
from ....traces.store import StoreLike, as_store
from ....traces.store.replayability import Replayability, ReplayNeeds
from ....traces.store.writer import Writer
from ....traces.wire.rewriting import OMIT
from ...agents.loop.components import spell
from ...agents.outside import OutsideAgent
from ...boundary.prices import require_prices
from ...concurrency import complete
from ...models.base import Backend
from ...study.plan import Job, Plan
from ...study.replay_needs import replay_needs
from ...study.stored import Findings, config_of, study_from
from ...study.study import Study
from ..episode import episode_of, play_job
from ..executor import pool_with, surroundings
from .playback import Change, Playback

RESAMPLING_TEMPERATURE = "0.7"


@dataclass(frozen=True)
class Origin:
    """The plan and the job that played a stored episode."""

    plan: Plan
    job: Job
    own_backend: Backend
    backend: Backend
    """This model plays from the changed step on."""

    def jobs_after(self, changes: Sequence[Change]) -> list[Job]:
        """Return the episode's job as it stands after each change."""
        job, backend = replace(self.job, role="replay"), self.own_backend
        jobs = []
        for change in changes:
            if change.model:
                backend = self.backend
            arm = self.plan.builder.changed(job.arm, backend, change.set)
            job = replace(job, arm=arm, seed=job.seed if change.seed is None else change.seed)
            jobs.append(job)
        return jobs


def replay(
    store: StoreLike,
    trajectory_id: str,
    *,
    step: int = 0,
    set: Mapping[str, object] | None = None,
    model: str | None = None,
    action: str | None = None,
    observation: str | None = None,
    seed: int | None = None,
    study: Study | None = None,
    allow_side_effects: bool = False,
    max_cost: float | None = None,
) -> Trajectory:
    """Store and return the replay, in which what is given is different from `step` on.

    `study` stands in for one that was made of Python objects, and `max_cost` for the study's limit.
    """
    store = as_store(store)
    values = {name: spell(value) for name, value in (set or {}).items()}
    change = Change(step, values, model, action, observation, seed)
    stored, study = _read(store, store.get(trajectory_id), study, max_cost)
    return _replay_all(store, stored, [change], study, allow_side_effects, {})[0]


def blame(
    store: StoreLike,
    trajectory_id: str,
    *,
    replays: int = 12,
    study: Study | None = None,
    allow_side_effects: bool = False,
    max_cost: float | None = None,
) -> str:
    """Resample each of the model's steps, and return the id of these replays in the SQL view `blame`."""
    store = as_store(store)
    if replays < 1:
        raise UserError(f"replays cannot be {replays}. Give how often to play each step anew.")
    original, blame_id = store.get(trajectory_id), new_id()
    if original.solved is None:
        raise UserError(
            f"{original.trajectory_id} has no outcome ({original.end_reason}). Blame a scored episode."
        )
    stored, study = _read(store, original, study, max_cost)
    resampling = _agent_resampling(original) if study.agent else _loop_resampling(original.arm)
    if RESAMPLING_TEMPERATURE in resampling.values():
        log.info(
            "This arm decodes greedily and would repeat itself, so replays sample at temperature "
            f"{RESAMPLING_TEMPERATURE}."
        )
    steps = [number for number, step in enumerate(original.steps) if step.source == "model"]
    changes = [
        Change(step, resampling, seed=secrets.randbits(62)) for step in steps or [0] for _ in range(replays)
    ]
    _replay_all(store, stored, changes, study, allow_side_effects, {"blame_id": blame_id})
    return blame_id


def _loop_resampling(arm: Arm) -> dict[str, str]:
    """Choose the settings that keep the built-in loop from repeating itself."""
    is_sent = "temperature" not in arm.adjustments and "request.temperature" not in arm.components
    is_greedy = arm.components.get("temperature") == "0" and not all(each.temperature for each in arm.modules)
    return {"temperature": RESAMPLING_TEMPERATURE} if is_sent and is_greedy else {}


def _agent_resampling(episode: Trajectory) -> dict[str, str]:
    """Choose the settings that keep an outside agent from repeating itself."""
    requests = [episode.request(number) or {} for number, step in enumerate(episode.steps) if step.attempts]
    default_temperature = 0 if episode.weights else None  # A local model is greedy by default.
    settings = {}
    if any(request.get("temperature", default_temperature) == 0 for request in requests):
        settings["request.temperature"] = RESAMPLING_TEMPERATURE
    if any("seed" in request for request in requests):
        settings["request.seed"] = OMIT
    return settings


def _read(
    store: Store, episode: Trajectory, given: Study | None, max_cost: float | None
) -> tuple[Replayability, Study]:
    """Rebuild the study that played an episode, or refuse to replay it."""
    stored = store.query(lambda connection: Replayability.read(connection, store.path, episode))
    if refusal := stored.refusal(has_study=given is not None):
        raise UserError(refusal)
    note_folder(Path(stored.config.get("folder", ".")))
    study = given or study_from(Restorer().value(stored.config))
    require_secrets([study.agent, study.set])
    return stored, study if max_cost is None else study.updated(max_cost=max_cost)


def _find_origin(stored: Replayability, study: Study, model: str | None) -> Origin:
    episode = stored.episode
    # Which arms a task meets in a design, and whether it is played at all, can depend on the other tasks.
    is_drawn = study.has_design or study.budget
    findings = Findings.model_validate(stored.config)
    # The page of an old run cannot tell which files are missing, so its replay asks for no other model.
    if not stored.needs:
        own = [each for each in study.models if str(stored.model_label) in str(each)]
        study = study.updated(models=own or study.models)
    plan = Plan(study if is_drawn else study.updated(only=[episode.task.task_id]), findings)
    key = episode.metadata.get("replay_key", episode.episode_key)
    for backend in plan.backends:
        for job in plan.jobs(backend):
            if job.key == key or _succeeds(job, episode):
                if job.key != key:
                    log.warning(
                        "Another version of whyloop played this episode, so more than your change may "
                        "differ. To be sure, also replay it with no change."
                    )
                return Origin(plan, job, backend, plan.open_model(model) if model else backend)
    plan.env.close()
    cause = stored.changed_file or "its code, prompts, model or data have changed since it was played"
    raise UserError(
        f"This episode cannot be restored, as {cause}. Run its study again, and replay the new episode."
    )


def _succeeds(job: Job, episode: Trajectory) -> bool:
    """Tell whether a job is today's form of an episode from another version, in which arms had other ids."""
    old, new = episode.arm, job.arm.record
    return (
        old.fingerprints.get("versions") != new.fingerprints.get("versions")
        and (episode.task.task_hash, episode.task.replicate) == (job.task.task_hash, job.task.replicate)
        and (episode.sample, episode.role) == (job.sample, job.role)
        and (old.model, old.strategy, old.tags) == (new.model, new.strategy, new.tags)
        and old.components.items() <= new.components.items()
    )


def _replay_all(
    store: Store,
    stored: Replayability,
    changes: Sequence[Change],
    study: Study,
    allow_side_effects: bool,
    metadata: dict[str, str],
) -> list[Trajectory]:
    """Play a replay for each change. The changes all name the same model."""
    original = Restorer().episode(stored.episode)
    inherited = [Change(**each) for each in json.loads(original.metadata.get("replay_changes", "[]"))]
    model = next((each.model for each in reversed([*inherited, changes[0]]) if each.model), None)
    for change in changes:
        _check(original, change)
        if study.agent:
            _check_for_agent(stored, change)
    origin = _find_origin(stored, study, model)
    with closing(origin.plan.env):
        if study.max_cost is not None:
            require_prices([origin.backend, *origin.plan.builder.users.backends], study.prices)
        needs = replay_needs(origin.plan, store)
        tools = ReplayNeeds(**needs).side_effects(has_agent=bool(study.agent))
        if tools and not allow_side_effects:
            raise UserError(
                f"A replay would run these again, and they may have side effects: {', '.join(tools)}. "
                "If that is safe, add --allow-side-effects."
            )
        record = Run(
            study=study.name,
            command="replay",
            config=config_of(origin.plan.study, origin.plan.findings),
            environment=surroundings(origin.plan),
            replay_needs=needs,
        )
        chains = [[*_still_holding(inherited, change.step), change] for change in changes]
        return complete(_play(store, record, origin, original, chains, metadata))


def _check(original: Trajectory, change: Change) -> None:
    if not 0 <= change.step < max(1, len(original.steps)):
        raise UserError(f"The episode has steps 0 to {len(original.steps) - 1}, and no step {change.step}.")
    step = original.steps[change.step] if original.steps else Step(source="harness")
    if change.action is not None and step.source != "model":
        raise UserError(
            f"Step {change.step} is not the model's, so it has no action to change. Choose another."
        )
    if (
        change.observation is not None
        and change.action is None
        and not any(c.result is not None for c in step.tool_calls)
    ):
        raise UserError(
            f"Step {change.step} ran no tool, so it has no observation to change. Choose another."
        )


def _check_for_agent(stored: Replayability, change: Change) -> None:
    if change.observation is not None:
        raise UserError("An agent passes on its tools' results itself, so --observation cannot act.")
    if change.step and stored.leaves_history_at_server:
        raise UserError("This agent leaves its history at the server, so replay it from --step 0.")


def _still_holding(inherited: Sequence[Change], step: int) -> list[Change]:
    """A replay of a replay keeps its arm, and the observations that it put in place before that step."""
    return [
        each if each.step < step else Change(step, each.set, each.model, seed=each.seed) for each in inherited
    ]


async def _play(
    store: Store,
    record: Run,
    origin: Origin,
    original: Trajectory,
    chains: Sequence[Sequence[Change]],
    metadata: dict[str, str],
) -> list[Trajectory]:
    played: list[Trajectory] = []
    prepared = [(chain, origin.jobs_after(chain)) for chain in chains]
    backend, study = origin.backend, origin.plan.study
    said = json.loads(original.metadata.get(CONVERSATION, "[]")) if origin.job.arm.user else []

    async def play(each: tuple[Sequence[Change], list[Job]]) -> None:
        chain, jobs = each
        playback = Playback(original, chain, [job.arm.agent for job in (origin.job, *jobs)])
        # A switch that an agent applies itself cannot change on the way, so it has its last value throughout.
        if isinstance(agent := jobs[-1].arm.agent, OutsideAgent):
            agent.habits.recall(original)
        episode = episode_of(jobs[-1], pool, playback, said=said)
        episode.agent_at = playback.agent_at

        def keep(trajectory: Trajectory) -> None:
            if trajectory.role == "ask":
                writer.write(trajectory)
            elif trajectory.end_reason != "aborted":
                if trajectory.end_reason != "error":
                    playback.check()
                writer.write(trajectory)
                played.append(trajectory)

        about = {
            "replay_of": original.trajectory_id,
            "replay_step": str(chain[-1].step),
            "replay_change": str(chain[-1]),
            "replay_changes": json.dumps([asdict(change) for change in chain]),
            "replay_key": origin.job.key,
        }
        await play_job(
            jobs[-1],
            episode,
            keep,
            episode_key=digest(new_id()),
            weights=backend.weights,
            metadata=metadata | about,
        )

    async with pool_with(
        "agent", backend, study, [jobs[-1].arm.agent.constraint for _, jobs in prepared]
    ) as pool:
        with Writer(store, record) as writer:
            await pool.play_all(prepared, play)
    if len(played) < len(prepared):
        raise UserError(
            f"Stopped at a cost limit of ${study.max_cost:g}, with {len(played)} of {len(prepared)} replays "
            "played. Give a higher --max-cost."
        )
    return played
