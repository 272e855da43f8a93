"""The environment of every tool-calling study: a toolbox, cases, and a way to judge them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....schema import Score
from ....schema.base import cell
from ....traces.errors import UserError, unknown
from ... import prompts
from ...messages import Action, Result, Tool, Turn
from ..base import Environment, IdCheck, LoopOptions, Outcome, Problem, Scorer, Session
from ..scorers import CaseFunction, case_scorer
from .cases import Case, check, read_cases
from .functions import Functions
from .gold import Gold
from .ids import Ids, SeenIds
from .scoring import NAME, VERSION, AcceptanceScorer
from .toolbox import Toolbox

TIMEOUT_S = 30.0
MAX_CALLS = 6


class Tools(Environment):
    """Your own tools, and cases to try them on.

    `tools` is a list of typed functions, or a class whose public methods are the tools: each episode gets
    a new instance. `cases` are dicts, or the path of a cases.json. `scorer(case, calls, answer)` replaces
    the built-in acceptance modes. `reads` names the tools that change nothing, beside `get_*`. `ids` maps
    a tool to its parameters that take an id, where their names do not say so.
    """

    loop_options = LoopOptions(max_tool_errors=4)

    def __init__(
        self,
        tools: Any,
        cases: str | Path | Iterable[Mapping[str, Any]],
        *,
        scorer: CaseFunction | None = None,
        name: str = "tools",
        instructions: str | None = None,
        reads: Collection[str] = (),
        ids: Mapping[str, Sequence[str]] | None = None,
        side_effects: bool | None = None,
        tool_timeout: float = TIMEOUT_S,
        max_calls: int = MAX_CALLS,
    ) -> None:
        if not tool_timeout > 0:
            raise UserError(f"tool_timeout cannot be {tool_timeout}. Give the seconds that a call may take.")
        self._cases = read_cases(cases)
        self._box = box = tools if isinstance(tools, Toolbox) else Functions(tools)
        self._by_name = _amended(box.tools, reads, ids or {})
        self._timeout, self._has_own_scorer = tool_timeout, scorer is not None
        self.name, self.tools = name, list(self._by_name.values())
        self.instructions = prompts.text("tools.txt") if instructions is None else instructions
        self.side_effects = box.side_effects if side_effects is None else side_effects
        self.settings = {"timeout": float(tool_timeout), "max_calls": max_calls, **box.settings}
        self.code, self.corpus_hash = box.code, box.content_hash
        self._ids = Ids(self.tools)
        if scorer:
            self._scorer = case_scorer(scorer)
        else:
            self._scorer = Scorer(AcceptanceScorer(self._by_name, self._ids, max_calls).score, NAME, VERSION)
            for case in self._cases:
                check(case, self._by_name)

    def problems(self, replicate: int) -> Iterable[Problem]:
        for case in self._cases:
            lacking = [] if case.ways(self._by_name) else case.lacking(self._by_name)
            yield Problem(
                case.id,
                case.utterance,
                gold="; ".join(map(str, case.expected)) or None,
                kind=case.kind,
                split=case.split,
                data=case.model_dump(mode="json", exclude_unset=True, exclude={"notes", "split"}),
                skip=f"It needs a tool outside the set: {', '.join(lacking)}." if lacking else None,
            )

    def metadata(self, problem: Problem) -> Mapping[str, str]:
        others = {key: value for key, value in problem.data.items() if key not in Case.model_fields}
        return {key: cell(value) for key, value in others.items() if value is not None}

    async def open(self, problem: Problem) -> Session:
        return await self._box.open(self._timeout)

    def legal(self, problem: Problem, opening: Result | None, turns: Sequence[Turn]) -> Sequence[Tool]:
        seen = [each for turn in turns for each in self._ids.in_turn(turn)]
        return self._ids.legal([*self._ids.in_request(problem.input), *seen])

    def id_check(self, problem: Problem, opening: Result | None) -> IdCheck:
        return SeenIds(self._ids, self.tools, problem.input)

    def gold(self, problem: Problem) -> Sequence[Action] | None:
        """There is no gold program where it would change the world that the model's episodes then meet."""
        if self._has_own_scorer or (self.side_effects and any(tool.mutates for tool in self.tools)):
            return None
        return Gold(self._by_name, self._ids, self._box.rehearse).program(Case.model_validate(problem.data))

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        return self._scorer.score(problem, outcome)

    def make_scorer(self) -> Scorer:
        return replace(self._scorer, score=self.score)

    def close(self) -> None:
        self._box.close()


def _amended(
    tools: Sequence[Tool], reads: Collection[str], ids: Mapping[str, Sequence[str]]
) -> dict[str, Tool]:
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if by_name.get(tool.name, tool) is not tool:
            raise UserError(f"Two tools are named {tool.name}. Rename one.")
        by_name[tool.name] = tool
    if not by_name:
        raise UserError("There are no tools. Give at least one.")
    for name in [*reads, *ids]:
        if name not in by_name:
            raise unknown("tool", name, by_name)
    for name in reads:
        by_name[name] = replace(by_name[name], mutates=False)
    for name, parameters in ids.items():
        for parameter in parameters:
            if parameter not in by_name[name].properties:
                raise unknown(f"id parameter of {name}", parameter, by_name[name].properties)
        by_name[name] = replace(by_name[name], ids=tuple(parameters))
    return by_name
