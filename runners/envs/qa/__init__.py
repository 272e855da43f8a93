"""The user's own tasks, from a table. It has no tools, and an outside agent brings its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ....schema import Score
from ....traces.errors import UserError
from ... import prompts
from ...messages import Call, Result
from .. import base
from ..base import Environment, LoopOptions, Outcome, Problem, Session, StudyFolder
from .matching import words
from .scoring import TIME_LIMIT_S, Scorer, scorer_named
from .tasks import filled, read_tasks

_HERE = StudyFolder(Path())


class _NoTools(Session):
    async def call(self, call: Call) -> Result:
        return Result(f"There is no tool {call.name}.", is_error=True)


class Questions(Environment):
    name = "qa"
    instructions = prompts.text("qa.txt")
    defaults = {"max_new_tokens": "1024"}
    loop_options = LoopOptions(normalize=lambda answer: " ".join(words(answer)))

    def __init__(self, problems: Sequence[Problem], scorer: Scorer, extract: str | None = None) -> None:
        # How a scorer reads a gold answer is no part of the task, or another scorer would play it again.
        self._problems = [replace(each, data={"files": each.data["files"]}) for each in problems]
        self._as_scored, self._scorer = {each.id: each for each in problems}, scorer
        try:
            self._extract = re.compile(extract) if extract else None
        except re.error as error:
            raise UserError(f"extract is not a regular expression: {error}. Mend it.") from None

    def problems(self, replicate: int) -> Sequence[Problem]:
        return self._problems

    async def open(self, problem: Problem) -> Session:
        return _NoTools()

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        if outcome.answer is None and outcome.end_reason != "finished":
            return self._scorer.failure("It gave no answer.")
        answer = outcome.answer or ""
        if self._extract:
            if not (found := [*self._extract.finditer(answer)]):
                return self._scorer.failure(f"Nothing in the answer matches {self._extract.pattern}.")
            answer = next((group for group in found[-1].groups() if group is not None), found[-1][0])
        return self._scorer.score(self._as_scored[problem.id], replace(outcome, answer=answer))

    def make_scorer(self) -> base.Scorer:
        chosen, extract = self._scorer, self._extract and self._extract.pattern
        settings = {"scorer": [chosen.name, chosen.settings], "extract": extract}
        return base.Scorer(self.score, chosen.code, settings, runs_command=chosen.is_slow)


def environment(
    data: Path,
    columns: Mapping[str, str] | None = None,
    home: StudyFolder = _HERE,
    *,
    scorer: str = "match",
    extract: str | None = None,
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None,
    scorer_time_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] = TIME_LIMIT_S,
    template: str | None = None,
) -> Questions:
    judge = scorer_named(scorer, home, tolerance, scorer_time_limit)
    problems = read_tasks(data, columns or {}, judge.read_golds)
    if template:
        problems = [replace(each, input=filled(template, each)) for each in problems]
    return Questions(problems, judge, extract)
