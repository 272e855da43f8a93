"""Work out a study's arms and episodes, and check all that can be checked before any is played."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pydantic import ValidationError

from ...schema import Role, Task
from ...schema.base import digest, storable
from ...schema.run import Design, Planned
from ...traces.errors import UserError, log
from ..boundary.auxiliary import settings_of
from ..boundary.prices import check_limit_can_hold
from ..boundary.record import Record
from ..commands.frozen import FrozenCommand
from ..envs.base import Problem
from ..models import open_model
from ..models.base import Backend, Settings
from ..models.hosting import AS_ASKED, NoModel
from .arms import ArmBuilder, PlannedArm
from .environment import environment_options, load_environment
from .halves import Halves
from .schedule import FullGrid, Schedule, Screen
from .stored import Findings
from .study import Study, explained
from .tasks import Tasks

# `--aa` needs a seed that no one would pick for a study.
_REPEAT_SEED_OFFSET = 1_000_003

Place = tuple[int, int]
"""A task's position in the plan, and a sample."""


@dataclass
class Job:
    """An episode that a plan wants."""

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
    record: Record | None = None
    """The replies that it may reuse, and to which it adds its own."""

    @cached_property
    def key(self) -> str:
        return digest(self.arm.record.arm_id, self.task.task_hash, self.sample, self.seed, self.role)

    @property
    def place(self) -> Place:
        return self.position, self.sample

    @property
    def seed_name(self) -> str:
        return f"{self.seed}/{self.task.env}/{self.task.replicate}/{self.task.task_id}/{self.sample}"

    @property
    def planned(self) -> Planned:
        task, arm_id = self.task, self.arm.record.arm_id
        place = task.env, task.replicate, task.task_id, self.sample, self.role
        return Planned(self.key, arm_id, *place, self.design_id, self.sides, self.is_whole)


class Plan:
    has_run = False
    """The agent has played here in an earlier plan, so crashes and errors are no sign of a wrong setup."""

    def __init__(
        self,
        study: Study,
        findings: Findings | None = None,
        *,
        like: "Plan | None" = None,
        frozen: FrozenCommand | None = None,
    ) -> None:
        """`like` lends its environment, models and code. `frozen` has another machine's snapshots."""
        study.check()
        self.study = study
        self.shard = study.shard_positions()
        self.env, env_code = self._loaded = like._loaded if like else load_environment(study)
        settings = [*Settings.model_fields, *settings_of("judge"), *settings_of("user")]
        settings += [*settings_of("reflector"), *environment_options(env_code)]
        self.builder = ArmBuilder(study, self.env, env_code, settings, like.builder if like else frozen)
        self.builder.commits.ids |= findings.commits if findings else {}
        self.backends = like.backends if like else self._open_models()
        replicates = sorted({backend.replicate for backend in self.backends})
        self.tasks = {each: Tasks(self.env, each, study) for each in replicates}
        for tasks in self.tasks.values():
            self.builder.users.check_tasks(self.env, tasks.problems)
        schedule = _schedule_of(study)
        self.schedule = schedule(study, findings or Findings(), self.builder, self.backends, self.tasks)
        self.arms = self.schedule.arms
        self.findings = self.schedule.findings.model_copy(update={"commits": self.builder.commits.ids})
        self.standings = self.schedule.standings
        self._gold = self.builder.control("gold")
        self._chance = self.builder.control("chance")
        for name in sorted(study.vary.keys() | study.set.keys()):
            if not like and all(name in arm.agent.inert for arms in self.arms.values() for arm in arms):
                log.warning(f"The component {name} cannot act in any arm of this study.")

    @property
    def name(self) -> str:
        return self.study.name or self.env.name

    @cached_property
    def plan_id(self) -> str:
        arms = [(arm.record.arm_id, backend.replicate) for backend, each in self.arms.items() for arm in each]
        tasks = [task_hash for each in self.tasks.values() for task_hash in each.hashes]
        study, schedule = self.study, self.schedule
        gold = self._gold.record.arm_id
        return digest(arms, gold, tasks, schedule.samples, study.seed, study.aa, *schedule.identity)

    @cached_property
    def designs(self) -> dict[Backend, Design]:
        return self.schedule.records(self.plan_id, self.env.name)

    @property
    def every_arm(self) -> list[PlannedArm]:
        return [*(arm for arms in self.arms.values() for arm in arms), self._gold, self._chance]

    @property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each factor are in their declared order, which decides its baseline."""
        arms = [arm.record for each in self.arms.values() for arm in each]
        played: dict[str, dict[str, None]] = defaultdict(dict)
        for arm in arms:
            labels = {name: getattr(arm, name) for name in ("model", "strategy", "scaffold", "backend")}
            for name, level in (arm.components | labels).items():
                played[name][level] = None
        return self.builder.switches | {name: list(each) for name, each in played.items() if len(each) > 1}

    def jobs(self, backend: Backend | None, positions: Iterable[int] | None = None) -> Iterator[Job]:
        """Yield a model's episodes, or with none the controls. `positions` picks the tasks of a round."""
        if backend is None:
            yield from self._controls()
            return
        tasks = self.tasks[backend.replicate]
        design_id = self.designs[backend].design_id if backend in self.designs else None
        task_at = lru_cache(maxsize=1)(tasks.__getitem__)  # The arms of a task mostly follow each other.
        for position, sample, arm, role, sides, is_whole in self.schedule.assignments(backend, positions):
            problem, task = task_at(position)
            seed = self.study.seed + _REPEAT_SEED_OFFSET if role == "repeat" else self.study.seed
            yield Job(arm, problem, task, position, sample, seed, role, design_id, sides, is_whole)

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
        backend = open_model(model, self.study.folder, settings)
        backend.is_vouched_for = settings.pinned
        return backend

    def _open_models(self) -> list[Backend]:
        study = self.study
        if not (study.models or study.agent):
            raise UserError(
                "This study names no model. Add --model with hf:OWNER/REPO, a .gguf file or openai:MODEL@URL."
            )
        opened = [self.open_model(model) for model in study.models or [NoModel()]]
        distinct = {digest(backend.identity, backend.replicate): backend for backend in reversed(opened)}
        backends = [backend for backend in opened if backend in distinct.values()]
        if study.model_label and len({digest(backend.identity) for backend in backends}) > 1:
            raise UserError(
                "--model-label names one model, and this study has several. Run them one at a time."
            )
        _label_apart(backends, study.model_label)
        priced = study.prices.keys() & {backend.label for backend in backends}
        if study.prices and not priced and all(each.label != AS_ASKED for each in backends):
            log.warning(
                f"prices names {', '.join(study.prices)}, and this run's model is {backends[0].label}."
            )
        if study.max_cost is not None and not study.judge:  # A run checks all of them, with its judge.
            check_limit_can_hold([*backends, *self.builder.users.backends], study.prices)
        return backends


def _schedule_of(study: Study) -> type[Schedule]:
    if study.commit_range:
        return Halves
    return Screen if study.has_design else FullGrid


def _label_apart(backends: Sequence[Backend], label: str | None) -> None:
    """Two models with one name, such as two folders' model.gguf, must not show as one."""
    identities: dict[str, list[str]] = {}
    for backend in backends:
        name = storable(label or backend.label)
        known = identities.setdefault(name, [])
        if (identity := digest(backend.identity)) not in known:
            known.append(identity)
        backend.label = f"{name}#{known.index(identity) + 1}" if known.index(identity) else name
