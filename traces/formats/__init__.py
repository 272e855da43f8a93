"""The formats of other tools. Each module has `recognise(source)` and `read(source)`."""

from collections.abc import Callable, Iterable

from ...schema import Trajectory
from ..errors import UserError, unknown
from ..plugins import describe, load_attribute
from . import atif, harbor, inspect_log, jsonl, openai_chat, otel, react_log, swe_agent, table, tau_bench
from .source import Episode, NotTraces, Rows, Source

Reader = Callable[[Source], Iterable[Episode | Trajectory | Rows]]

# The first that recognises a file reads it, so the particular come before the general.
FORMATS = {
    "jsonl": jsonl,
    "harbor": harbor,
    "atif": atif,
    "inspect": inspect_log,
    "otel": otel,
    "tau-bench": tau_bench,
    "swe-agent": swe_agent,
    "openai-chat": openai_chat,
    "table": table,
    "react": react_log,
}
_SYNONYMS = {"csv": "table", "parquet": "table", "otlp": "otel", "openai": "openai-chat"}


def recognise(source: Source) -> str:
    if not source.start.strip():
        raise UserError("it is empty.")
    for name, module in FORMATS.items():
        if module.recognise(source):
            return name
    keys = f" Its keys are: {', '.join(list(source.head)[:12])}." if source.head else ""
    raise NotTraces(f"it is in none of the formats {', '.join(FORMATS)}.{keys} Name its format with --from.")


def reader(name: str) -> Reader:
    """A format by its name, or the user's own as `module:function`, which is called with the path."""
    if ":" not in name:
        known = _SYNONYMS.get(name.lower(), name.lower())
        if known not in FORMATS:
            raise unknown("format", name, [*FORMATS, "MODULE:FUNCTION"])
        return FORMATS[known].read
    theirs = load_attribute(name)

    def read(source: Source) -> Iterable[Episode | Trajectory]:
        try:
            yield from theirs(source.path)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{name} failed with {describe(error)}") from error

    return read
