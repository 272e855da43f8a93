"""`traces audit`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import (
    DEFAULT_STORE,
    Format,
    FormatOption,
    StoreOption,
    StudyOption,
    WhereOption,
    notice,
    store_option,
)
from ..output import Row, many, one_line, print_rows, prose_width, say, width

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from ...analysis.auditing import Audit, Finding

app = typer.Typer()

# With so many lines for each kind of finding, an audit fits on a screen.
_WASTE_LINES, _RESULT_LINES = 3, 4
_ROWS_IN_A_TERMINAL = 20
_WIDEST, _ROOMY, _NARROWEST_TEXT = 140, 100, 20


@app.command(epilog="traces audit\ntraces audit loop\ntraces audit --format json")
def audit(
    finding: Annotated[
        str | None,
        typer.Argument(
            metavar="[FINDING[:NAME]]",
            help="List the episodes of one finding, such as loop, failed_call:TOOL or rule:WORDS.",
        ),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Say what goes wrong in logs and where their tokens go. It needs no model and no scores."""
    from ...analysis.auditing import AUDIT_SQL, Audit, episodes_of, episodes_sql
    from ...analysis.connection import ask

    def list_episodes(connection: "DuckDBPyConnection") -> list[Row]:
        kind, _, subject = (finding or "").partition(":")
        return episodes_of(connection, episodes_sql(connection, kind.lower().replace("-", "_"), subject))

    if finding:
        rows = ask(store, list_episodes, study=study, where=where, only=AUDIT_SQL)
        return (
            _print_episodes(rows, store_option(store)) if form is Format.table else _print_whole(rows, form)
        )
    found = ask(store, Audit.gather, study=study, where=where, only=AUDIT_SQL)
    if form is Format.table:
        filters = [
            f"--{name} {shlex.quote(text)}" for name, text in [("study", study), ("where", where)] if text
        ]
        return _print_audit(found, " ".join([*filters, store_option(store)]))
    _print_whole(found.rows, form)
    for sentence in found.caveats():
        notice(sentence)


def _print_audit(found: "Audit", options: str) -> None:
    from ...analysis.auditing import rule_cells

    if not found.totals["n_episodes"]:
        return say("There are no episodes here. Bring yours with: traces import FILE")
    named = [one_line(sentence, _WIDEST) for sentence in found.leads()]
    say(" ".join([found.headline(), *named, *found.caveats()]))
    waste, parts = found.waste(_WASTE_LINES), found.parts(_RESULT_LINES)
    if not waste and found.totals["n_with_steps"]:
        say("No loop, failed call, cut reply, broken cache or unused tool was found.")
    if waste:
        _print_lines("What goes wrong", waste)
    for line in waste:
        if line.is_merged and line.row["finding"].startswith("unused"):
            say(one_line(f"The {line.name}: {line.note}", 3 * prose_width() - _NARROWEST_TEXT))
    if parts:
        _print_lines("Where the tokens go", parts)
    if applied := [rule for rule in found.rules if rule["n_episodes"]]:
        title = f"Rules, in {many(max(rule['out_of'] for rule in applied), 'episode')}"
        print()
        _print_cut([{title: rule["subject"], **rule_cells(rule)} for rule in applied], title)
    if idle := [rule["subject"] for rule in found.rules if not rule["n_episodes"]]:
        print(one_line(f"{many(len(idle), 'rule')} never applied: {' | '.join(idle)}", min(width(), _WIDEST)))
    leads = [rule for rule in applied if rule["count"]] + [line.row for line in waste + parts]
    if leads:
        print()
        print(f"List the episodes of one with: traces audit {leads[0]['finding']} {options}".rstrip())


def _print_lines(title: str, lines: "list[Finding]") -> None:
    from ...analysis.auditing import dollars, share, tokens

    has_room, has_dollars = width() >= _ROOMY, any(line.row["dollars"] for line in lines)
    share_title = "of cost" if has_dollars else "share"
    rows = [
        {
            title: one_line(line.name, max(width() // 2 - 6, _NARROWEST_TEXT)),
            "episodes": line.row["n_episodes"] and f"{line.row['n_episodes']:,}",
            "dollars": dollars(line.row["dollars"]),
            "tokens": tokens(line.row["tokens"])
            if has_room or line.row["is_part"] or not has_dollars
            else None,
            share_title: share(line.row) if has_room or line.row["is_part"] else None,
            "": line.note or None,
        }
        for line in lines
    ]
    print()
    _print_cut(rows, "")


def _print_episodes(rows: list[Row], options: str) -> None:
    from ...analysis.auditing import dollars

    if not rows:
        return notice("No episode has that finding.")
    shown = rows[:_ROWS_IN_A_TERMINAL] if sys.stdout.isatty() else rows
    _print_cut(
        [
            {
                **{name: row[name] for name in ("trajectory_id", "step", "count", "tokens")},
                "dollars": dollars(row["dollars"]),
                "what": ": ".join(filter(None, [row["subject"], row["detail"]])) or None,
            }
            for row in shown
        ],
        "what",
    )
    if len(shown) < len(rows):
        notice(f"These are the costliest of {len(rows):,}. A pipe or --format csv gets them all.")
    notice(f"Read one with: traces show {rows[0]['trajectory_id']} {options}".rstrip())


def _print_cut(rows: list[Row], text: str) -> None:
    """Print a line for each row, with the column `text` cut to the room that the others leave."""
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [
        columns,
        *(["" if row[name] is None else one_line(row[name]) for name in columns] for row in rows),
    ]
    sizes = dict(zip(columns, (max(map(len, column)) for column in zip(*cells, strict=True)), strict=True))
    if text in sizes:
        room = min(width(), _WIDEST) - sum(size + 2 for name, size in sizes.items() if name != text)
        sizes[text] = min(sizes[text], max(room, _NARROWEST_TEXT // 2))
    for line in cells:
        fitted = (
            one_line(cell, size).ljust(size) if name in (columns[0], text) else cell.rjust(size)
            for cell, (name, size) in zip(line, sizes.items(), strict=True)
        )
        print("  ".join(fitted).rstrip())


def _print_whole(rows: list[Row], form: Format) -> None:
    columns = list(rows[0]) if rows else ["finding"]
    print_rows(columns, [list(row.values()) for row in rows], form)
