"""Charts, as rows on a scale. They place figures that SQL has made, and templates/charts.html draws them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Unit = Literal["percent", "points", "count", "plain"]

_SERIES = ("accent", "warn", "violet", "good", "bad", "cyan", "pink", "muted")
_MOST_STEPS = 5


class Bar(NamedTuple):
    start: float
    end: float
    colour: str = "accent"
    name: str = ""
    """The chart's key lists the bars that have a name."""


@dataclass
class Line:
    """A row of a chart. One without `note` is a heading."""

    label: str
    note: str | None = None
    url: str | None = None
    detail: str = ""
    verdict: str = ""
    colour: str = "accent"
    """A verdict that has a colour of its own takes the place of this one."""
    span: tuple[float, float] | None = None
    point: float | None = None
    bars: Sequence[Bar] = ()
    marks: Mapping[str, float] = field(default_factory=dict)
    """The point is held against these values."""

    @property
    def values(self) -> list[float]:
        ends = [end for bar in self.bars for end in (bar.start, bar.end)]
        return [*(self.span or ()), *self.marks.values(), *ends]


class Scale:
    """An axis with round ends, which holds the given values. Percentages and points come as fractions."""

    def __init__(self, title: str, unit: Unit, values: Iterable[float]) -> None:
        self.title, self._unit = title, unit
        known = [value for value in values if math.isfinite(value)]
        least, most = min(known, default=0), max(known, default=0)
        rough = (most - least or abs(most) or 1) / _MOST_STEPS
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
        if unit == "count":
            step = max(step, 1)
        first, last = math.floor(round(least / step, 9)), math.ceil(round(most / step, 9))
        self.ticks = [number * step for number in range(first, max(last, first + 1) + 1)]

    def place(self, value: float) -> float:
        """Return how far along the axis a value is, from 0 to 100."""
        low, high = self.ticks[0], self.ticks[-1]
        return round(100 * (min(max(value, low), high) - low) / (high - low), 2)

    def label(self, tick: float) -> str:
        size = 100 * tick if self._unit in ("percent", "points") else tick
        sign = "+" if tick and self._unit == "points" else ""
        digits = f"{size:{sign},.8f}".rstrip("0").rstrip(".")
        return f"{digits}%" if self._unit == "percent" else digits


@dataclass
class Chart:
    scale: Scale
    lines: Sequence[Line]

    @property
    def key(self) -> dict[str, str]:
        """Name each kind of bar, with its colour."""
        return dict(sorted((bar.name, bar.colour) for line in self.lines for bar in line.bars if bar.name))


class Point(NamedTuple):
    label: str
    x: float | None
    y: float
    is_best: bool
    note: str
    url: str | None = None


@dataclass
class Scatter:
    """Points in the order of `x`. One that has none is drawn as a line."""

    scale: Scale
    upright: Scale
    points: Sequence[Point]

    def numbered(self, most: int = 10) -> dict[Point, int]:
        """Number the points for the key, or only the best of many. Those that overlap share a number."""
        placed = [(point, point.x) for point in self.points if point.x is not None]
        if len(placed) > most:
            placed = [(point, x) for point, x in placed if point.is_best][-most:]
        spots: dict[tuple[int, int], int] = {}
        numbers = {}
        for point, x in placed:
            spot = round(self.scale.place(x) / 2), round(self.upright.place(point.y) / 4)
            numbers[point] = spots.setdefault(spot, len(spots) + 1)
        return numbers


def stacked(sizes: Mapping[str, float], palette: Sequence[str]) -> list[Bar]:
    """Lay bars end to end. `palette` has the names in all charts of this kind, so each keeps its colour."""
    bars, start = [], 0.0
    for name, size in sorted(sizes.items()):
        turn, index = divmod(palette.index(name), len(_SERIES))
        bars.append(Bar(start, start + size, f"{_SERIES[index]} pale" if turn else _SERIES[index], name))
        start += size
    return bars
