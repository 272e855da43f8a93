"""The parts of a page, whatever it is written in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import duckdb

from ...traces.store.sql import literal
from ..arms import named
from ..connection import Row, fetch
from .charts import Chart, Line, Scale, Scatter, Unit
from .differences import TextChange
from .markup import MOST_ENVS

# These bound a page's size and time, whatever the store holds. Its environments share the rows.
_CHART_ROWS = 240
_ROWS_IN_ONE_CHART = 60


class Passage(NamedTuple):
    text: str
    verdict: str | None = None
    about: str = ""
    url: str | None = None
    worth: float = 0
    """The passage is shaded by this, from -1 to 1."""
    is_cut: bool = False


class Text(NamedTuple):
    title: str
    passages: list[Passage]

    def as_diff(self) -> str:
        lines = ((each.is_cut, line) for each in self.passages for line in each.text.splitlines())
        return "\n".join(f"{'-' if is_cut else ' '} {line}".rstrip() for is_cut, line in lines)


@dataclass
class Figure:
    title: str = ""
    sql: str = ""
    rows: list[Row] = field(default_factory=list)
    chart: Chart | Scatter | None = None
    notes: list[str] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    changes: list[TextChange] = field(default_factory=list)


@dataclass
class Section:
    name: str
    title: str
    lead: str
    """The lead says how to read the figures."""
    figures: list[Figure]
    otherwise: str = ""
    """This says why there are no figures, where a reader might miss them."""


def no_link(page: str, **query: object) -> None:
    """A report and a notebook lead to no other page."""


@dataclass
class Source:
    """What figures are made from."""

    connection: duckdb.DuckDBPyConnection
    link: Callable[..., str | None] = no_link
    """This gives the address of one of the viewer's pages."""
    leading: Sequence[str] = ()
    """The environments that get figures first, where not all can."""
    only: str | None = None
    """If the reader chose one environment, no other is shown."""

    @cached_property
    def rates(self) -> list[Row]:
        return named(fetch(self.connection, "from solve_rates where arm_id not in (from _design_arms)"))

    @cached_property
    def envs(self) -> list[str]:
        """The environments that get figures."""
        every = (row["env"] for row in self.rates)
        return [self.only] if self.only else list(dict.fromkeys([*self.leading, *every]))[:MOST_ENVS]

    @property
    def most_rows(self) -> int:
        return min(_CHART_ROWS // (len(self.envs) or 1), _ROWS_IN_ONE_CHART)

    def arm_rows(self, view: str) -> list[Row]:
        """Read the rows of a view, with each arm under the name that it has among all arms."""
        names = {(row["env"], row["arm_id"]): row["name"] for row in self.rates}
        rows = fetch(self.connection, f"from {view} where arm_id not in (from _design_arms)")
        return [row | {"name": names[row["env"], row["arm_id"]]} for row in rows]

    def by_env(self, rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
        for env, own in groupby(rows, lambda row: row["env"]):
            if env in self.envs:
                yield env, list(own)

    def caption(self, env: str) -> str:
        return env if len(self.envs) > 1 else ""

    def figure(
        self, title: str, sql: str, rows: list[Row], lines: Sequence[Line], axis: str, unit: Unit
    ) -> Figure:
        """Make a chart of as many `lines` as fit, over a table of as many `rows`."""
        most, notes = self.most_rows, []
        for part, n_all, n_shown in [("chart", len(lines), most), ("table", len(rows), 3 * most)]:
            if n_all > n_shown:
                notes.append(
                    f"The {part} has the first {n_shown:,} of {n_all:,} rows. The SQL gives them all."
                )
        scale = Scale(axis, unit, [0, *(value for line in lines[:most] for value in line.values)])
        return Figure(title, sql, rows[: 3 * most], Chart(scale, lines[:most]), notes)

    def episodes_of(self, arm: Row, **filters: str) -> str | None:
        return self.link("episodes", env=arm["env"], arm_id=arm["arm_id"], **filters)


def of_env(query: str, env: str) -> str:
    return f"{query}\nwhere env = {literal(env)}"
