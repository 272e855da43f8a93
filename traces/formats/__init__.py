"""The formats of other tools. A module here is known by its name, with `-` for `_`.

One that can be imported has `recognise(source)` and `read(source)`, and `SUFFIXES` if its files are not named
as JSON. Its `owner(path)` may name the file with which another is read.
One that can be exported has `write(trajectories)`, which yields text.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path

from ...schema import Trajectory
from ..errors import UserError, unknown
from ..plugins import describe, load_attribute
from .source import WAYS_IN, Episode, NotTraces, Rows, TraceFile, Verdicts
from .unsupported import refusal

Reader = Callable[[TraceFile], Iterable[Episode | Trajectory | Rows | Verdicts]]

_MODULES = {
    module.name.replace("_", "-"): importlib.import_module(f".{module.name}", __name__)
    for module in pkgutil.iter_modules(__path__)
}
# The first that recognises a file reads it, and these would also take the files of more particular formats.
_GENERAL = ("openai-chat", "table", "react")
_SYNONYMS = {"otlp": "otel", "swebench": "swe-bench"} | dict.fromkeys(["csv", "parquet", "xlsx"], "table")
_SYNONYMS |= dict.fromkeys(["anthropic", "openai-responses"], "openai-chat")

FORMATS = {name: each for name, each in _MODULES.items() if hasattr(each, "read") and name not in _GENERAL}
FORMATS |= {name: _MODULES[name] for name in _GENERAL}
WRITERS = {name: each.write for name, each in _MODULES.items() if hasattr(each, "write")}
SUFFIXES = {".json", ".jsonl", ".ndjson"}.union(*(getattr(each, "SUFFIXES", ()) for each in FORMATS.values()))
"""In a folder, only these could be traces. A file with another suffix is read when it is named."""


def recognise(source: TraceFile) -> str:
    if not source.start.strip():
        raise UserError("it is empty.")
    if refused := refusal(source):
        raise refused
    for name, module in FORMATS.items():
        if module.recognise(source):
            return name
    keys = f" Its keys are: {', '.join(list(source.head)[:12])}." if source.head else ""
    raise NotTraces(f"it is in none of the formats {', '.join(FORMATS)}.{keys} {WAYS_IN}")


def owner(path: Path) -> Path:
    """The file that is read in its place, as a session is for its sub-agent's. Most files are their own."""
    named = (each.owner(path) for each in FORMATS.values() if hasattr(each, "owner"))
    return next((each for each in named if each and each.is_file()), path)


def reader(name: str) -> Reader:
    """A format by its name, or the user's own as `module:function`, which is called with the path."""
    if ":" not in name:
        known = _SYNONYMS.get(name.lower(), name.lower())
        if known not in FORMATS:
            raise unknown("format", name, [*FORMATS, "MODULE:FUNCTION"])
        return FORMATS[known].read
    theirs = load_attribute(name)

    def read(source: TraceFile) -> Iterable[Episode | Trajectory]:
        try:
            yield from theirs(source.path)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{name} failed with {describe(error)}") from error

    return read
