"""The kinds of chart. They place figures that SQL has made, and compute none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullLocator

from .canvas import COLOURS, SERIES, Canvas, fitted, room_for, wrapped

_MUTED = COLOURS["muted"]
_LEGEND_ROW = 20


@dataclass
class Line:
    """A row of a chart. One without `note` is a heading."""

    label: str
    note: str | None = None
    short_note: str | None = None
    """Stands in for `note` where there is little room."""
    colour: str = "accent"
    url: str | None = None
    span: tuple[float, float] | None = None
    point: float | None = None
    marks: Mapping[str, float | None] = field(default_factory=dict)
    """The parts of a stacked bar, or the values that a point is held against."""


class Point(NamedTuple):
    label: str
    x: float
    y: float
    is_best: bool


def intervals(canvas: Canvas, lines: Sequence[Line], axis: str, *, is_rate: bool = False) -> None:
    """A forest plot. Rates run from 0 to 1, and effects stand around a line at 0."""
    names = list(dict.fromkeys(name for line in lines for name, x in line.marks.items() if x is not None))
    axes, placed = _rows(canvas, lines, axis, n_keys=len(names))
    if is_rate:
        axes.set_xlim(-0.02, 1.02)
    else:
        axes.axvline(0, color=_MUTED, linewidth=1)
    keys = {}
    for name, marker in zip(names, "Ds", strict=False):
        points = [(x, y) for line, y in placed if (x := line.marks.get(name)) is not None]
        [keys[name]] = axes.plot(
            *zip(*points, strict=True),
            marker,
            markersize=11 if marker == "s" else 7,
            color=COLOURS["warn"],
            fillstyle="none",
            clip_on=False,
        )
    for colour in dict.fromkeys(line.colour for line in lines):
        own = [(y, *line.span, line.point) for line, y in placed if line.colour == colour and line.span]
        if own:
            ys, lows, highs, points = zip(*own, strict=True)
            axes.hlines(ys, lows, highs, color=COLOURS[colour], linewidth=2.5, capstyle="round")
            axes.plot(
                points,
                ys,
                "o",
                markersize=7,
                color=COLOURS[colour],
                markeredgecolor=COLOURS["paper"],
                markeredgewidth=0.8,
            )
    _legend(canvas, keys)


def waterfall(canvas: Canvas, lines: Sequence[Line], axis: str) -> None:
    """Bars that each begin where the one above ended."""
    axes, placed = _rows(canvas, lines, axis)
    bars = [(y, *line.span, COLOURS[line.colour]) for line, y in placed if line.span]
    ys, starts, ends, colours = zip(*bars, strict=True)
    widths = [end - start for start, end in zip(starts, ends, strict=True)]
    axes.barh(ys, widths, 13, starts, color=colours, edgecolor=colours, linewidth=1)
    if not canvas.is_narrow:
        axes.vlines(ends[:-1], ys[:-1], ys[1:], color=_MUTED, linewidth=0.8)
    least, most = min(*starts, *ends), max(*starts, *ends)
    axes.set_xlim(least, most * 1.02 or 1)


def stacked_bars(canvas: Canvas, lines: Sequence[Line], axis: str) -> None:
    names = sorted({name for line in lines for name in line.marks})
    axes, placed = _rows(canvas, lines, axis, n_keys=len(names))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ends, keys = dict.fromkeys((y for _, y in placed), 0.0), {}
    for index, name in enumerate(names):
        sizes = {y: size for line, y in placed if (size := line.marks.get(name))}
        starts = [ends[y] for y in sizes]
        keys[name] = axes.barh(
            list(sizes), list(sizes.values()), 13, starts, color=SERIES[index % len(SERIES)]
        )
        ends |= {y: ends[y] + size for y, size in sizes.items()}
    _legend(canvas, keys)


def heat_map(
    canvas: Canvas,
    rows: Sequence[str],
    columns: Sequence[str],
    cells: Mapping[tuple[str, str], tuple[float, str | None]],
) -> None:
    """Each cell is a rate and an address."""
    left = room_for(list(rows), canvas.width * 0.38) + 10
    cell_width = min((canvas.width - left) / len(columns), 170)
    longest = room_for(list(columns), 200)
    is_turned = longest > cell_width < 90
    top, height = longest + 8 if is_turned else 26 if longest <= cell_width else 56, 25 * len(rows)
    axes = canvas.axes(
        left=left, right=canvas.width - left - cell_width * len(columns), top=top, height=height, bottom=2
    )
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.set_axis_off()
    axes.hlines(range(len(rows) + 1), 0, len(columns), color=COLOURS["line"], linewidth=0.8, clip_on=False)
    for x, column in enumerate(columns):
        middle = left + (x + 0.5) * cell_width
        if is_turned:
            canvas.text(middle, top - 6, column, 200, color=_MUTED, rotation=90, rotation_mode="anchor")
        else:
            for up, part in enumerate(reversed(wrapped(column, cell_width, 3))):
                canvas.text(middle, top - 13 - 15 * up, part, cell_width, color=_MUTED, ha="center")
    for y, row in enumerate(rows):
        canvas.text(0, top + (y + 0.5) * 25, row, left - 10)
        for x, column in enumerate(columns):
            if (row, column) in cells:
                rate, url = cells[row, column]
                box = Rectangle(
                    (x + 0.02, y + 0.06), 0.96, 0.88, facecolor=COLOURS["accent"], alpha=0.04 + 0.52 * rate
                )
                canvas.explain(axes.add_artist(box), f"{row}, {column}: {rate:.3f}", url)
                if cell_width > 30:
                    axes.text(x + 0.5, y + 0.5, f"{rate:.2f}", ha="center", va="center_baseline")


def frontier(canvas: Canvas, points: Sequence[Point], axis: str) -> None:
    """Solve rate against cost, in order of cost. The best arms are named first."""
    by_merit = sorted(points, key=lambda point: not point.is_best)
    named = (
        by_merit
        if len(points) <= len(SERIES)
        else [each for each in by_merit if each.is_best][-len(SERIES) :]
    )
    rest = [point for point in points if point not in named]
    n_keys = len(named) + bool(rest)
    axes = canvas.axes(left=52, right=12, top=8, height=230, bottom=52 + _legend_height(canvas, n_keys, 2))
    axes.set(xlabel=axis, ylabel="solve rate", ylim=(-0.04, 1.04))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(linewidth=0.8)
    best = [point for point in points if point.is_best]
    axes.step(
        [each.x for each in best], [each.y for each in best], "--", where="post", color=_MUTED, linewidth=1
    )
    keys = {}
    # Hollow marks of different shapes stay visible where two arms coincide.
    for point, colour, marker, size in zip(
        named, SERIES, "os^DvPXh", [14, 7, 10, 8, 10, 10, 10, 11], strict=False
    ):
        [mark] = axes.plot(
            point.x,
            point.y,
            marker,
            markersize=size,
            color=colour,
            fillstyle="none",
            markeredgewidth=1.6,
            zorder=3,
            clip_on=False,
        )
        canvas.explain(mark, point.label)
        keys[point.label] = mark
    if rest:
        [keys["other arms"]] = axes.plot(
            [each.x for each in rest], [each.y for each in rest], "o", markersize=5, color=_MUTED, alpha=0.6
        )
    axes.set_xlim(0, points[-1].x * 1.05 or 1)
    _legend(canvas, keys, 2)


def _rows(
    canvas: Canvas, lines: Sequence[Line], axis: str, n_keys: int = 0
) -> tuple[Axes, list[tuple[Line, float]]]:
    """Lay out labels and notes: beside the plot, or on a narrow canvas above each mark."""
    narrow, width = canvas.is_narrow, canvas.width
    notes = [(line.short_note if narrow and line.short_note else line.note) or "" for line in lines]
    labels = [line.label for line in lines if line.note is not None]
    left, right = (10, 10) if narrow else (room_for(labels, 290) + 20, room_for(notes, 240) + 20)
    heights = [30 if line.note is None else 40 if narrow else 27 for line in lines]
    bottom = 48 + _legend_height(canvas, n_keys, 4)
    axes = canvas.axes(left=left, right=right, top=0, height=sum(heights), bottom=bottom)
    axes.set(xlabel=fitted(axis, width), ylim=(sum(heights), 0))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(NullLocator())
    axes.grid(axis="x", linewidth=0.8)
    placed, top = [], 0
    for line, note, height in zip(lines, notes, heights, strict=True):
        if line.note is None:
            canvas.text(4, top + 18, line.label, width * 0.92, weight="bold")
        else:
            y = top + (12 if narrow else height / 2)
            canvas.text(4, y, line.label, width - room_for([note], width) - 6 if narrow else left - 19)
            canvas.text(
                width - 4,
                y,
                note,
                width,
                ha="right",
                color=_MUTED if line.colour == "accent" else COLOURS[line.colour],
            )
            placed.append((line, top + 29 if narrow else y))
            # It catches the pointer, which a shape with no fill at all would not.
            row = Rectangle(
                (0, 1 - (top + height) / canvas.height),
                1,
                height / canvas.height,
                facecolor=COLOURS["accent"],
                alpha=0.001,
                zorder=9,
            )
            canvas.explain(canvas.figure.add_artist(row), f"{line.label}: {line.note}", line.url)
        top += height
    return axes, placed


def _legend_height(canvas: Canvas, n_keys: int, columns: int) -> int:
    return _LEGEND_ROW * -(-n_keys // _legend_columns(canvas, columns))


def _legend_columns(canvas: Canvas, columns: int) -> int:
    return columns // 2 if canvas.is_narrow else columns


def _legend(canvas: Canvas, keys: Mapping[str, Any], columns: int = 4) -> None:
    if keys:
        columns = _legend_columns(canvas, columns)
        labels = [fitted(name, canvas.width / columns - 34) for name in keys]
        style = {"handlelength": 1, "handletextpad": 0.5, "borderaxespad": 0, "borderpad": 0.3}
        canvas.figure.legend(list(keys.values()), labels, loc="lower center", ncols=columns, **style)
