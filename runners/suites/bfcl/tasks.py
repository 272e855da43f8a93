"""Read BFCL's questions and their allowed answers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ....schema.base import to_json
from ....traces.errors import UserError
from ...envs.base import Problem
from ...envs.records import Filled, read_records
from ...messages import Tool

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
    answers = read_records(answers_path, _Answer, unique="id") if has_answers else ()
    by_id = {each.id: each.ground_truth for each in answers}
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
