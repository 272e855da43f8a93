"""Find the stored episode that a row of a table speaks of."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import duckdb

from ..errors import UserError
from ..formats.columns import column_name, parse_label
from ..store.sql import literal

KEYS = ("trajectory_id", "env", "task_id", "model", "strategy", "scaffold", "arm_id", "replicate", "sample")
USUAL_IDS = {"trajectory_id": ("episode",), "task_id": ("task", "id", "instance_id", "task_name", "trace_id")}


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
            raise UserError(
                f"it has no column task_id or trajectory_id. Its columns are: {', '.join(columns[:30])}."
            )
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


def named_columns(
    headers: Sequence[str], usual: Mapping[str, Sequence[str]], mapped: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Each header, under our name for it."""
    names = {column_name(header): header for header in headers}
    for ours, theirs in (mapped or {}).items():
        names |= {ours: names.pop(theirs)} if theirs in names else {}
    for ours, others in usual.items():
        if ours not in names and (other := next((each for each in others if each in names), None)):
            names[ours] = names.pop(other)
    return names


def parsed(parse: Callable[[str], Any], place: str, row: Mapping[str, str], column: str) -> Any:
    try:
        return parse(row.get(column, ""))
    except ValueError as error:
        raise UserError(f"{place}, column {column}: {row[column][:60]!r} {error}.") from None


def _plain(text: str | None) -> str:
    return (parse_label(text or "") or "").removesuffix(".0")
