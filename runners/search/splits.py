"""Deal a study's tasks into those to learn from, to choose by, and to hold out."""

from collections.abc import Mapping, Sequence

from ...schema.base import digest
from ...schema.candidate import Split
from ...traces import Store
from ...traces.errors import UserError, unknown
from ..envs.base import Problem

Tasks = int | Sequence[str]
"""How many tasks, or their ids."""


def deal(problems: Sequence[Problem], wanted: Mapping[Split, Tasks]) -> dict[str, Split]:
    """Each task's split. A task that names one of the three itself goes to no other."""
    by_id = {problem.id: problem for problem in problems if problem.skip is None}
    own = {task: split for task, each in by_id.items() if (split := (each.split or "").lower()) in wanted}
    shuffled = sorted(by_id, key=digest)
    dealt: dict[str, Split] = {}
    for split, tasks in sorted(wanted.items(), key=lambda item: isinstance(item[1], int)):
        if isinstance(tasks, int):
            # Test tasks come from the far end, so searches of different sizes agree on them.
            order = shuffled[::-1] if split == "test" else shuffled
            free = [task for task in order if task not in dealt and own.get(task, split) == split]
            if not 0 <= tasks <= len(free):
                raise UserError(
                    f"{split} cannot have {tasks} tasks: {len(free)} of the study's {len(by_id)} are left "
                    "for it. Ask for fewer, or give the study more."
                )
            tasks = sorted(free, key=lambda task: task not in own)[:tasks]
        for task in task_ids(tasks):
            if task not in by_id:
                raise unknown("task", task, [*list(by_id)[:12], "..."])
            if (other := dealt.get(task) or own.get(task, split)) != split:
                raise UserError(f"The task {task!r} belongs to {other}. Leave it out of {split}.")
            dealt[task] = split
    return dealt


def task_ids(tasks: Sequence[str]) -> list[str]:
    return [tasks] if isinstance(tasks, str) else list(map(str, tasks))


def check_agreement(store: Store, env: str, splits: Mapping[str, Split]) -> None:
    """Within a store, a task is held out by every search or by none."""
    for task, split, search in store.splits(env):
        if task in splits and (split == "test") != (splits[task] == "test"):
            raise UserError(
                f"The task {task!r} would be in {splits[task]}, and the search {search} has it in {split}. "
                "Keep that search's test tasks, or use another store."
            )
