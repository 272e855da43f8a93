"""Deal a study's tasks into rounds, so that it can stop between two."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from ...traces import Store
from ...traces.errors import UserError
from ...traces.store.sql import literal
from ..study.plan import Plan

Until = Callable[..., object]
"""`until(store, where=SQL)` returns those episodes' verdicts, or something false while any is open."""

# A round fills a model's batch, and adds a quarter to the tasks so far: 100,000 tasks take 35 looks.
_SMALLEST_ROUND = 20
_GROWTH = 0.25


@dataclass(frozen=True)
class Round:
    positions: Mapping[int, Sequence[int]]
    """The round's tasks, by replicate."""
    drawn_before: str | None = None
    """A SQL condition for the tasks of all earlier rounds."""


def single_round(plan: Plan) -> list[Round]:
    return [Round({replicate: range(len(tasks)) for replicate, tasks in plan.tasks.items()})]


def random_rounds(plan: Plan) -> Iterator[Round]:
    """Task files are often sorted, so tasks go in the order of a seeded hash, which SQL can compute too."""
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
        yield Round(positions, drawn_before)
        start = end
        last_hash, _, _ = order[end - 1]
        drawn_before = f"sha256(concat_ws('/', {seed}, replicate, task_id)) <= '{last_hash}'"


def round_ends(n_tasks: int) -> Iterator[int]:
    end = 0
    while end < n_tasks:
        end = min(n_tasks, end + max(_SMALLEST_ROUND, int(end * _GROWTH)))
        yield end


def in_plan(plan_id: str) -> str:
    """Return a SQL condition for the episodes of a plan, whichever run played them."""
    return f"episode_key in (select episode_key from plans where plan_id = {literal(plan_id)})"


def is_settled(until: Until, store: Store, plan_id: str, drawn: str) -> bool:
    """The tasks drawn at random decide. A reader will also see those of other runs, so they must agree."""
    verdicts = until(store, where=f"{in_plan(plan_id)} and {drawn}")
    return bool(verdicts) and verdicts == until(store, where=in_plan(plan_id))
