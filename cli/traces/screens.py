"""A screen as a terminal shows it: a row for each part, then what to cut and whether that held."""

from collections.abc import Sequence

from ...analysis.attribution.screens import GROUPS, Screen, cost_of, part_label, tokens_of
from ...analysis.attribution.wording import cautious_figures, effect_figures, figure, quantity
from ...analysis.connection import Row
from .bars import bars
from .layout import one_line, prose_width, say, sections

_LONGEST_LABEL = 26
_NARROWEST_BAR = 9


def print_screens(screens: Sequence[Screen], asides: dict[str, list[str]]) -> None:
    for index, screen in enumerate(screens):
        [(heading, _)] = sections(screen.rows[:1], "env", "model", "split")
        print(end="\n" * bool(index))
        say(f"{heading}: effects on {quantity(screen.metric)} [95% interval]")
        _print_paragraph(screen.method())
        _print_parts(screen)
        for warning in [*screen.warnings(), *asides.get(screen.rows[0]["env"], ())]:
            _print_paragraph([warning])
        _print_paragraph(screen.proposal())
        print_confirmation(screen)


def print_confirmation(screen: Screen) -> None:
    if not screen.confirmations:
        return
    _print_paragraph([screen.confirmation_method()])
    print()
    for row in screen.confirmations:
        label = f"{row['level']} vs {row['baseline']}"
        means = f"{figure(row['level_mean'])} vs {figure(row['baseline_mean'])}" if row["n_tasks"] else ""
        print(f"  {label:17}  {means}  {cautious_figures(row)}  {row['verdict'] or 'confounded'}")
    _print_paragraph(screen.conclusion())


def _print_parts(screen: Screen) -> None:
    groups = [*screen.grouped()]
    rows = [row for _, each in groups for row in each]
    has_costs = any(row["tokens"] is not None for row in rows)
    titles = ["", "effect", "verdict", *["tokens", "per 1,000"] * has_costs]
    cells = [titles, *(_cells(row)[: len(titles)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    others = sum(widths[1:]) + 2 * len(widths)
    # A long name gets a line of its own.
    widths[0] = min(widths[0], max(_LONGEST_LABEL, prose_width() - others - 2 * _NARROWEST_BAR))
    room = prose_width() - others - widths[0] - 2
    drawn = [" " * room, *bars(rows, room)] if room >= _NARROWEST_BAR else [""] * len(cells)
    lines = iter(_line(each, widths, bar) for each, bar in zip(cells, drawn, strict=True))
    print(f"\n{next(lines)}")
    if has_costs:
        print(_line(["", "", "", "", "episodes"], widths, drawn[0]))
    for group, own in groups:
        if "proposed" in screen.sets:
            say(GROUPS[group])
        for _ in own:
            print(next(lines))


def _cells(row: Row) -> list[str]:
    verdict = row["verdict"] or "confounded"
    return [one_line(part_label(row)), effect_figures(row), verdict, tokens_of(row), cost_of(row)]


def _line(cells: Sequence[str], widths: Sequence[int], bar: str) -> str:
    label, effect, verdict, *costs = cells
    if len(label) > widths[0]:
        label = one_line(label, prose_width() - 2) + "\n  " + " " * widths[0]
    columns = [label.ljust(widths[0]), effect.rjust(widths[1]), *[bar] * bool(bar), verdict.ljust(widths[2])]
    columns += [cost.rjust(width) for cost, width in zip(costs, widths[3:], strict=True)]
    return ("  " + "  ".join(columns)).rstrip()


def _print_paragraph(sentences: Sequence[str]) -> None:
    if sentences:
        print()
        say(" ".join(sentences))
