"""BFCL's own prompt, parser and checker for granite, from the bfcl-eval package, to hold ours against."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

from whyloop.runners import Call, Environment, Outcome, Problem, Result, Session
from whyloop.schema import Score

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
Calls = Sequence[dict[str, Any]]
"""As BFCL has them: `{name: arguments}` each."""


@cache
def bfcl() -> SimpleNamespace:
    """Its modules, with stand-ins for those that only serve models and would need its heavy dependencies."""
    keeps_dots = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    stand_ins = {
        "overrides": MagicMock(override=lambda method: method),
        "bfcl_eval.constants.model_config": MagicMock(MODEL_CONFIG_MAPPING=keeps_dots),
        "bfcl_eval.model_handler.utils": MagicMock(),
        "bfcl_eval.model_handler.local_inference.base_oss_handler": MagicMock(OSSHandler=object),
    }
    # Importing it makes folders for its results.
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, BFCL_PROJECT_ROOT=scratch),
        patch.dict(sys.modules, stand_ins),
    ):
        data = import_module("bfcl_eval.utils")
        answers = [each for name in CATEGORIES[:-1] for each in data.load_ground_truth_entry(name)]
        handler = import_module("bfcl_eval.model_handler.local_inference.granite_4").Granite4FCHandler
        return SimpleNamespace(
            tasks={each["id"]: each for name in CATEGORIES for each in data.load_dataset_entry(name)},
            answers={each["id"]: each["ground_truth"] for each in answers},
            checker=import_module("bfcl_eval.eval_checker.ast_eval.ast_checker"),
            granite=handler.__new__(handler),
        )


def is_right(task_id: str, calls: Calls) -> bool:
    if task_id not in bfcl().answers:
        return not calls
    checker, category = bfcl().checker, task_id.rpartition("_")[0]
    functions, answer = bfcl().tasks[task_id]["function"], bfcl().answers[task_id]
    with suppress(AttributeError, TypeError):  # It trips over some values of the wrong shape.
        return checker.ast_checker(functions, calls, answer, checker.Language.PYTHON, category, "")["valid"]
    return False


def parsed(reply: str) -> Calls:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return bfcl().granite.decode_ast(reply, None, False)
    return []


class _NoTools(Session):
    async def call(self, call: Call) -> Result:
        raise NotImplementedError


class Official(Environment):
    """A task's input is the whole prompt, which verbatim.jinja passes to the model as it is."""

    name = "bfcl-official"
    defaults = {"tools": "off", "regenerate": "off", "max_new_tokens": "1024"}

    def __init__(self, *, category: str) -> None:
        self._tasks = [each for name, each in bfcl().tasks.items() if name.startswith(category)]

    def problems(self, replicate: int) -> Iterable[Problem]:
        prompt = bfcl().granite._format_prompt
        return [Problem(each["id"], prompt(each["question"][0], each["function"])) for each in self._tasks]

    async def open(self, problem: Problem) -> Session:
        return _NoTools()

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        reply = outcome.steps[-1].attempts[-1].reply if outcome.steps else ""
        return [Score(scorer="official", solved=is_right(problem.id, parsed(reply)))]
