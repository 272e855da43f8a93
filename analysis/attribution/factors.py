"""Turn the names that a user gave into the factors, baselines and columns that the store has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import literal
from ..arms import ArmNames, is_earlier_text, level_name, short_names
from ..connection import fetch

Baseline = str | Sequence[str] | Mapping[str, str] | None
METADATA = "metadata."
_TASK = "env, replicate, task_id"


@dataclass
class Factor:
    name: str
    kind: str
    key: str
    """The factor has this name among the components or tags."""
    levels: list[str]
    aliases: list[str]
    """A level may also go by an arm's id, or by a label that a later run gave."""
    is_implied: bool
    """Other factors say all that this one does."""
    varies: bool

    @property
    def set_levels(self) -> list[str]:
        return [level for level in self.levels if level != "(unset)"]

    @property
    def level_names(self) -> list[str]:
        return [level_name(level) for level in self.levels]

    @cached_property
    def short_names(self) -> dict[str, str]:
        return short_names(self.levels, are_arms=self.name == "arm")

    @cached_property
    def earlier_texts(self) -> list[str]:
        """List what a file or a branch held before it changed. claude@20240620 only looks like that."""
        hashed = filter(is_earlier_text, self.levels)
        return [level for level in hashed if f"@{level}" in self.aliases or self.name == "commit"]

    def find(self, given: str) -> str | None:
        """Find the level or alias that a user means, who may give a text by its short name."""
        if given in self.levels or given in self.aliases:
            return given
        short = self.short_names
        return next((level for level in self.levels if given in (level_name(level), short[level])), None)


@dataclass
class Choice:
    factors: list[Factor] = field(default_factory=list)
    baselines: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    def as_arguments(self) -> str:
        """Write the factors and their baselines, as the macros take them."""
        baselines = ", ".join(literal(self.baselines.get(name)) for name in self.names)
        return f"{literal(self.names)}, [{baselines}]::varchar[]"


def keep_to_latest_commits(connection: duckdb.DuckDBPyConnection, names: Sequence[str]) -> None:
    """If the latest run compared commits, hide all other episodes and designs from this cursor.

    A store that is kept between pull requests holds many commits, which were never played together.
    """
    if names and "commit" not in names:
        return
    plans = [row["plan_id"] for row in fetch(connection, "from _latest_commit_plans")]
    if not plans:
        return
    planned = f"_file_plans where list_contains({literal(plans)}, plan_id)"
    # A temporary table takes the place of the store's own, in every view that reads it.
    connection.execute(f"""
        create temp table if not exists _filtered_out as
        from _filtered_out
        union all
        select trajectory_id from _file_trajectories
        where role = 'study' and episode_key not in (select episode_key from {planned});
        create temp table if not exists _latest_designs as
        from _latest_designs where design_id in (select design_id from {planned})
    """)


def hide_steering_episodes(connection: duckdb.DuckDBPyConnection) -> None:
    if fetch(connection, "select 1 from _file_splits limit 1"):
        hidden = "from _filtered_out union from _steering_episodes"
        connection.execute(f"create temp table if not exists _filtered_out as {hidden}")


def stored_factors(connection: duckdb.DuckDBPyConnection) -> dict[str, Factor]:
    return {row["name"]: Factor(**row) for row in fetch(connection, "from _factors")}


def name_by_settings(connection: duckdb.DuckDBPyConnection, arm: Factor) -> None:
    """Arms that share all labels have their ids in their levels. Call them what `traces rates` does."""
    if not any(map(is_earlier_text, arm.levels)):
        return
    by_id = {each["arm_id"][:8]: each["name"] for each in ArmNames(connection).arms}
    names = {level: by_id.get(level.rpartition("@")[2], name) for level, name in arm.short_names.items()}
    if len(set(names.values())) == len(names):
        arm.short_names = names


