"""Work out a study's arms and episodes, and check all that can be checked before any is played."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import ValidationError

from ...schema import Role, Task
from ...schema.base import digest, storable
from ...schema.design import Design
from ...schema.run import Planned
from ...traces.errors import UserError, log
from ..envs.base import Problem
from ..models import open_model
from ..models.base import Backend, Settings
from ..models.none import NoModel
from .arms import Arms, PlannedArm
from .asked import settings_of
from .environment import environment_options, load_environment
from .portions import afford
from .schedule import Schedule, check_design
from .study import Study, explained
from .tasks import Tasks

# `--aa` needs a seed that no one would pick for a study.
_REPEAT_SEED_OFFSET = 1_000_003


@dataclass(frozen=True)
class Job:
    """One episode to have."""

    arm: PlannedArm
    problem: Problem
    task: Task
    position: int
    sample: int
    seed: int
    role: Role
    design_id: str | None = None
    sides: str | None = None
    is_whole: bool | None = None

    def __post_init__(self) -> None:
        harness = self.arm.harness
        if (env := harness.env.for_task(self.problem)) is not harness.env:
            object.__setattr__(
                self, "arm", replace(self.arm, harness=replace(harness, env=env, _prepared={}))
            )

    @property
    def key(self) -> str:
        return digest(self.arm.record.arm_id, self.task.task_hash, self.sample, self.seed, self.role)

    @property
    def seed_name(self) -> str:
        return f"{self.seed}/{self.task.env}/{self.task.replicate}/{self.task.task_id}/{self.sample}"

    @property
    def planned(self) -> Planned:
        task, arm_id = self.task, self.arm.record.arm_id
        place = task.env, task.replicate, task.task_id, self.sample, self.role
        return Planned(self.key, arm_id, *place, self.design_id, self.sides, self.is_whole)


class Plan:
    def __init__(self, study: Study, like: "Plan | None" = None) -> None:
        """`like` lends its environment and models, which can take long to load."""
        check_design(study)
        self.study = study
        self.shard = _shard(study.shard or "1/1")
        self.env, env_code = self._loaded = like._loaded if like else load_environment(study)
        settings = [*Settings.model_fields, *settings_of("judge"), *settings_of("user")]
        self.builder = Arms(study, self.env, env_code, [*settings, *environment_options(env_code)])
        self.backends = like.backends if like else self._open_models()
        replicates = sorted({backend.replicate for backend in self.backends})
        self.tasks = {each: Tasks(self.env, each, study) for each in replicates}
        for tasks in self.tasks.values():
            self.builder.users.check_tasks(self.env, tasks.problems)
        self.schedule = Schedule(study, self.builder, self.backends, self.tasks) if study.has_design else None
        self.study = self.schedule.study if self.schedule else study
        arms_of = self.schedule.arms if self.schedule else self.builder.of
        self.arms = {backend: arms_of(backend) for backend in self.backends}
        per_task = sum(map(len, self.arms.values()))
        self.samples = (
            study.samples if self.schedule else afford(study, self.tasks.values(), per_task).samples
        )
        for name in sorted(study.vary.keys() | study.set.keys()):
            if not like and all(name in arm.inert for arms in self.arms.values() for arm in arms):
                log.warning(f"The component {name} cannot act in any arm of this study.")
        self._gold, self._chance = map(self.builder.control, ["gold", "chance"])

    @property
    def name(self) -> str:
        return self.study.name or self.env.name

    @cached_property
    def plan_id(self) -> str:
        arms = [(arm.record.arm_id, backend.replicate) for backend, each in self.arms.items() for arm in each]
        tasks = [task_hash for each in self.tasks.values() for task_hash in each.hashes]
        design = [self.schedule.identity] if self.schedule else []
        return digest(
            arms, self._gold.record.arm_id, tasks, self.samples, self.study.seed, self.study.aa, *design
        )

    @cached_property
    def designs(self) -> dict[Backend, Design]:
        return self.schedule.records(self.plan_id, self.env.name) if self.schedule else {}

    @property
    def every_arm(self) -> list[PlannedArm]:
        return [*(arm for arms in self.arms.values() for arm in arms), self._gold, self._chance]

    @property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each factor in their declared order, which decides its baseline."""
        arms = [arm.record for each in self.arms.values() for arm in each]
        played: dict[str, dict[str, None]] = defaultdict(dict)
        for arm in arms:
            labels = {name: getattr(arm, name) for name in ("model", "strategy", "scaffold", "backend")}
            for name, level in (arm.components | labels).items():
                played[name][level] = None
        return self.builder.switches | {name: [*each] for name, each in played.items() if len(each) > 1}

    def jobs(self, backend: Backend | None, positions: Iterable[int] | None = None) -> Iterator[Job]:
        """A model's episodes, or with none the controls. A task's arms come together, to share work.

        `positions` picks a model's tasks, and their order.
        """
        if backend is None:
            yield from self._controls()
            return
        arms, seed, tasks = self.arms[backend], self.study.seed, self.tasks[backend.replicate]
        if self.schedule:  # It has an order of its own, and no rounds.
            if design := self.designs.get(backend):
                for position, sample, arm, sides, is_whole in self.schedule.turns[backend]:
                    place = design.design_id, sides, is_whole
                    yield Job(arm, *tasks[position], position, sample, seed, "study", *place)
            return
        for position in range(len(tasks)) if positions is None else positions:
            problem, task = tasks[position]
            for sample in range(self.samples):
                for arm in arms:
                    yield Job(arm, problem, task, position, sample, seed, "study")
                if self.study.aa:
                    yield Job(arms[0], problem, task, position, sample, seed + _REPEAT_SEED_OFFSET, "repeat")

    def _controls(self) -> Iterator[Job]:
        for tasks in self.tasks.values():
            for position, problem in enumerate(tasks.problems):
                if problem.skip is None and self.env.gold(problem) is not None:
                    yield Job(self._gold, *tasks[position], position, 0, 0, "gold")
                if problem.skip is None and self.env.chance(problem) is not None:
                    yield Job(self._chance, *tasks[position], position, 0, 0, "chance")

    def open_model(self, model: str | Backend) -> Backend:
        try:
            settings = Settings.model_validate(self.study.set)
        except ValidationError as error:
            raise explained(error, Settings) from None
        return open_model(model, self.study.folder, settings)

    def _open_models(self) -> list[Backend]:
        study = self.study
        if not (study.models or study.agent):
            raise UserError(
                "This study names no model. Add --model with a .gguf file, hf:REPO/FILE or openai:MODEL@URL."
            )
        opened = [*map(self.open_model, study.models)] or [NoModel()]
        distinct = {digest(backend.identity, backend.replicate): backend for backend in reversed(opened)}
        backends = [backend for backend in opened if backend in distinct.values()]
        if study.model_label and len({digest(backend.identity) for backend in backends}) > 1:
            raise UserError(
                "--model-label names one model, and this study has several. Run them one at a time."
            )
        _label_apart(backends, study.model_label)
        priced = study.prices.keys() & {backend.label for backend in backends}
        if study.prices and not priced:
            log.warning(
                f"prices names {', '.join(study.prices)}, and this run's model is {backends[0].label}."
            )
        if study.max_cost is not None and not (priced or any(each.list_price() for each in backends)):
            raise UserError(
                f'--max-cost needs prices. Add to the study file: prices."{backends[0].label}" = '
                "{ input = 0.15, output = 0.6 }, in dollars for a million tokens."
            )
        return backends


def _shard(spelled: str) -> range:
    """The positions of its tasks."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", spelled)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"The shard {spelled!r} is not I/N with I from 1 to N. Try --shard 1/2.")
    return range(int(match[1]) - 1, sys.maxsize, int(match[2]))


def _label_apart(backends: Sequence[Backend], label: str | None) -> None:
    """Two models with one name, such as two folders' model.gguf, must not show as one."""
    identities: dict[str, list[str]] = {}
    for backend in backends:
        name = storable(label or backend.label)
        known = identities.setdefault(name, [])
        if (identity := digest(backend.identity)) not in known:
            known.append(identity)
        backend.label = f"{name}#{known.index(identity) + 1}" if known.index(identity) else name
