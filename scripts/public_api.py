"""Add what is new in the public API to tests/release/api.txt. It removes nothing: that would be a break.

A line is one promise. Whatever a caller has to supply stands on its function's, command's or class's line, so
that a new requirement changes a line, and a new option only adds one.
"""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import ast
import importlib
import inspect
import tempfile
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from command_reference import choices, commands
from pydantic import BaseModel
from sql_reference import declarations

from whyloop.analysis import connect
from whyloop.runners.study.catalogue import catalogue
from whyloop.runners.study.environment import environment_options
from whyloop.runners.study.registry import built_in
from whyloop.traces import Store
from whyloop.traces.exporter import EXPORTS
from whyloop.traces.formats import FORMATS
from whyloop.traces.store.tables import TABLES

ROOT = Path(__file__).parent.parent
LIST = ROOT / "tests" / "release" / "api.txt"
PACKAGES = ("whyloop.analysis", "whyloop.runners", "whyloop.schema", "whyloop.traces")
# Users are handed these, and never import them.
RETURNED = {
    "whyloop.runners.scoring.rescoring": "Rescored",
    "whyloop.traces.imports.importer": "Imported",
    "whyloop.traces.capture.recorder": "Recording",
}

_PLAIN = (type(None), bool, int, float, str, tuple)


def _function(name: str, function: Callable[..., Any]) -> Iterator[str]:
    required, optional = [], []
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        where = f" at {place}" if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            optional.append(str(each.replace(annotation=each.empty)))
        elif each.default is each.empty:
            required.append(each.name + where)
        else:
            optional.append(
                f"{each.name}={repr(each.default) if type(each.default) in _PLAIN else '...'}{where}"
            )
    yield f"{'async ' * inspect.iscoroutinefunction(function)}{name}({', '.join(required)})"
    yield from (f"{name} takes {option}" for option in optional)


def _ours(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.startswith("whyloop.")]


def _class(name: str, kind: type) -> Iterator[str]:
    yield f"{name} needs {', '.join(sorted(getattr(kind, '__abstractmethods__', ()))) or 'no method'}"
    if issubclass(kind, BaseModel):
        yield f"{name}({', '.join(key for key, field in kind.model_fields.items() if field.is_required())})"
    elif any("__init__" in vars(base) for base in _ours(kind)):
        yield from _function(name, kind)
    yield from _members(name, kind)


def _members(name: str, kind: type) -> Iterator[str]:
    keys = {key for base in _ours(kind) for key in [*vars(base), *inspect.get_annotations(base)]}
    for key in keys - set(dir(BaseModel) if issubclass(kind, BaseModel) else ()):
        if key.startswith("_"):
            continue
        if inspect.isroutine(member := getattr(kind, key, None)) and callable(member):
            yield from _function(f"{name}.{key}", member)
        else:
            yield f"{name}.{key}"


def _named_for_harbor() -> Iterator[str]:
    """Users name these in `harbor run`. The package cannot be imported without Harbor, so it is only read."""
    tree = ast.parse((ROOT / "runners" / "harbor" / "__init__.py").read_text(encoding="utf-8"))
    [names] = [each.value for each in tree.body if isinstance(each, ast.Assign)]
    return (f"whyloop.runners.harbor.{name}" for name in ast.literal_eval(names))


def _python() -> Iterator[str]:
    yield from _named_for_harbor()
    for module, name in RETURNED.items():
        yield from _members(name, getattr(importlib.import_module(module), name))
    for package in map(importlib.import_module, PACKAGES):
        for key in package.__all__:
            name, thing = f"{package.__name__}.{key}", getattr(package, key)
            if inspect.isclass(thing):
                yield from _class(name, thing)
            elif inspect.isfunction(thing):
                yield from _function(name, thing)
            else:
                yield name
                yield from (f"{name} may be {value}" for value in typing.get_args(thing))


def _commands() -> Iterator[str]:
    for name, command in commands():
        yield " ".join([name, *(each.opts[0] for each in command.params if each.required)])
        for each in command.params:
            for spelling in [*each.opts, *each.secondary_opts]:
                yield f"{name} takes {spelling}"
                yield from (f"{name} takes {spelling} {value}" for value in choices(command, each))
    yield from (f"traces import takes --from {name}" for name in FORMATS)
    yield from (f"traces export takes --to {name}" for name in EXPORTS)


def _studies() -> Iterator[str]:
    yield from (f"{entry.kind} {entry.name}" for entry in catalogue())
    for name, module in built_in("environment").items():
        yield from (
            f"environment {name} takes {option}" for option in environment_options(module.environment)
        )


def _sql() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as empty:
        connection = connect(Store(empty))
        for name, (signature, comment, _) in declarations().items():
            if name.startswith("_"):
                continue
            parameters = [*filter(None, signature.removeprefix(name).strip("()").split(", "))]
            yield f"{name}({', '.join(each for each in parameters if ':=' not in each)})"
            yield from (f"{name} takes {each} at {at}" for at, each in enumerate(parameters) if ":=" in each)
            columns = connection.execute(f"describe {comment.partition('Example: ')[2] or name}").fetchall()
            yield from (f"{name}.{column} {kind}" for column, kind, *_ in columns)


def _files() -> Iterator[str]:
    return (f"{table}.{name} {kind}" for table, columns in TABLES.items() for name, kind in columns.items())


def current() -> set[str]:
    parts = {"python": _python, "command": _commands, "study": _studies, "sql": _sql, "file": _files}
    return {f"{part}: {line}" for part, lines in parts.items() for line in lines()}


def promised() -> set[str]:
    return set(LIST.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    LIST.write_text("\n".join(sorted(promised() | current())) + "\n", encoding="utf-8")
