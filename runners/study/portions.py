"""Which tasks a design gets: not those that are held out, and no more than its budget pays for."""

from collections.abc import Collection
from typing import NamedTuple

from ...schema.base import digest
from ...traces.errors import UserError
from .study import Study
from .tasks import Tasks


class Portion(NamedTuple):
    samples: int
    spare: int | None
    """The episodes that the budget has left."""


def hold_out(study: Study, tasks: Tasks) -> int:
    """Leave the tasks of the screen, or in a confirmation the others. Return how many those are."""
    if study.holdout is None:
        return 0
    held = round(study.holdout * len(tasks)) if study.holdout < 1 else round(study.holdout)
    if not 0 < held < len(tasks):
        raise UserError(
            f"--holdout {study.holdout:g} would keep {held} of {len(tasks)} tasks from the screen. "
            "Give a share such as 0.5, or a number that leaves some tasks on each side."
        )
    order = at_random(study, tasks, "holdout")
    tasks.keep(order[:held] if study.proposals else order[held:])
    return held


def afford(study: Study, all_tasks: Collection[Tasks], per_task: int) -> Portion:
    """Leave as many tasks as the budget pays for. If it pays for all several times, it buys samples."""
    if study.budget is None:
        return Portion(study.samples, None)
    affordable = study.budget // (per_task * study.samples)
    if not affordable:
        raise UserError(
            f"--budget {study.budget} pays for no task, as each takes {per_task * study.samples} episodes. "
            "It counts the episodes of all tasks together."
        )
    for tasks in all_tasks:
        tasks.keep(at_random(study, tasks, "budget")[:affordable])
    n_tasks = max(map(len, all_tasks))
    samples = study.samples if study.samples > 1 else affordable // n_tasks
    return Portion(samples, study.budget - n_tasks * samples * per_task)


def at_random(study: Study, tasks: Tasks, purpose: str) -> list[int]:
    """Their positions. Task files are often sorted, so the first ones are no fair draw."""
    return sorted(range(len(tasks)), key=lambda at: digest(study.seed, purpose, tasks.problems[at].id))
