"""Deal a study's tasks into those that a search learns from, chooses by, and is tested on."""

from collections.abc import Mapping, Sequence

from ...schema.arm import Split
from ...schema.base import digest
from ...traces import Store
from ...traces.errors import UserError, unknown
from ..envs.base import Problem

Tasks = int | Sequence[str] | None
"""Tasks are given as a count or by their ids. None leaves the count to `deal`."""

_SHARES: dict[Split, int] = {"test": 2, "validation": 1, "train": 1}
_MOST_BY_DEFAULT: dict[Split, int] = {"test": 400, "validation": 50, "train": 100}


def deal(problems: Sequence[Problem], wanted: Mapping[Split, Tasks]) -> dict[str, Split]:
    """Give each task its split. A task that names one of the three itself goes to no other."""
    by_id = {problem.id: problem for problem in problems if problem.skip is None}
    own = {task: split for task, each in by_id.items() if (split := (each.split or "").lower()) in wanted}
    shuffled = sorted(by_id, key=digest)
    dealt: dict[str, Split] = {}
    sized = _with_defaults(wanted, list(own.values()), len(by_id) - len(own))
    for split, tasks in sorted(sized.items(), key=lambda item: isinstance(item[1], int)):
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


def _with_defaults(
    wanted: Mapping[Split, Tasks], named: list[str], n_free: int
) -> dict[Split, int | Sequence[str]]:
    """A split of no given size has the tasks that name it, or else its share of those that are left."""
    sized = {split: tasks for split, tasks in wanted.items() if tasks is not None}
    for split, tasks in sized.items():
        count = tasks if isinstance(tasks, int) else len(task_ids(tasks))
        n_free -= max(0, count - named.count(split))
    sharing: dict[Split, int] = {
        split: share for split, share in _SHARES.items() if split not in sized and split not in named
    }
    for split in wanted.keys() - sized.keys():
        count = named.count(split) or max(0, n_free) * sharing[split] // sum(sharing.values())
        sized[split] = min(count, _MOST_BY_DEFAULT[split])
    return {split: sized[split] for split in wanted}


def task_ids(tasks: Sequence[str]) -> list[str]:
    return [tasks] if isinstance(tasks, str) else [str(task) for task in tasks]


def check_agreement(store: Store, env: str, splits: Mapping[str, Split]) -> None:
    """Within a store, a task is held out by every search or by none."""
    for task, split, search in store.splits(env):
        if task in splits and (split == "test") != (splits[task] == "test"):
            raise UserError(
                f"The task {task!r} would be in {splits[task]}, and the search {search} has it in {split}. "
                "Keep that search's test tasks, or use another store."
            )
