"""The tasks that a study takes from its environment."""

from collections.abc import Collection, Iterator
from dataclasses import fields
from itertools import islice
from typing import Any

from ...schema import Task
from ...schema.base import digest
from ...traces.credentials import note_folder
from ...traces.errors import UserError, unknown
from ..envs.base import Environment, Problem
from .study import Study


class Tasks:
    """A replicate's problems, each with its record. That is made on demand, as it takes over a kilobyte."""

    def __init__(self, env: Environment, replicate: int, study: Study) -> None:
        self._env = env.name
        self._replicate = replicate
        self.problems = _chosen(env, replicate, study)
        for folder in {problem.folder for problem in self.problems if problem.folder}:
            note_folder(folder)
        self.hashes = [digest(env.name, replicate, _content(each), env.corpus_hash) for each in self.problems]

    def keep(self, positions: Collection[int]) -> None:
        """Keep only these tasks, in the order that they had."""
        self.problems = [self.problems[position] for position in sorted(positions)]
        self.hashes = [self.hashes[position] for position in sorted(positions)]

    def shuffled(self, seed: int, purpose: str) -> list[int]:
        """Draw an order of the positions. Files are often sorted, so their order is no fair draw."""
        return sorted(range(len(self)), key=lambda at: digest(seed, purpose, self.problems[at].id))

    def __len__(self) -> int:
        return len(self.problems)

    def __iter__(self) -> Iterator[tuple[Problem, Task]]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, position: int) -> tuple[Problem, Task]:
        problem = self.problems[position]
        return problem, Task(
            env=self._env,
            task_id=problem.id,
            replicate=self._replicate,
            split=problem.split,
            kind=problem.kind,
            input=problem.input,
            gold=problem.gold,
            task_hash=self.hashes[position],
        )


def _content(problem: Problem) -> dict[str, Any]:
    """`metadata` counts only where there is some, so that tasks from before it keep their hashes."""
    # `vars` would leave a dict on every problem.
    content = {each.name: getattr(problem, each.name) for each in fields(problem)} | {"split": None}
    del content["folder"], content["metadata"]
    return content | ({"metadata": dict(problem.metadata)} if problem.metadata else {})


def _chosen(env: Environment, replicate: int, study: Study) -> list[Problem]:
    problems = env.problems(replicate)
    if only := set(study.only):
        problems = list(problems)
        if missing := only - {problem.id for problem in problems}:
            raise unknown("task", min(missing), [*(problem.id for problem in problems[:12]), "..."])
        problems = [problem for problem in problems if problem.id in only]
    problems = list(islice(problems, study.limit))
    if not problems:
        raise UserError(f"The {env.name} environment has no tasks. Check --data.")
    seen: set[str] = set()
    for problem in problems:
        if problem.id in seen:
            raise UserError(f"Two tasks have the id {problem.id!r}. Give each its own.")
        seen.add(problem.id)
    return problems
