"""`traces attribute`."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import DEFAULT_STORE, StoreOption, StudyOption, WhereOption, notice
from ..output import print_rows
from . import options

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

app = typer.Typer()

_SQL = (
    *("_factors", "_unsplit", "_attribution", "_gate", "_flipped_tasks", "_side_costs"),
    *("_totals", "_arm_counts", "_hampered_arms", "noise_floor", "variance_shares", "cost_frontier"),
    *("_latest_designs", "_screen", "_sets"),
)


class Form(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    comment = "comment"


@app.command()
def attribute(
    factors: options.Factors = None,
    baselines: options.Baselines = None,
    by: options.By = None,
    metric: options.Metric = "solved",
    margin: options.Margin = None,
    cluster: options.Cluster = None,
    scorer: options.Scorer = None,
    why: Annotated[bool, typer.Option("--why", help="Split each effect by the kinds of failure.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VERDICT",
            help="Exit 1 on this verdict, or with `worse` unless a loss beyond the margin is ruled out. "
            "It also fails when errors rise, and on what it cannot judge.",
        ),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: Annotated[
        Form,
        typer.Option(
            "--format", case_sensitive=False, help="How to print rows. `comment` suits a pull request."
        ),
    ] = Form.table,
) -> None:
    """Say how much each difference between the arms helped or hurt."""
    from ...analysis.attribution import Question, estimate, gate
    from ...analysis.attribution.answer import asides_on, effects_of, unpaired
    from ...analysis.attribution.hampered import hampered_sentences
    from ...analysis.attribution.screens import screens_of
    from ...analysis.attribution.why import parts_of, why_sql
    from ...analysis.connection import ask, table
    from ...traces import Store, UserError
    from .answer import print_answer

    if why and form is Form.comment:
        raise UserError("A comment has no room for --why. Use --format markdown.")
    failing = gate.conditions(fail_on or ())
    question = Question(factors or (), baselines, by or (), metric, margin, cluster, is_gate=bool(failing))

    # Nothing is printed in here, as a compaction makes it start again.
    def find(connection: "DuckDBPyConnection") -> tuple[Callable[[], None], list[str], list[str] | None]:
        found = estimate(connection, question)
        faults = gate.faults(connection, failing) if failing else None
        if form is Form.table:
            effects = effects_of(connection)
            asides, screens = asides_on(connection, found, effects), screens_of(connection, found)
            parts = parts_of(connection, found) if why else None
            show = partial(print_answer, screens, effects, asides, found.metric, parts)
        elif form is Form.comment:
            from ...analysis.report.comment import comment

            show = partial(print, *comment(connection, found, faults), sep="\n")
        else:
            hidden = "" if found.splits else "exclude (split_by)"
            rows = f"select * {hidden} from ({why_sql(found)})" if why else "from _attributed"
            show = partial(print_rows, *table(connection, rows), form)
        # The table has these among its asides.
        hampered = {} if form is Form.table else hampered_sentences(connection)
        return show, [*unpaired(connection, found), *chain(*hampered.values())], faults

    only = [*_SQL, *["_why"] * why]
    show, notices, faults = ask(Store(store), find, study=study, where=where, scorer=scorer, only=only)
    show()
    for sentence in notices:
        notice(sentence)
    if faults:
        notice("Failed: " + "; ".join(faults) + ".")
        raise typer.Exit(1)
