"""Play a stored episode again from one of its steps, with something changed."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict

from ....schema import Arm, Step, Trajectory
from ....schema.base import digest, new_id
from ....schema.run import Run
from ....traces import Store
from ....traces.errors import UserError, log
from ....traces.store import StoreLike, as_store
from ....traces.store.writer import Writer
from ...concurrency import complete
from ...loop.components import spell
from ...loop.request_fields import OMIT
from ...study.plan import Job
from ...study.replay_needs import replay_needs
from ...study.study import Study, config_of
from ..episode import play_job
from ..executor import pool_with, surroundings
from .change import Change
from .origins import Origin, find_origin, study_of
from .restoring import restored

RESAMPLING_TEMPERATURE = "0.7"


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
) -> Trajectory:
    """Store and return the replay, in which what is given is different from `step` on.

    `study` stands in for one that was made of Python objects.
    """
    store = as_store(store)
    values = {name: spell(value) for name, value in (set or {}).items()}
    change = Change(step, values, model, action, observation, seed)
    original = store.get(trajectory_id)
    return _replay_all(store, original, [change], study_of(store, original, study), allow_side_effects, {})[0]


def blame(
    store: StoreLike,
    trajectory_id: str,
    *,
    replays: int = 12,
    study: Study | None = None,
    allow_side_effects: bool = False,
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
    study = study_of(store, original, study)
    warmer = _loosened(original) if study.agent else _warmed(original.arm)
    if RESAMPLING_TEMPERATURE in warmer.values():
        log.info(
            "This arm decodes greedily and would repeat itself, so replays sample at temperature "
            f"{RESAMPLING_TEMPERATURE}."
        )
    steps = [number for number, step in enumerate(original.steps) if step.source == "model"]
    changes = [
        Change(step, warmer, seed=secrets.randbits(62)) for step in steps or [0] for _ in range(replays)
    ]
    _replay_all(store, original, changes, study, allow_side_effects, {"blame_id": blame_id})
    return blame_id


def _warmed(arm: Arm) -> dict[str, str]:
    is_sent = "temperature" not in arm.adjustments and "request.temperature" not in arm.components
    is_greedy = arm.components.get("temperature") == "0" and not all(each.temperature for each in arm.modules)
    return {"temperature": RESAMPLING_TEMPERATURE} if is_sent and is_greedy else {}


def _loosened(episode: Trajectory) -> dict[str, str]:
    """What keeps an outside agent from repeating itself. A local model is greedy by default."""
    asked = [episode.request(number) or {} for number, step in enumerate(episode.steps) if step.attempts]
    unsaid = 0 if episode.weights else None
    values = (
        {"request.temperature": RESAMPLING_TEMPERATURE}
        if any(each.get("temperature", unsaid) == 0 for each in asked)
        else {}
    )
    return values | ({"request.seed": OMIT} if any("seed" in each for each in asked) else {})


def _replay_all(
    store: Store,
    original: Trajectory,
    changes: Sequence[Change],
    study: Study,
    allow_side_effects: bool,
    metadata: dict[str, str],
) -> list[Trajectory]:
    """The changes all name the same model."""
    inherited = [Change(**each) for each in json.loads(original.metadata.get("replay_changes", "[]"))]
    model = next((each.model for each in reversed([*inherited, changes[0]]) if each.model), None)
    for change in changes:
        _check(original, change)
    if study.agent:
        _check_for_agent(changes[0], allow_side_effects)
    origin = find_origin(original, study, model)
    with closing(origin.plan.env) as env:
        if (
            env.side_effects
            and not allow_side_effects
            and (tools := [tool.name for tool in env.tools if tool.mutates])
        ):
            raise UserError(
                f"A replay would call real tools again, and these may have side effects: {', '.join(tools)}. "
                "If that is safe, add --allow-side-effects."
            )
        chains = [[*_still_holding(inherited, change.step), change] for change in changes]
        return complete(_play(store, origin, original, chains, metadata))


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


def _check_for_agent(change: Change, allow_side_effects: bool) -> None:
    if change.observation is not None:
        raise UserError("An agent passes on its tools' results itself, so --observation cannot act.")
    if not allow_side_effects:
        raise UserError(
            "A replay starts the agent again, and its tools run again. "
            "If that is safe, add --allow-side-effects."
        )


def _still_holding(inherited: Sequence[Change], step: int) -> list[Change]:
    """A replay of a replay keeps its arm, and the observations that it put in place before that step."""
    return [
        each if each.step < step else Change(step, each.set, each.model, seed=each.seed) for each in inherited
    ]


async def _play(
    store: Store,
    origin: Origin,
    original: Trajectory,
    chains: Sequence[Sequence[Change]],
    metadata: dict[str, str],
) -> list[Trajectory]:
    played: list[Trajectory] = []
    prepared = [(chain, origin.jobs_after(chain)) for chain in chains]
    backend, study = origin.backend, origin.plan.study

    async def play(each: tuple[Sequence[Change], list[Job]]) -> None:
        chain, jobs = each
        episode, check = restored(original, origin.job, chain, jobs, pool)

        def keep(trajectory: Trajectory) -> None:
            if trajectory.role == "ask":
                writer.write(trajectory)
            elif trajectory.end_reason != "aborted":
                if trajectory.end_reason != "error":
                    check()
                writer.write(trajectory)
                played.append(trajectory)

        about = {
            "replay_of": original.trajectory_id,
            "replay_step": str(chain[-1].step),
            "replay_change": str(chain[-1]),
            "replay_changes": json.dumps([*map(asdict, chain)]),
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

    async with pool_with("agent", backend, study, [jobs[-1].arm.constraint for _, jobs in prepared]) as pool:
        environment = surroundings(origin.plan)
        record = Run(
            study=origin.study_name,
            command="replay",
            config=config_of(study),
            environment=environment,
            replay_needs=replay_needs(origin.plan, store),
        )
        with Writer(store, record) as writer:
            await pool["agent"].scheduler.play_all(prepared, play)
    return played
