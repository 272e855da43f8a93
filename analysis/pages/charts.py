"""The kinds of chart. They place figures that SQL has made, and compute none."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullLocator

from .canvas import COLOURS, LINE_HEIGHT, SERIES, Canvas, fitted, room_for, wrapped

_MUTED = COLOURS["muted"]
_LEGEND_ROW = 20
_NARROWEST_CELL = 64


@dataclass
class Line:
    """A row of a chart. One without `note` is a heading."""

    label: str
    note: str | None = None
    short_note: str | None = None
    """This stands in for `note` where there is little room."""
    colour: str = "accent"
    url: str | None = None
    span: tuple[float, float] | None = None
    point: float | None = None
    marks: Mapping[str, float | None] = field(default_factory=dict)
    """Marks are the parts of a stacked bar, or the values that a point is held against."""


class Point(NamedTuple):
    label: str
    x: float | None
    y: float
    is_best: bool
    url: str | None = None


def intervals(canvas: Canvas, lines: Sequence[Line], axis: str, *, is_rate: bool = False) -> None:
    """Draw a forest plot. Rates run from 0 to 1, and effects stand around a line at 0."""
    names = list(dict.fromkeys(name for line in lines for name, x in line.marks.items() if x is not None))
    axes, placed = _rows(canvas, lines, axis, names)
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
    """Draw bars that each begin where the one above ended."""
    axes, placed = _rows(canvas, lines, axis)
    bars = [(y, *line.span, COLOURS[line.colour]) for line, y in placed if line.span]
    ys, starts, ends, colours = zip(*bars, strict=True)
    widths = [end - start for start, end in zip(starts, ends, strict=True)]
    axes.barh(ys, widths, 13, starts, color=colours, edgecolor=colours, linewidth=1)
    if not canvas.is_narrow:
        axes.vlines(ends[:-1], ys[:-1], ys[1:], color=_MUTED, linewidth=0.8)
    least, most = min(*starts, *ends), max(*starts, *ends)
    axes.set_xlim(least, most * 1.02 or 1)


def stacked_bars(canvas: Canvas, lines: Sequence[Line], axis: str, palette: Sequence[str]) -> None:
    """Draw stacked bars. `palette` has the parts of all charts of this kind, so each keeps its colour."""
    names = sorted({name for line in lines for name in line.marks})
    axes, placed = _rows(canvas, lines, axis, names)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ends, keys = dict.fromkeys((y for _, y in placed), 0.0), {}
    for name in names:
        sizes = {y: size for line, y in placed if (size := line.marks.get(name))}
        starts = [ends[y] for y in sizes]
        round_, index = divmod(palette.index(name), len(SERIES))
        keys[name] = axes.barh(
            list(sizes), list(sizes.values()), 13, starts, color=SERIES[index], alpha=0.45**round_
        )
        ends |= {y: ends[y] + size for y, size in sizes.items()}
    _legend(canvas, keys)


def heat_map(
    canvas: Canvas,
    rows: Sequence[str],
    columns: Sequence[str],
    cells: Mapping[tuple[str, str], tuple[float, str | None]],
) -> None:
    """Draw cells that each have a rate and an address. Columns that do not fit go on in a block below."""
    left = room_for(list(rows), canvas.width * 0.42) + 14
    n_across = min(len(columns), int((canvas.width - left) // _NARROWEST_CELL))
    width = min((canvas.width - left) / n_across, 170)
    axes = canvas.axes(left=0, right=0, top=0, height=1, bottom=0)
    labels, top = [], 0.0
    for start in range(0, len(columns), n_across):
        block = columns[start : start + n_across]
        heads = [wrapped(column, width - 6) for column in block]
        top += max(map(len, heads)) * LINE_HEIGHT + (22 if start else 8)
        for index, head in enumerate(heads):
            middle = left + (index + 0.5) * width, top - 5 - len(head) * LINE_HEIGHT / 2
            labels.append((*middle, head, {"color": _MUTED, "ha": "center"}))
        for row in (row for row in rows if any((row, column) in cells for column in block)):
            label = wrapped(row, left - 13)
            height = 10 + LINE_HEIGHT * len(label)
            axes.hlines(top, 0, left + width * len(block), color=COLOURS["line"], linewidth=0.8)
            labels.append((4, top + height / 2, label, {}))
            for index, column in enumerate(block):
                if (row, column) in cells:
                    (rate, url), x = cells[row, column], left + index * width
                    shade = {"facecolor": COLOURS["accent"], "alpha": 0.04 + 0.52 * rate}
                    box = Rectangle((x + 1, top + 1.5), width - 2, height - 3, **shade)
                    canvas.explain(axes.add_artist(box), f"{row}, {column}: {rate:.3f}", url)
                    labels.append((x + width / 2, top + height / 2, [f"{rate:.3f}"], {"ha": "center"}))
            top += height
    canvas.resize(top + 2)
    axes.set(xlim=(0, canvas.width), ylim=(canvas.height, 0))
    axes.set_axis_off()
    for x, y, label, style in labels:
        canvas.lines(x, y, label, **style)


def frontier(canvas: Canvas, points: Sequence[Point], axis: str) -> None:
    """Plot solve rate against cost. The points come in order of cost, and one with no cost is a line."""
    placed = [point for point in points if point.x is not None]
    best = [point for point in placed if point.is_best]
    named = (
        sorted(placed, key=lambda point: not point.is_best)
        if len(placed) <= len(SERIES)
        else best[-len(SERIES) :]
    )
    styles = {
        # Hollow marks of different shapes stay visible where two arms coincide.
        point: {
            "marker": marker,
            "markersize": size,
            "color": colour,
            "fillstyle": "none",
            "markeredgewidth": 1.6,
        }
        for point, colour, marker, size in zip(
            named, SERIES, "os^DvPXh", [14, 7, 10, 8, 10, 10, 10, 11], strict=False
        )
    }
    names = {point: point.label for point in named}
    for point in points:
        names.setdefault(point, "cost unknown" if point.x is None else "other arms")
    bottom = 52 + _legend_height(canvas, list(dict.fromkeys(names.values())), 2)
    axes = canvas.axes(left=58, right=12, top=8, height=230, bottom=bottom)
    axes.set(xlabel=axis, ylabel="solve rate")
    axes.xaxis.set_major_locator(MaxNLocator(4 if canvas.is_narrow else 6, steps=[1, 2, 5, 10]))
    axes.grid(linewidth=0.8)
    axes.step(
        [each.x or 0 for each in best],
        [each.y for each in best],
        "--",
        where="post",
        color=_MUTED,
        linewidth=1,
    )
    keys = {}
    for point, name in names.items():
        if point.x is None:
            keys[name] = axes.axhline(point.y, linestyle=":", color=COLOURS["warn"])
        else:
            style = styles.get(point) or {"marker": "o", "markersize": 5, "color": _MUTED, "alpha": 0.6}
            [keys[name]] = axes.plot(point.x, point.y, linestyle="none", zorder=3, clip_on=False, **style)
        canvas.explain(keys[name], point.label, point.url)
    highest = max(point.y for point in points) or 1
    axes.set_ylim(-0.04 * highest, 1.08 * highest)
    _legend(canvas, keys, 2)


def _rows(
    canvas: Canvas, lines: Sequence[Line], axis: str, keys: Sequence[str] = ()
) -> tuple[Axes, list[tuple[Line, float]]]:
    """Lay out labels and notes: beside the plot, or on a narrow canvas above each mark."""
    narrow, width = canvas.is_narrow, canvas.width
    notes = [(line.short_note if narrow and line.short_note else line.note) or "" for line in lines]
    names = [line.label for line in lines if line.note is not None]
    left, right = (10, 10) if narrow else (room_for(names, 290) + 20, room_for(notes, 260) + 20)
    labels = []
    for line, note in zip(lines, notes, strict=True):
        room = width - room_for([note], width) - 14 if narrow else left - 19
        labels.append(wrapped(line.label, width * 0.88 if line.note is None else room))
    padding = 25 if narrow else 12
    heights = [
        LINE_HEIGHT * len(label) + (15 if line.note is None else padding)
        for line, label in zip(lines, labels, strict=True)
    ]
    bottom = 48 + _legend_height(canvas, keys, 4)
    axes = canvas.axes(left=left, right=right, top=0, height=sum(heights), bottom=bottom)
    axes.set(xlabel=fitted(axis, width), ylim=(sum(heights), 0))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(NullLocator())
    axes.grid(axis="x", linewidth=0.8)
    placed, top = [], 0
    for line, label, note, height in zip(lines, labels, notes, heights, strict=True):
        if line.note is None:
            canvas.lines(4, top + height / 2 + 3, label, weight="bold")
        else:
            y = top + height / 2 - (8 if narrow else 0)
            canvas.lines(4, y, label)
            colour = _MUTED if line.colour == "accent" else COLOURS[line.colour]
            canvas.text(width - 4, y, note, width, ha="right", color=colour)
            placed.append((line, top + height - 11 if narrow else y))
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


def _legend_labels(canvas: Canvas, names: Iterable[str], columns: int) -> tuple[list[list[str]], int]:
    """Wrap each name, and count the columns that the names stand in."""
    columns = columns // 2 if canvas.is_narrow else columns
    return [wrapped(name, canvas.width / columns - 44) for name in names], columns


def _legend_height(canvas: Canvas, names: Sequence[str], columns: int) -> int:
    labels, columns = _legend_labels(canvas, names, columns)
    row = _LEGEND_ROW + LINE_HEIGHT * (max(map(len, labels), default=1) - 1)
    return row * math.ceil(len(labels) / columns)


def _legend(canvas: Canvas, keys: Mapping[str, Any], columns: int = 4) -> None:
    if keys:
        labels, columns = _legend_labels(canvas, keys, columns)
        texts = ["\n".join(lines) for lines in labels]
        style = {"handlelength": 1, "handletextpad": 0.5, "borderaxespad": 0, "borderpad": 0.3}
        canvas.figure.legend(list(keys.values()), texts, loc="lower center", ncols=columns, **style)
