"""Find the stored episode that a row of a table speaks of."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

from ..errors import UserError
from ..store.sql import literal
from ..tables.columns import column_name, find_columns, list_columns, parse_label, synonyms
from ..tables.reader import read_table

KEYS = ("trajectory_id", "env", "task_id", "model", "strategy", "scaffold", "arm_id", "replicate", "sample")

PlacedRows = list[tuple[str, dict[str, str]]]


class Matcher:
    """A row names an episode by whichever of `KEYS` and of the components its table has."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, columns: Sequence[str], episodes: str = "trajectories"
    ) -> None:
        known = connection.execute("select distinct unnest(map_keys(components)) from _arms").fetchall()
        values = {name: name for name in KEYS}
        values |= {
            name: f"coalesce(files[{literal(name)}], components[{literal(name)}])" for (name,) in known
        }
        self.keys = (
            ["trajectory_id"] if "trajectory_id" in columns else [each for each in columns if each in values]
        )
        if not {"trajectory_id", "task_id"} & set(self.keys):
            raise UserError(f"it has no column task_id or trajectory_id. {list_columns(columns)}")
        self._ids: dict[tuple[str, ...], list[str]] = defaultdict(list)
        wanted = ", ".join(f"({values[name]})::varchar" for name in self.keys)
        for found, *key in connection.execute(f"select trajectory_id, {wanted} from {episodes}").fetchall():
            self._ids[tuple(map(_plain, key))].append(found)

    def find(self, place: str, row: Mapping[str, str]) -> str | None:
        found = self._ids.get(tuple(_plain(row[name]) for name in self.keys), [])
        if len(found) > 1:
            raise UserError(
                f"{place} fits {len(found)} episodes by its {', '.join(self.keys)}. Add a column that tells "
                "them apart, such as model, scaffold or sample, or narrow them with --where."
            )
        return found[0] if found else None


def read_episode_table(
    path: Path, wanted: Sequence[str], mapped: Mapping[str, str]
) -> tuple[list[str], PlacedRows]:
    """Read a table whose rows name episodes, with our names for its columns."""
    wanted = ["trajectory_id", "task_id", *wanted]
    headers, rows = read_table(path, [*synonyms(*KEYS, *wanted), *mapped.values()])
    by_name = {column_name(header): header for header in headers}
    # A --map may be meant for the traces that are imported with this table.
    found = find_columns(headers, wanted, {ours: name for ours, name in mapped.items() if name in by_name})
    columns = {name: header for name, header in by_name.items() if header not in found.values()} | found
    return list(columns), [
        (place, {name: row[header].strip() for name, header in columns.items()}) for place, row in rows
    ]


def parse_cell(parse: Callable[[str], Any], text: str | None, place: str, column: str) -> Any:
    try:
        return parse(text or "")
    except ValueError as error:
        raise UserError(f"{place}, column {column}: {str(text)[:60]!r} {error}.") from None


def _plain(text: str | None) -> str:
    return (parse_label(text or "") or "").removesuffix(".0")
