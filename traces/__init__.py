"""The store of trajectories, and the ways into and out of it."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import UserError
from .store import Store

if TYPE_CHECKING:
    from .exporter import export_traces
    from .imports.importer import import_traces
    from .recorder import record

__all__ = ["Store", "UserError", "export_traces", "import_traces", "record"]

# These bring pydantic and pyarrow, which take longer to import than most queries take to run.
_LAZY = {"export_traces": ".exporter", "import_traces": ".imports.importer", "record": ".recorder"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
