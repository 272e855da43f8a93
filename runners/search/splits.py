"""Deal a study's tasks into those that a search learns from, chooses by, and is tested on."""

from collections.abc import Mapping, Sequence

from ...schema.arm import Split
from ...schema.base import digest
from ...traces.errors import UserError, log, unknown
from ..envs.base import Problem

Tasks = int | Sequence[str] | None
"""Tasks are given as a count or by their ids. None leaves the count to `deal`."""

_SHARES: dict[Split, int] = {"test": 2, "validation": 1, "train": 1}
_MOST_BY_DEFAULT: dict[Split, int] = {"test": 400, "validation": 50, "train": 100}
# These promise nothing, so their tasks are dealt like those of no split.
_OPEN_SPLITS = {"", "dev", "val", "valid"}


def deal(
    problems: Sequence[Problem], wanted: Mapping[Split, Tasks], earlier: Sequence[tuple[str, str, str]]
) -> dict[str, Split]:
    """Give each task its split. A task that names one of the three itself goes to no other.

    `earlier` is what `Store.splits` returns. Within a store, a task is held out by every search or by none.
    """
    by_id = {problem.id: problem for problem in problems if problem.skip is None}
    own = _own_splits(list(by_id.values()))
    fixed = dict(own)
    for split, tasks in wanted.items():
        fixed |= dict.fromkeys(task_ids(tasks) if isinstance(tasks, Sequence) else [], split)
    shuffled = _without_copies([by_id[task] for task in sorted(by_id, key=digest)], fixed)
    was_held_out = {task: split == "test" for task, split, _ in earlier if task not in own}
    named = [own[task] for task in shuffled if task in own]
    dealt: dict[str, Split] = {}
    sized = _with_defaults(wanted, named, len(shuffled) - len(named))
    for split, tasks in sorted(sized.items(), key=lambda item: isinstance(item[1], int)):
        if isinstance(tasks, int):
            is_test = split == "test"
            # Test tasks come from the far end, so searches of different sizes agree on them.
            free = [
                task
                for task in (shuffled[::-1] if is_test else shuffled)
                if task not in dealt
                and own.get(task, split) == split
                and was_held_out.get(task, is_test) == is_test
            ]
            if wanted[split] is not None and not 0 <= tasks <= len(free):
                cure = "use another store" if earlier else "give the study more"
                raise UserError(
                    f"{split} cannot have {tasks} tasks: {len(free)} of the study's {len(by_id)} are left "
                    f"for it. Ask for fewer, or {cure}."
                )
            tasks = sorted(free, key=lambda task: task not in own)[:tasks]
        for task in task_ids(tasks):
            if task not in by_id:
                raise unknown("task", task, [*list(by_id)[:12], "..."])
            if (other := dealt.get(task) or own.get(task, split)) != split:
                raise UserError(f"The task {task!r} belongs to {other}. Leave it out of {split}.")
            dealt[task] = split
    _check_agreement(dealt, earlier)
    return dealt


def _own_splits(problems: Sequence[Problem]) -> dict[str, Split]:
    """Read the splits that tasks name. To pass over an unknown one could show the search a held-out task."""
    names = {each.id: (each.split or "").strip().lower() for each in problems}
    different = set(names.values())
    if different == {"test"}:
        raise UserError(
            "Every task has the split test, so a search has none to learn from. Mark some as train, or "
            "leave the column out."
        )
    if len(different) > 1 and (strays := different - {*_OPEN_SPLITS, *_SHARES}):
        raise UserError(f"A task has the split {min(strays)!r}. Write train, validation or test, or nothing.")
    return {task: name for task, name in names.items() if name in _SHARES}


def _without_copies(problems: Sequence[Problem], fixed: Mapping[str, Split]) -> list[str]:
    """List the ids, with one of each task that is there several times, and a held-out one if there is any.

    Otherwise a held-out answer could be learned, and one lucky task would count as many.
    """
    inputs = {each.id: " ".join(each.input.casefold().split()) for each in problems}
    # Where few inputs differ, they are instructions, and the task itself is in the other columns.
    columns_count = 2 * len(set(inputs.values())) < len(problems)
    firsts: dict[str, str] = {}
    for each in sorted(problems, key=lambda each: (fixed.get(each.id) != "test", each.id not in fixed)):
        data = each.data | {"id": None} if isinstance(each.data, dict) else each.data
        columns = {name: text for name, text in each.metadata.items() if text != each.split}
        firsts.setdefault(digest(inputs[each.id], each.gold, data, columns_count and columns), each.id)
    kept = set(firsts.values())
    if n_copies := len(problems) - len(kept):
        log.info(f"Tasks left out because they repeat another's input and answer: {n_copies:,}.")
    return [each.id for each in problems if each.id in kept]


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


def _check_agreement(splits: Mapping[str, Split], earlier: Sequence[tuple[str, str, str]]) -> None:
    for task, split, search in earlier:
        if task in splits and (split == "test") != (splits[task] == "test"):
            raise UserError(
                f"The task {task!r} would be in {splits[task]}, and the search {search} has it in {split}. "
                "Keep that search's test tasks, or use another store."
            )
