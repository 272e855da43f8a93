"""Write docs/records.md from the docstrings of the records in schema/."""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from whyloop.schema import Score, Step, Task, ToolCall, Trajectory

PAGE = Path(__file__).parent.parent / "docs" / "records.md"
RECORDS = (Trajectory, Task, Score, Step, ToolCall)

_PLAIN_TYPES = {"Text": "str", "ModuleName": "str", "Time": "datetime"}
_INTRODUCTION = """\
# Record reference

<!-- Written by scripts/record_reference.py from the docstrings in schema/. Edit those. -->

This page lists the fields of an episode as Python sees it. You need them to read a store from a program, or
to write a scorer for `runners rescore`:

```python
from whyloop.traces import Store

for episode in Store("trace-store").read("not solved"):
    print(episode.task.input, episode.task.gold, episode.answer, episode.end_reason)
```

The classes come from `whyloop.schema`. They are pydantic models that cannot be changed, and None always means
unknown or absent, never zero. The [SQL reference](sql.md#trajectories) has the same data as columns, with
those of an episode's arm and attempts.

During a run, [your agent](agents.md#a-python-function) and [your scorer](qa.md#a-function) get a smaller
`task`, which their pages describe."""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _type(written: ast.expr, actual: Any = None) -> str:
    if get_origin(actual) is Literal:
        return ", ".join(f"`{value}`" for value in get_args(actual))
    return "`" + re.sub(r"\w+", lambda word: _PLAIN_TYPES.get(word[0], word[0]), ast.unparse(written)) + "`"


def _rows(record: Any) -> Iterator[str]:
    [tree] = ast.parse(inspect.getsource(record)).body
    assert isinstance(tree, ast.ClassDef)
    for node, after in pairwise([*tree.body, None]):
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            assert isinstance(after, ast.Expr), f"Give {record.__name__}.{name} a docstring"
            field = record.model_fields[name]
            about = ast.literal_eval(after.value)
            if field.is_required():
                about += " It is required."
            yield _row(f"`{name}`", _type(node.annotation, field.annotation), about)
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and node.returns:
            about = ast.get_docstring(node)
            assert about, f"Give {record.__name__}.{node.name} a docstring"
            arguments = ", ".join(each.arg for each in node.args.args[1:])
            name = f"{node.name}({arguments})" if arguments else node.name
            yield _row(f"`{name}`", _type(node.returns), f"{about} It is computed.")


def page() -> str:
    sections = [
        f"## {record.__name__}\n\n{inspect.getdoc(record)}\n\n| Field | Type | Meaning |\n|---|---|---|\n"
        + "\n".join(_rows(record))
        for record in RECORDS
    ]
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
