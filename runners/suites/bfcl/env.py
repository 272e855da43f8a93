"""A task's tools are never run: the episode ends with the first reply that the loop accepts."""

from collections.abc import Sequence
from copy import copy
from typing import Self

from ....schema import Score
from ...envs.base import Environment, Outcome, Problem, Session
from ...envs.scorers import calls_in, pass_or_fail
from ...messages import Action, Call, Result, calls_shown
from .checking import fault_in, right_calls
from .tasks import tool_of


class _Unanswered(Session):
    async def call(self, call: Call) -> Result:
        return Result("", ends="finished")


class Bfcl(Environment):
    name = "bfcl"
    # The leaderboard asks once. The longest right reply has about 500 tokens.
    defaults = {"regenerate": "off", "max_steps": "1", "max_new_tokens": "1024"}

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems = problems

    def problems(self, replicate: int) -> Sequence[Problem]:
        return self._problems

    def for_task(self, problem: Problem) -> Self:
        own = copy(self)
        own.tools = [*map(tool_of, problem.data["functions"])]
        return own

    async def open(self, problem: Problem) -> Session:
        return _Unanswered()

    def gold(self, problem: Problem) -> list[Action]:
        calls = right_calls(problem.data)
        return [Action(calls) if calls else Action(answer="None of the tools can do that.")]

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        fault = fault_in(calls_made(outcome), problem.data) if outcome.steps else "There was no reply."
        return [pass_or_fail("bfcl", self.version, not fault, fault or "Right.")]


def calls_made(outcome: Outcome) -> list[Call]:
    """BFCL also judges calls that do not fit their schema, which the loop rejects and only shows."""
    if accepted := calls_in(outcome):
        return [
            Call(each.name, each.arguments if isinstance(each.arguments, dict) else {}) for each in accepted
        ]
    last = outcome.steps[-1]
    if last.attempts and last.attempts[-1].verdict in ("unknown_tool", "bad_arguments"):
        return calls_shown(last.action or "") or [Call("")]  # Its name may be no name at all.
    return []
