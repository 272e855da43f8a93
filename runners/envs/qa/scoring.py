"""The scorer that a study names. Each is a function of a task and an outcome."""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from ....schema import Score
from ....schema.base import digest
from ....schema.display import shorten
from ....traces.cache import content_hash
from ....traces.errors import UserError, log, unknown
from ....traces.formats.columns import decimal_mark
from ...commands.command import PREFIX, Command, task_variables
from ...commands.process import Process
from ...concurrency import complete
from ...files import file_of, load
from ..base import Outcome, Problem
from ..scorers import as_scores, pass_or_fail, scorer_name
from . import matching
from .tasks import ReadGolds

TIME_LIMIT_S = 60.0
NONE = "none"

_VERSION = "1"
_FEEDBACK = 2000


@dataclass(frozen=True)
class Scorer:
    name: str
    version: str
    score: Callable[[Problem, Outcome], list[Score]]
    settings: object = None
    """What decides its scores beside its name and its code."""
    read_golds: ReadGolds | None = None
    """None if it needs no gold answer."""
    code: Sequence[object] = ()
    is_slow: bool = False

    def failure(self, feedback: str) -> list[Score]:
        return [pass_or_fail(self.name, self.version, False, feedback, uses_gold=False)] * (self.name != NONE)


def _each(read: Callable[[str], str]) -> ReadGolds:
    return lambda column: lambda gold: [*map(read, matching.alternatives(gold))]


def _numbers(column: Sequence[str]) -> Callable[[str], list[str]]:
    return _each(partial(matching.read_number, decimal_mark=decimal_mark(column)))(column)


_BUILT_IN: dict[str, tuple[Callable[..., bool], ReadGolds]] = {
    "match": (matching.is_match, _each(str)),
    "contains": (matching.contains, _each(str)),
    "number": (matching.is_near, _numbers),
    "regex": (matching.is_found, lambda column: lambda gold: [matching.read_pattern(gold)]),
    "json": (matching.is_same_json, lambda column: lambda gold: [matching.read_json(gold)]),
}


def scorer_named(
    given: str, home: Path = Path(), tolerance: float | None = None, time_limit: float = TIME_LIMIT_S
) -> Scorer:
    name = given.strip().lower()
    if tolerance is not None and name != "number":
        raise UserError("tolerance is for the scorer number. Add --set scorer=number, or take it out.")
    if given.startswith(PREFIX):
        return _command(Command.load(given, home), time_limit)
    if ":" in given:
        return _function(given, home)
    if name == NONE:
        return Scorer(NONE, _VERSION, lambda problem, outcome: [])
    if name not in _BUILT_IN:
        raise unknown("scorer", given, [*_BUILT_IN, NONE, "MODULE:FUNCTION", "cmd:COMMAND"])
    holds, read_golds = _BUILT_IN[name]
    holds = partial(holds, tolerance=tolerance) if tolerance else holds
    version = f"{_VERSION}, within {tolerance}" if tolerance else _VERSION

    @cache
    def tell_of_contains() -> None:
        log.info(
            "An answer has failed though its gold answer is among its words. "
            "If that should count, use --set scorer=contains."
        )

    def score(problem: Problem, outcome: Outcome) -> list[Score]:
        golds = problem.data["accepted"]
        solved = any(holds(outcome.answer, gold) for gold in golds)
        if (
            name == "match"
            and not solved
            and any(matching.contains(outcome.answer or "", each) for each in golds)
        ):
            tell_of_contains()
        wrong = f"The gold answer is {shorten(problem.gold or '', 200)}"
        return [pass_or_fail(name, version, solved, "Right." if solved else wrong)]

    return Scorer(name, version, score, version, read_golds)


def _function(spec: str, home: Path) -> Scorer:
    function: Callable[[Problem, Outcome], Any] = load(spec, home)
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise UserError(f"The scorer {spec} has to be a function of (task, outcome).") from None
    version = digest(content_hash(file := file_of(spec, home)))[:8]

    def score(problem: Problem, outcome: Outcome) -> list[Score]:
        return as_scores(function(problem, outcome), function, version)

    return Scorer(scorer_name(function), version, score, code=[function, file])


def _command(command: Command, time_limit: float) -> Scorer:
    """It reads the answer on stdin, and runs where the agent did. Exit code 0 is solved."""
    files = [*command.files.values()]
    name, version = "exit_code", digest(command.words, time_limit, [*map(content_hash, files)])[:8]

    def score(problem: Problem, outcome: Outcome) -> list[Score]:
        if problem.folder and not outcome.folder:
            raise UserError(f"The scorer {command} checks a folder, and only a {PREFIX} agent works in one.")
        process, columns = Process(), {**problem.metadata, "gold": problem.gold or ""}
        running = process.run(
            command.words_for(problem.input, outcome.folder),
            stdin=outcome.answer or "",
            folder=outcome.folder,
            variables={**os.environ, **task_variables(problem.id, columns)},
        )
        try:
            code = complete(asyncio.wait_for(running, time_limit))
        except TimeoutError:  # It may be running what the agent wrote.
            return [pass_or_fail(name, version, False, f"It took over {time_limit:g} s.", uses_gold=False)]
        if code == 127 and process.stderr.startswith("Cannot start "):
            raise UserError(f"{process.stderr.strip()} Check the command given as scorer.")
        said = (process.stdout + process.stderr).strip()[-_FEEDBACK:]
        return [pass_or_fail(name, version, code == 0, f"Exit code {code}. {said}".strip())]

    return Scorer(name, version, score, [command.words, time_limit], code=files, is_slow=True)
