"""Play a stored episode again from one of its steps, with something changed."""

import json
import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace

from ..schema import Run, Step, Trajectory
from ..schema.base import digest, new_id, storable
from ..traces import Store
from ..traces.errors import UserError, log
from .concurrency import complete
from .envs.base import Session
from .episode import Episode, Place
from .harness import Harness, Scene
from .jobs import play_job
from .loop import CallTools, Generate
from .messages import Action, Reply, Result
from .origins import Origin, find_origin
from .plan import Job
from .running import opened, surroundings
from .strategies.base import Segment
from .study import Study

RESAMPLING_TEMPERATURE = 0.7


@dataclass(frozen=True)
class Change:
    """What is different from one step on."""

    step: int = 0
    set: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    action: str | None = None
    observation: str | None = None
    seed: int | None = None

    def __str__(self) -> str:
        others = {name: value for name, value in vars(self).items() if name not in ("step", "set")}
        return ", ".join(
            f"{name}={value}" for name, value in (self.set | others).items() if value is not None
        )


@dataclass
class Replaying(Episode):
    """Up to the last change, replies are the recorded ones, and the tools must answer as they did."""

    original: Trajectory
    changes: Sequence[tuple[Place, Change, Harness]]

    def scene(self, number: int, segment: Segment, opening: Result | None) -> Scene:
        begun = [(place, harness) for place, _, harness in self.changes if place.segment <= number]
        changes = {place.step if place.segment == number else 0: harness for place, harness in begun}
        return replace(super().scene(number, segment, opening), changes=changes)

    async def provide(
        self, need: Generate | CallTools, session: Session, place: Place
    ) -> Reply | list[Result]:
        start, change, harness = self.changes[-1]
        recorded = dict(zip(places(self.original), self.original.steps, strict=True)).get(place)
        if isinstance(need, Generate):
            if place < start:
                return self._recorded_reply(recorded, need.attempt)
            if place == start and need.view.note is None and recorded and change.action is not None:
                action = Action(answer=change.action, thought=recorded.thought, text=change.action)
                return harness.dialect.say(action, need.view)
            if place == start and change.observation is not None and change.action is None:
                return self._recorded_reply(recorded, need.attempt)
            return await self.answer(need)
        results = await super().provide(need, session, place)
        assert isinstance(results, list)
        for where, each, _ in self.changes:
            if where == place and each.observation is not None:
                results = [
                    replace(result, text="" if n else each.observation) for n, result in enumerate(results)
                ]
        if (
            place < start
            and recorded
            and storable("\n".join(result.text for result in results)) != recorded.observation
        ):
            raise self._unrestorable(f"{recorded.action} now gives another result")
        return results

    def _recorded_reply(self, step: Step | None, number: int) -> Reply:
        if step is None or number >= len(step.attempts):
            raise self._unrestorable("its replies no longer lead to the same steps")
        attempt = step.attempts[number]
        usage = attempt.model_dump(
            include={"prompt_tokens", "completion_tokens", "reused_tokens", "cost_usd"}
        )
        seconds = step.timing.model_s and step.timing.model_s / len(step.attempts)
        # An accepted reply that has a successor was a draft, which most often ends at a token limit.
        cut = attempt.verdict == "truncated" or (
            attempt.verdict == "accepted" and number + 1 < len(step.attempts)
        )
        return Reply(
            attempt.reply, truncated=cut, seconds=seconds, served_by=attempt.served_by, shared=True, **usage
        )

    def _unrestorable(self, why: str) -> UserError:
        step = self.changes[-1][1].step
        return UserError(
            f"The episode cannot be restored to step {step}: {why}. Replay it from an earlier step."
        )


def places(trajectory: Trajectory) -> list[Place]:
    first: dict[int, int] = {}
    return [
        Place(step.segment, n - first.setdefault(step.segment, n)) for n, step in enumerate(trajectory.steps)
    ]


def replay(
    store: Store,
    trajectory_id: str,
    change: Change | None = None,
    *,
    study: Study | None = None,
    side_effects: bool = False,
) -> Trajectory:
    """Store and return the replay. `study` stands in for one that was made of Python objects."""
    original = store.get(trajectory_id)
    return _replay_all(store, original, [change or Change()], study, side_effects, {})[0]


def blame(
    store: Store,
    trajectory_id: str,
    *,
    replays: int = 12,
    study: Study | None = None,
    side_effects: bool = False,
) -> str:
    """Resample each of the model's steps, and return the id of these replays in the SQL view `blame`."""
    original, blame_id, warmer = store.get(trajectory_id), new_id(), {}
    if original.solved is None:
        raise UserError(
            f"{original.trajectory_id} has no outcome ({original.end_reason}). Blame a scored episode."
        )
    if original.arm.components.get("temperature") == "0" and not all(
        each.temperature for each in original.arm.modules
    ):
        log.info(
            "This arm decodes greedily and would repeat itself, so replays sample at temperature "
            f"{RESAMPLING_TEMPERATURE}."
        )
        warmer = {"temperature": str(RESAMPLING_TEMPERATURE)}
    steps = [number for number, step in enumerate(original.steps) if step.source == "model"]
    changes = [
        Change(step, warmer, seed=secrets.randbits(62)) for step in steps or [0] for _ in range(replays)
    ]
    _replay_all(store, original, changes, study, side_effects, {"blame_id": blame_id})
    return blame_id


def _replay_all(
    store: Store,
    original: Trajectory,
    changes: Sequence[Change],
    study: Study | None,
    side_effects: bool,
    metadata: dict[str, str],
) -> list[Trajectory]:
    """The changes all name the same model."""
    inherited = [Change(**each) for each in json.loads(original.metadata.get("replay_changes", "[]"))]
    model = next((each.model for each in reversed([*inherited, changes[0]]) if each.model), None)
    for change in changes:
        _check(original, change)
    origin = find_origin(store, original, study, model)
    with closing(origin.plan.env) as env:
        if (
            env.side_effects
            and not side_effects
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
    where, played = places(original) or [Place(0, 0)], []
    prepared = [(chain, origin.jobs_after(chain)) for chain in chains]
    backend, study = origin.backend, origin.plan.study
    await backend.prepare({jobs[-1].arm.constraint for _, jobs in prepared if jobs[-1].arm.constraint})
    record = Run(
        study=origin.study_name,
        command="replay",
        config=study.config(),
        environment=surroundings(origin.plan),
    )

    def keep(trajectory: Trajectory) -> None:
        if trajectory.end_reason != "aborted":
            writer.write(trajectory)
            played.append(trajectory)

    async def play(each: tuple[Sequence[Change], list[Job]]) -> None:
        chain, jobs = each
        changes = [
            (where[change.step], change, job.arm.harness) for change, job in zip(chain, jobs, strict=True)
        ]
        job, first = jobs[-1], origin.job.arm
        episode = Replaying(
            first.harness,
            first.strategy,
            job.problem,
            job.seed_name,
            lambda need: model.ask(need.request),
            original,
            changes,
        )
        about = {
            "replay_of": original.trajectory_id,
            "replay_step": str(chain[-1].step),
            "replay_change": str(chain[-1]),
            "replay_changes": json.dumps([*map(asdict, chain)]),
            "replay_key": origin.job.key,
        }
        await play_job(
            job,
            episode,
            keep,
            episode_key=digest(new_id()),
            weights=backend.weights,
            metadata=metadata | about,
        )

    with store.writer(record) as writer:
        async with opened(backend, study) as model:
            await model.scheduler.play_all(prepared, play)
    return played
