"""A pandas, polars or Arrow table of outcomes, as a store."""

import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from shutil import rmtree
from typing import Any, Protocol, runtime_checkable

from ...traces import Store, UserError


@runtime_checkable
class OutcomeTable(Protocol):
    """Anything that speaks Arrow's stream interface, with a row for each episode."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def store_of(table: OutcomeTable, factors: Iterable[str]) -> Store:
    """Import it as a file, into a folder that lasts as long as the store. Any column can be a factor."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ...traces import import_traces
    from ...traces.formats.columns import column_name, parser

    try:
        rows = pa.table(table)
    except (pa.ArrowException, ValueError) as error:
        raise UserError(
            f"The table cannot be read: {error}. Give each column one name and one type."
        ) from None
    folder = Path(tempfile.mkdtemp(prefix="whyloop-"))
    store, file = Store(folder / "store"), folder / "table.parquet"
    weakref.finalize(store, rmtree, folder, ignore_errors=True)
    pq.write_table(rows, file)
    own = [name for name in factors if name in rows.column_names and not parser(column_name(name))]
    # The factor `arm` goes by its arms' labels.
    columns = {"scaffold" if name == "arm" else f"components.{name}": name for name in own}
    imported = import_traces(file, store, columns=columns)
    for cause in imported.failed.values():
        raise UserError(f"The table cannot be read: {cause.partition(' Name it with --map')[0]}")
    if not imported.added:
        raise UserError("The table has no rows.")
    return store
