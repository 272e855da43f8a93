"""Deal a study's tasks or samples into rounds, so that it can stop between two."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

from ...traces import Store
from ...traces.errors import UserError
from ...traces.store.sql import literal
from ..study.plan import Plan

Until = Callable[..., object]
"""`until(store, where=SQL)` returns those episodes' verdicts, or something false while any is open."""

# A round fills a model's batch. The boundary in queries/stopping.sql is made for a look after each tenth.
_SMALLEST_ROUND = 20
_LOOKS = 10


@dataclass(frozen=True)
class Round:
    positions: Mapping[int, Sequence[int]]
    """The round's tasks, by replicate."""
    samples: range | None = None
    """The round's samples of each task, unless it has all."""
    drawn_before: str | None = None
    """A SQL condition for the episodes of all earlier rounds."""

    def has(self, sample: int) -> bool:
        return self.samples is None or sample in self.samples


def single_round(plan: Plan) -> list[Round]:
    return [Round({replicate: range(len(tasks)) for replicate, tasks in plan.tasks.items()})]


def check_decidable(plan: Plan) -> None:
    if plan.study.shard:
        raise UserError(
            "--until-decided judges all tasks together, and a shard has only some. Leave out --shard, "
            "or spread the run with --ray."
        )
    if len({arm.record.arm_id for arms in plan.arms.values() for arm in arms}) < 2:
        raise UserError(
            "--until-decided waits for contrasts, and this study has one arm. "
            "Add another with --vary, --scaffold, --strategy or --model."
        )


def rounds_until_decided(plan: Plan) -> list[Round]:
    by_samples = plan.study.gate and plan.study.samples > 1
    return list(_rounds_of_samples(plan) if by_samples else _rounds_of_tasks(plan))


def _rounds_of_samples(plan: Plan) -> Iterator[Round]:
    """A gate speaks of the whole suite, so each of its rounds plays every task again."""
    [whole] = single_round(plan)
    n_tasks = sum(len(tasks) for tasks in plan.tasks.values())
    start = 0
    for end in round_ends(plan.study.samples, smallest=math.ceil(_SMALLEST_ROUND / n_tasks)):
        yield Round(whole.positions, range(start, end), f"sample < {start}" if start else None)
        start = end


def _rounds_of_tasks(plan: Plan) -> Iterator[Round]:
    """Task files are often sorted, so tasks go in the order of a seeded hash, which SQL can compute too."""
    seed = plan.study.seed
    order = sorted(
        (sha256(f"{seed}/{replicate}/{task.task_id}".encode()).hexdigest(), replicate, position)
        for replicate, tasks in plan.tasks.items()
        for position, (_, task) in enumerate(tasks)
    )
    start = 0
    drawn_before = None
    for end in round_ends(len(order)):
        positions: dict[int, list[int]] = {replicate: [] for replicate in plan.tasks}
        for _, replicate, position in order[start:end]:
            positions[replicate].append(position)
        yield Round(positions, drawn_before=drawn_before)
        start = end
        last_hash, _, _ = order[end - 1]
        drawn_before = f"sha256(concat_ws('/', {seed}, replicate, task_id)) <= '{last_hash}'"


def round_ends(cap: int, smallest: int = _SMALLEST_ROUND) -> Iterator[int]:
    """Rounds end at the tenths of the cap. In a large study they double up to the first tenth."""
    end = smallest
    while 2 * end <= cap / _LOOKS:
        yield end
        end *= 2
    end = 0
    for look in range(1, _LOOKS):
        if (tenth := math.ceil(cap * look / _LOOKS)) < cap and end + smallest < cap and tenth > end:
            end = max(tenth, end + smallest)
            yield end
    yield cap


def in_plan(plan_id: str) -> str:
    """Return a SQL condition for the episodes of a plan, whichever run played them."""
    return f"episode_key in (select episode_key from plans where plan_id = {literal(plan_id)})"


def is_settled(until: Until, store: Store, plan: Plan, drawn: str) -> bool:
    """The tasks drawn at random decide. A reader will also see those of other runs, so they must agree."""
    if plan.study.gate:
        until = partial(until, gate=True)
    if plan.study.margin:
        until = partial(until, margin=plan.study.margin)
    verdicts = until(store, where=f"{in_plan(plan.plan_id)} and {drawn}")
    return bool(verdicts) and verdicts == until(store, where=in_plan(plan.plan_id))
