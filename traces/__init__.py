"""The store of trajectories, and the ways into and out of it."""

from typing import TYPE_CHECKING

from .errors import UserError
from .lazy import on_first_use

if TYPE_CHECKING:
    from .capture.recorder import record
    from .exporter import export_traces
    from .imports.importer import import_traces
    from .imports.labels import import_labels
    from .store import Store
    from .upkeep.copying import copy_traces
    from .upkeep.redacting import redact_traces
    from .upkeep.removal import remove_traces

__all__ = [
    "Store",
    "UserError",
    "copy_traces",
    "export_traces",
    "import_labels",
    "import_traces",
    "record",
    "redact_traces",
    "remove_traces",
]

# The loop needs no DuckDB, and pydantic and pyarrow take longer to import than most queries take to run.
__getattr__, __dir__ = on_first_use(
    __name__,
    {
        ".capture.recorder": ["record"],
        ".exporter": ["export_traces"],
        ".imports.importer": ["import_traces"],
        ".imports.labels": ["import_labels"],
        ".store": ["Store"],
        ".upkeep.copying": ["copy_traces"],
        ".upkeep.redacting": ["redact_traces"],
        ".upkeep.removal": ["remove_traces"],
    },
)
