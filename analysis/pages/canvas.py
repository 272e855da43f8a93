"""A matplotlib figure, measured in pixels, that becomes SVG for a file or for a page."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from ...schema.display import shorten
from .markup import visible

WIDE, NARROW = 780, 340

# In a page, each gives way to the style sheet's variable of its name, which follows the reader's theme.
COLOURS = {
    "paper": "#ffffff",
    "ink": "#1b2230",
    "muted": "#5d6778",
    "line": "#dfe3ea",
    "accent": "#3457d5",
    "good": "#0f7b5f",
    "bad": "#c2372c",
    "warn": "#9a6200",
    "violet": "#8347c9",
    "cyan": "#0b7fa3",
    "pink": "#c23b87",
}
SERIES = [COLOURS[name] for name in ("accent", "warn", "violet", "good", "bad", "cyan", "pink", "muted")]

LINE_HEIGHT = 15

_LETTER_WIDTH = 6.9
_MOST_LINES = 8
# Where a label may break, the best place first.
_BREAKS = ("(?<= /) ", "(?<=[ ,])", "(?<=[-_=/:])", "")
_COLOUR = re.compile("|".join(COLOURS.values()))
_VARIABLES = {colour: f"var(--{name})" for name, colour in COLOURS.items()}
_STYLE = {
    "svg.fonttype": "none",  # Text stays text: small, searchable, and in the reader's fonts.
    "text.parse_math": False,
    "font.size": 12.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": COLOURS["ink"],
    "axes.facecolor": "none",
    "axes.axisbelow": True,
    "axes.labelcolor": COLOURS["muted"],
    "axes.labelpad": 7,
    "legend.columnspacing": 3,
    "grid.color": COLOURS["line"],
    "legend.frameon": False,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in [("major.size", 0), ("labelsize", 11.5), ("labelcolor", COLOURS["muted"])]
    },
}

# matplotlib's settings are global.
_drawing = threading.Lock()


class Canvas:
    def __init__(self, width: int) -> None:
        self.width, self.height, self.is_narrow = width, 0.0, width < WIDE
        self.figure = Figure(dpi=72)
        self.tips: dict[str, tuple[str, str | None]] = {}

    def axes(self, *, left: float, right: float, top: float, height: float, bottom: float) -> Axes:
        """Size the figure around one plot of this height, with these margins."""
        self.resize(top + height + bottom)
        box = left / self.width, bottom / self.height, 1 - (left + right) / self.width, height / self.height
        return self.figure.add_axes(box)

    def resize(self, height: float) -> None:
        self.height = height
        self.figure.set_size_inches(self.width / 72, height / 72)

    def text(self, x: float, y: float, text: str, room: float, **style: Any) -> None:
        """Write at a distance from the top left corner, in at most `room` pixels."""
        self.figure.text(
            x / self.width, 1 - y / self.height, fitted(text, room), va="center_baseline", **style
        )

    def lines(self, x: float, y: float, lines: list[str], **style: Any) -> None:
        """Write the lines of `wrapped`, with their middle at `y`."""
        for index, line in enumerate(lines):
            self.text(x, y + (index - (len(lines) - 1) / 2) * LINE_HEIGHT, line, self.width, **style)

    def explain(self, artist: Artist, tip: str, url: str | None = None) -> None:
        """Give a mark a tooltip, and with `url` make it a link."""
        name = f"mark-{len(self.tips)}"
        artist.set_gid(name)
        self.tips[name] = visible(shorten(tip, 1000)), url


@dataclass
class Chart:
    title: str
    draw: Callable[[Canvas], None]

    def as_file(self) -> str:
        return self._svg(WIDE, is_inline=False)

    def as_html(self) -> Markup:
        """Draw the chart twice, as a chart that was merely shrunk to fit a phone could not be read."""
        wide, narrow = (Markup(self._svg(width, is_inline=True)) for width in (WIDE, NARROW))
        return Markup('<div class="chart wide">{}</div><div class="chart narrow">{}</div>').format(
            wide, narrow
        )

    def _svg(self, width: int, *, is_inline: bool) -> str:
        # The salt keeps the ids of a page's charts apart, and the same from one run to the next.
        style = {**_STYLE, "svg.hashsalt": ascii((self.title, width))}
        with _drawing, matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's fonts will have it.
            canvas, file = Canvas(width), io.StringIO()
            self.draw(canvas)
            canvas.figure.patch.set_visible(not is_inline)
            FigureCanvasSVG(canvas.figure).print_svg(file, metadata={"Date": None})
        svg = ElementTree.fromstring(file.getvalue())
        _tidy(svg, canvas, is_inline)
        svg.attrib.update(width=str(width), height=f"{canvas.height:.0f}", role="group")
        svg.attrib.update({"xmlns": "http://www.w3.org/2000/svg", "aria-label": visible(self.title)})
        return ElementTree.tostring(svg, encoding="unicode")


def fitted(text: str, room: float) -> str:
    return shorten(visible(" ".join(text[:500].split())), int(room / _LETTER_WIDTH))


def wrapped(text: str, room: float) -> list[str]:
    """Break a label into lines. One that is far too long loses its middle, as names differ at their ends."""
    lines = _broken(visible(" ".join(text.split())), max(int(room / _LETTER_WIDTH), 1), _BREAKS)
    half = _MOST_LINES // 2
    return lines if len(lines) <= _MOST_LINES else [*lines[: half - 1], "…", *lines[-half:]]


def _broken(text: str, most: int, breaks: tuple[str, ...]) -> list[str]:
    if len(text.rstrip()) <= most:
        return [text.rstrip()]
    joint = " " if breaks[0].endswith(" ") else ""
    lines = [""]
    for part in filter(None, re.split(breaks[0], text)):
        if lines[-1] and len((lines[-1] + part).rstrip()) > most:
            lines.append("")
        lines[-1] += part + joint
    return [each for line in lines for each in _broken(line, most, breaks[1:])]


def room_for(texts: list[str], most: float) -> float:
    return min(max(map(len, texts), default=0) * _LETTER_WIDTH + 1, most)


def _tidy(svg: ElementTree.Element, canvas: Canvas, is_inline: bool) -> None:
    for element in list(svg.iter()):
        element.tag = _local(element.tag)
        element.attrib = {_local(name): " ".join(value.split()) for name, value in element.items()}
        element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
        element.tail = None
        if element.tag != "text":
            element.text = None
        if is_inline and (style := element.get("style")):
            style = re.sub("font-family: [^;]*;? ?", "", style)
            element.set("style", _COLOUR.sub(lambda match: _VARIABLES[match[0]], style))
        if element.tag == "g" and (name := element.attrib.pop("id", None)) in canvas.tips:
            tip, url = canvas.tips[name]
            ElementTree.SubElement(element, "title").text = tip
            if url:
                element.tag = "a"
                element.attrib.update({"href": url, "aria-label": tip})


def _local(name: str) -> str:
    """HTML knows no namespaces."""
    return name.rpartition("}")[2]
