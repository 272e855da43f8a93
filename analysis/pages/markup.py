"""Templates in which users' text stays text."""

import re
from functools import cache
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from ...schema import display
from ..arms import level_name
from ..attribution import prose, wording
from .charts import Chart, Scatter
from .differences import excerpt, pieces
from .steps import as_printed, fields_of

MOST_ENVS = 12
"""A page has figures for this many environments."""

# Unicode has a picture for each ASCII control. The rest would be invisible, or reorder the text around them.
_VISIBLE = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n\r"} | {
    code: f"\\u{code:04x}"
    for code in (*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF)
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![\d.])")
_NUMBER = re.compile(r"[-+$~]?[\d,.]+[%kMB]?")
_DIFF = re.compile(r"^(?:diff --git |@@ .*@@)", re.MULTILINE)
_CODE = re.compile(r"^(?:\t| {4})\s*\S", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?: |$))")


class Link(NamedTuple):
    """A cell that leads somewhere in the viewer. In a report it has no address, and is plain text."""

    text: Any
    url: str | None
    shade: float = 0


def visible(text: str) -> str:
    return text if text.isprintable() else text.translate(_VISIBLE)


def cell(value: Any) -> str:
    if isinstance(value, Link):
        return cell(value.text)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3g}" if 0.001 <= abs(value) < 100 else prose.figure(value)
    return "" if value is None else display.shorten(str(value), 400)


def numeric_among(columns: list[str], rows: list[dict[str, Any]]) -> set[str]:
    return {name for name in columns if all(_NUMBER.fullmatch(cell(row[name]) or "0") for row in rows)}


def filled_columns(rows: list[dict[str, Any]]) -> list[str]:
    return [name for name in rows[0] if any(row[name] is not None for row in rows)]


def marked(text: str, wanted: str | None) -> str:
    """Mark each place that holds `wanted`, in any letter case."""
    if not wanted:
        return text
    parts = re.split(f"({re.escape(wanted)})", text, flags=re.IGNORECASE)
    return Markup().join(
        Markup("<mark>{}</mark>").format(visible(part)) if index % 2 else visible(part)
        for index, part in enumerate(parts)
    )


def against(text: str, other: str) -> Markup:
    """Mark the words that `other` lacks, unless the two have little in common."""
    own = [piece for piece in pieces(other, text) if piece.kind != "old"]
    is_alike = 2 * sum(len(piece.text) for piece in own if piece.kind == "same") >= len(text)
    return Markup().join(
        Markup("<ins>{}</ins>").format(visible(part)) if is_alike and kind == "new" else visible(part)
        for part, kind in own
    )


def fenced(text: str, language: str = "") -> Markup:
    """Write a markdown code block that nothing inside it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markup(f"{fence}{language}\n{visible(text)}\n{fence}")


def chart_file(chart: Chart | Scatter) -> str:
    """Draw a chart as an SVG file."""
    return _chart_template().render(chart=chart)


@cache
def _chart_template() -> jinja2.Template:
    return html_templates().from_string('{% from "charts.html" import as_file %}{{ as_file(chart) }}')


def html_templates(*packages: str) -> jinja2.Environment:
    return _templates(packages, autoescape=True, finalize=_as_html)


def markdown_templates(*packages: str) -> jinja2.Environment:
    return _templates(packages, finalize=as_markdown)


def _as_html(value: Any) -> Any:
    if value is None:
        return ""
    return visible(value) if type(value) is str else value


def as_markdown(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    line = " ".join(visible("" if value is None else str(value)).split())
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", line))


def _templates(packages: tuple[str, ...], **options: Any) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(package) for package in (*packages, __name__.rpartition(".")[0])]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        **options,
    )
    filters = [
        against,
        as_printed,
        cell,
        excerpt,
        fenced,
        fields_of,
        filled_columns,
        level_name,
        marked,
        numeric_among,
        display.shorten,
        prose.counted,
    ]
    environment.filters.update({each.__name__: each for each in filters})
    # What a form sends back has to be what the store holds, control characters and all.
    environment.filters.update(verbatim=escape)
    environment.tests.update(diff=_DIFF.search, code=_CODE.search)
    environment.globals.update(MOST_ENVS=MOST_ENVS, display=display, prose=prose, wording=wording)
    return environment
