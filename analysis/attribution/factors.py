"""Turn what a user asked for into factors and baselines that the store has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import literal
from ..arms import level_name
from ..connection import fetch

Baseline = str | Sequence[str] | Mapping[str, str] | None


@dataclass
class Factor:
    name: str
    kind: str
    key: str
    """Its name among the components or tags."""
    levels: list[str]
    aliases: list[str]
    """Other names of its levels: an arm's id, or a label that a later run gave."""
    is_implied: bool
    """Other factors say all that it does."""
    varies: bool

    @property
    def set_levels(self) -> list[str]:
        return [level for level in self.levels if level != "(unset)"]

    @property
    def level_names(self) -> list[str]:
        return [*map(level_name, self.levels)]

    def find(self, given: str) -> str | None:
        """The level or alias that a user means, who may give a text by its short name."""
        if given in self.levels or given in self.aliases:
            return given
        return next((level for level in self.levels if level_name(level) == given), None)


@dataclass
class Choice:
    factors: list[Factor] = field(default_factory=list)
    baselines: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    def as_arguments(self) -> str:
        """The factors and their baselines, as the macros take them."""
        baselines = ", ".join(literal(self.baselines.get(name)) for name in self.names)
        return f"{literal(self.names)}, [{baselines}]::varchar[]"


def stored_factors(connection: duckdb.DuckDBPyConnection) -> dict[str, Factor]:
    query = "from _factors"
    return {row["name"]: Factor(**row) for row in fetch(connection, query)}


def choose(
    known: Mapping[str, Factor], names: Sequence[str], baseline: Baseline, *, held: Collection[str] = ()
) -> Choice:
    """With no `names`, take what varies, but for the columns in `held`."""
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
    return [factor.name for factor in varying if not factor.is_implied] or [
        factor.name for factor in varying if factor.name == "arm"
    ]


def _baselines(factors: list[Factor], given: Baseline) -> dict[str, str]:
    """A bare value serves each factor that has it, and `FACTOR=VALUE` serves one."""
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    chosen: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given or ():
        # The label of a scaffold may look like FACTOR=VALUE itself, so it is tried whole first.
        if owners := {each.name: level for each in factors if (level := each.find(text)) is not None}:
            chosen = owners | chosen
        elif named := next((factor for factor in factors if text.startswith(f"{factor.name}=")), None):
            if (level := named.find(value := text.removeprefix(f"{named.name}="))) is None:
                raise unknown(f"baseline of {named.name}", value, named.level_names)
            chosen[named.name] = level
        elif len(factors) == 1:
            raise unknown(f"baseline of {factors[0].name}", text, factors[0].level_names)
        else:
            raise unknown(
                "baseline", text, [f"{each.name}={level}" for each in factors for level in each.level_names]
            )
    return chosen
