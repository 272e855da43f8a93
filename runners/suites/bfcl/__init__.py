"""The Berkeley Function Calling Leaderboard (Patil et al. 2025): one reply, judged by its calls."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from ....schema import Score
from ....schema.base import to_json
from ....traces.errors import UserError, unknown
from ...envs.base import Environment, Outcome, Problem, Session
from ...envs.records import Filled, read_records
from ...envs.scorers import calls_in, pass_or_fail
from ...messages import Action, Call, Result, Tool, calls_shown
from .checking import fault_in, right_calls

SETS = {
    "simple": "BFCL_v4_simple_python.json",
    "multiple": "BFCL_v4_multiple.json",
    "parallel": "BFCL_v4_parallel.json",
    "irrelevance": "BFCL_v4_irrelevance.json",
}
_ANSWERS = "possible_answer"
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class _Request(BaseModel):
    role: Literal["user"]
    content: str


class _Function(BaseModel):
    name: Filled
    description: str = ""
    parameters: dict[str, Any]


class _Question(BaseModel):
    id: Filled
    question: tuple[tuple[_Request]]
    function: list[_Function]


class _Answer(BaseModel):
    id: Filled
    ground_truth: list[dict[str, dict[str, list[Any]]]]


def read_tasks(folder: Path, sets: Sequence[str]) -> list[Problem]:
    """The sets take turns, so that the first N tasks hold some of each."""
    rounds = zip_longest(*(_read_set(_file_in(folder, SETS[name]), name) for name in sets))
    return [task for tasks in rounds for task in tasks if task]


def tool_of(function: Mapping[str, Any]) -> Tool:
    schema = _json_schema(function["parameters"])
    return Tool(function["name"], function["description"], schema, mutates=False, repeatable=True)


def _file_in(folder: Path, name: str) -> Path:
    found = sorted(path for path in folder.rglob(name) if path.parent.name != _ANSWERS)
    if len(found) != 1:
        raise UserError(
            f"{folder} has to be a folder that holds one {name}, and it holds {len(found)}. "
            "Give the folder `data` of the bfcl-eval package as --data."
        )
    return found[0]


def _read_set(path: Path, name: str) -> Iterator[Problem]:
    answers_path = path.parent / _ANSWERS / path.name
    has_answers = name != "irrelevance"
    by_id = {}
    if has_answers:
        by_id = {each.id: each.ground_truth for each in read_records(answers_path, _Answer, unique="id")}
    for task in read_records(path, _Question, unique="id"):
        if has_answers and task.id not in by_id:
            raise UserError(f"{answers_path} has no answer for {task.id}. Get the data again.")
        expected = by_id.get(task.id, [])
        yield Problem(
            task.id,
            task.question[0][0].content,
            gold=to_json(expected) if expected else "no call",
            kind=name,
            data={"functions": [each.model_dump() for each in task.function], "expected": expected},
        )


def _json_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """BFCL names its types as Python does, which neither servers nor a constraint take."""
    plain = {key: value for key, value in schema.items() if key != "optional"}
    if plain.get("type") == "any":
        del plain["type"]
    elif "type" in plain:
        plain["type"] = _JSON_TYPES.get(plain["type"], plain["type"])
    if "items" in plain:
        plain["items"] = _json_schema(plain["items"])
    if "properties" in plain:
        plain["properties"] = {name: _json_schema(each) for name, each in plain["properties"].items()}
    return plain


class _Unanswered(Session):
    async def call(self, call: Call) -> Result:
        return Result("", ends="finished")


class Bfcl(Environment):
    """A task's tools are never run: the episode ends with the first reply that the loop accepts."""

    name = "bfcl"
    # The leaderboard asks once. The longest right reply has about 500 tokens.
    defaults = {"regenerate": "off", "max_steps": "1", "max_new_tokens": "1024"}

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems = problems

    def problems(self, replicate: int) -> Sequence[Problem]:
        return self._problems

    def for_task(self, problem: Problem) -> Self:
        own = copy(self)
        own.tools = [tool_of(function) for function in problem.data["functions"]]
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


def environment(data: Path | None = None, *, sets: str = ",".join(SETS)) -> Bfcl:
    """Without `data`, the tasks are those of the installed bfcl-eval package."""
    names = list(dict.fromkeys(sets.lower().replace(",", " ").split()))
    for name in names:
        if name not in SETS:
            raise unknown("BFCL set", name, SETS)
    return Bfcl(read_tasks(data or _installed(), names))


def _installed() -> Path:
    # It is found and never imported, so that none of its dependencies are needed.
    if not (package := find_spec("bfcl_eval")) or not package.origin:
        raise UserError(
            "The bfcl study needs BFCL's data. Run `pip install --no-deps bfcl-eval`, "
            "or give a folder that holds its BFCL_v4_*.json files as --data."
        )
    return Path(package.origin).parent
