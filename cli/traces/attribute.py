"""`traces attribute`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, StudyOption, WhereOption, notice
from ..output import print_rows
from .layout import Row, one_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from ...analysis.connection import Table
    from ...analysis.factors import Choice

app = typer.Typer()

VERDICTS = ("helps", "hurts", "no effect", "undecided")

BaselineOption = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline",
        metavar="[FACTOR=]VALUE",
        help="The level to compare with. Default: off, all or react, or else the one that was run first.",
    ),
]


@app.command()
def attribute(
    factors: Annotated[
        list[str] | None,
        typer.Option(
            "--factor",
            metavar="NAME",
            help="A component, a tag, model, strategy, scaffold or arm. Default: what varies.",
        ),
    ] = None,
    baselines: BaselineOption = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Split by a column, a component or a tag.")
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="solved, score, tokens, steps, seconds or dollars.")
    ] = "solved",
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="The largest effect that counts as none. Default: 0.05, or for a cost 5% of the baseline's.",
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="VERDICT", help="Exit 1 on this verdict, and when there is no pair to judge."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Say what each factor was worth."""
    from ...analysis.attribution import estimate
    from ...analysis.connection import ask, table
    from ...traces import Store
    from ...traces.errors import unknown
    from .answer import Answer

    failing = [verdict.replace("-", " ").replace("_", " ") for verdict in fail_on or ()]
    for verdict in failing:
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)

    def find(connection: "DuckDBPyConnection") -> tuple["Choice", "Table", Answer | None]:
        choice = estimate(connection, factors or (), baselines, by or (), metric, margin)
        answer = Answer.gather(connection, choice.names, metric) if form is Format.table else None
        return choice, table(connection, "from _attributed"), answer

    choice, effects, answer = ask(Store(store), find, study=study, where=where)
    if answer:
        answer.print()
    else:
        print_rows(*effects, form)
    _report_unpaired(choice, effects.records())
    if failing and (faults := _gate_faults(effects.records(), failing)):
        notice("Failed: " + "; ".join(faults) + ".")
        raise typer.Exit(1)


def _report_unpaired(choice: "Choice", effects: Sequence[Row]) -> None:
    if not choice.factors:
        notice("There is nothing to compare: no environment has two arms. Add some with --vary or --tag.")
    shown = {(row["factor"], row[side]) for row in effects for side in ("level", "baseline")}
    for factor in choice.factors:
        if left_out := [level for level in factor.set_levels if (factor.name, level) not in shown]:
            notice(
                f"No pair for {factor.name} {one_line(', '.join(left_out), 200)}: "
                "a level needs a baseline in its environment, with the same model and other factors."
            )


def _gate_faults(effects: Sequence[Row], failing: Sequence[str]) -> list[str]:
    """A gate must not pass what it could not judge. An interaction is no verdict on a factor."""
    faults = [] if effects else ["there is no pair to judge"]
    for row in effects:
        fault = "no scored pair" if not row["n_tasks"] else row["verdict"] or "confounded"
        if row["estimand"] != "interaction" and (fault in failing or fault not in VERDICTS):
            faults.append(f"{row['factor']}={row['level']} on {row['env']}: {fault}")
    return list(dict.fromkeys(faults))