def choose(
    known: Mapping[str, Factor], names: Sequence[str], baseline: Baseline, *, held: Collection[str] = ()
) -> Choice:
    """Check the factors that were named. With no `names`, take what varies, but for the columns in `held`."""
    if not known:
        return Choice()  # An empty store has no effects, and no names to mistake.
    names = list(dict.fromkeys(names)) or _varying(known, held)
    for name in names:
        if name not in known:
            raise unknown("factor", name, known)
        if name in held:
            raise UserError(f"{name!r} cannot be a factor and split the rows too. Leave it out of --by.")
    if "arm" in names and len(names) > 1:
        raise UserError("The factor 'arm' holds all the others. Give it alone, or leave it out.")
    factors = [known[name] for name in names]
    return Choice(factors, _baselines(factors, baseline))


def without_idle(
    known: Mapping[str, Factor], names: Sequence[str], baselines: Sequence[str], held: Collection[str]
) -> list[str]:
    """Leave out each `FACTOR=VALUE` of a factor that is not asked about. A form sends one for each."""
    idle = known.keys() - (names or _varying(known, held))
    return [
        text
        for text in baselines
        if not any(text.startswith(f"{name}=") for name in idle)
        or any(known[name].find(text) for name in known.keys() - idle)
    ]


def _varying(known: Mapping[str, Factor], held: Collection[str]) -> list[str]:
    varying = [factor for factor in known.values() if factor.varies and factor.name not in held]
    own = [factor.name for factor in varying if not factor.is_implied]
    return own or [factor.name for factor in varying if factor.name == "arm"]


def _baselines(factors: list[Factor], given: Baseline) -> dict[str, str]:
    """A bare value serves each factor that has it, and `FACTOR=VALUE` serves one."""
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    elif isinstance(given, str):
        given = [given]
    chosen: dict[str, str] = {}
    for text in given or ():
        # The label of a scaffold may look like FACTOR=VALUE itself, so it is tried whole first.
        owners = {each.name: level for each in factors if (level := each.find(text)) is not None}
        if owners:
            chosen = owners | chosen
        elif named := next((factor for factor in factors if text.startswith(f"{factor.name}=")), None):
            value = text.removeprefix(f"{named.name}=")
            if (level := named.find(value)) is None:
                raise unknown(f"baseline of {named.name}", value, named.level_names)
            chosen[named.name] = level
        elif len(factors) == 1:
            raise unknown(f"baseline of {factors[0].name}", text, factors[0].level_names)
        else:
            raise unknown(
                "baseline", text, [f"{each.name}={level}" for each in factors for level in each.level_names]
            )
    return chosen


def column_sql(connection: duckdb.DuckDBPyConnection, name: str, factors: Mapping[str, Factor]) -> str:
    """Write a column, a component, a tag or a key of `metadata` as SQL on `trajectories`."""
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
    """List the keys of episodes' metadata, such as the other columns of a table of tasks."""
    found = connection.execute("select distinct unnest(map_keys(metadata)) from trajectories order by 1")
    return [key for (key,) in found.fetchall()]


def cluster_sql(connection: duckdb.DuckDBPyConnection, name: str, factors: Mapping[str, Factor]) -> str:
    """Write a column as SQL, and check that it puts each task in one group."""
    value = column_sql(connection, name, factors)
    [(n_grouped, in_several)] = connection.execute(f"""
        select count(*) filter (n > 0), min(task_id) filter (n > 1)
        from (
            select task_id, count(distinct value) as n
            from (select {_TASK}, task_hash, {value} as value from trajectories) group by {_TASK}, task_hash
        )
    """).fetchall()
    if in_several is not None:
        raise UserError(
            f"The task {in_several} has several values of {name!r}, so it is in no one cluster. "
            "Give --cluster a column that describes the task, such as its repository."
        )
    if not n_grouped:
        raise UserError(f"No task has a value of {name!r}, so there are no clusters. Choose another column.")
    return value


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
