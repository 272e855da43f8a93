"""The columns that `--by` and `--cluster` may name."""

from collections.abc import Mapping

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import literal
from .factors import Factor

METADATA = "metadata."
_TASK = "env, replicate, task_id"


def column_sql(connection: duckdb.DuckDBPyConnection, name: str, factors: Mapping[str, Factor]) -> str:
    """A column of `trajectories`, a component, a tag or a key of `metadata`, as SQL on `trajectories`."""
    columns = connection.sql("from trajectories").columns
    settings = {key: factor for key, factor in factors.items() if factor.kind != "label"}
    if name in columns:
        return quoted(name)
    if name in settings:
        key = literal(settings[name].key)
        return (
            f"tags[{key}]" if settings[name].kind == "tag" else f"coalesce(files[{key}], components[{key}])"
        )
    keys = metadata_keys(connection)
    wanted = name.removeprefix(METADATA).casefold()
    if not (alike := [key for key in keys if key.casefold() in (wanted, name.casefold())]):
        raise unknown("column", name, [*keys, *settings, *columns])
    # Files spell one header in several ways, and one arm's file may lack what another's says of the task.
    value = f"coalesce({', '.join(f'metadata[{literal(key)}]' for key in alike)})"
    least, most = (f"{end}({value}) over (partition by {_TASK})" for end in ("min", "max"))
    return f"coalesce({value}, if({least} = {most}, {least}, null))"


def metadata_keys(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Such as the other columns of a table of tasks."""
    found = connection.execute("select distinct unnest(map_keys(metadata)) from trajectories order by 1")
    return [key for (key,) in found.fetchall()]


def cluster_sql(connection: duckdb.DuckDBPyConnection, name: str, factors: Mapping[str, Factor]) -> str:
    """As `column_sql`, for a column that puts each task in one group."""
    value = column_sql(connection, name, factors)
    [(n_grouped, torn)] = connection.execute(f"""
        select count(*) filter (n > 0), min(task_id) filter (n > 1)
        from (
            select task_id, count(distinct value) as n
            from (select {_TASK}, task_hash, {value} as value from trajectories) group by {_TASK}, task_hash
        )
    """).fetchall()
    if torn is not None:
        raise UserError(
            f"The task {torn} has several values of {name!r}, so it is in no one cluster. "
            "Give --cluster a column that describes the task, such as its repository."
        )
    if not n_grouped:
        raise UserError(f"No task has a value of {name!r}, so there are no clusters. Choose another column.")
    return value


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
