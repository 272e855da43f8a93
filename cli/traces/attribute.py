"""`traces attribute`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, StudyOption, WhereOption, notice
from ..output import print_rows
from .layout import Row

if TYPE_CHECKING:
    import duckdb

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

    def find(connection: "duckdb.DuckDBPyConnection"):  # noqa: ANN202
        choice = estimate(connection, factors or (), baselines, by or (), metric, margin)
        answer = Answer.gather(connection, choice.factors, metric) if form is Format.table else None
        return choice, table(connection, "from _attributed"), answer

    choice, effects, answer = ask(Store(store), find, study=study, where=where)
    if answer:
        answer.print()
    else:
        print_rows(*effects, form)
    if not effects.rows:
        what = " or ".join(choice.factors) or "anything"
        notice(f'No pair: no environment has two arms that differ in {what}. See: traces sql "from factors"')
    if failing and (faults := _gate_faults(effects.records(), failing)):
        notice("Failed: " + "; ".join(faults) + ".")
        raise typer.Exit(1)


def _gate_faults(effects: Sequence[Row], failing: Sequence[str]) -> list[str]:
    """A gate must not pass what it could not judge. An interaction is no verdict on a factor."""
    faults = [] if effects else ["there is no pair to judge"]
    for row in effects:
        fault = "no scored pair" if not row["n_tasks"] else row["verdict"] or "confounded"
        if row["estimand"] != "interaction" and (fault in failing or fault not in VERDICTS):
            faults.append(f"{row['factor']}={row['level']} on {row['env']}: {fault}")
    return list(dict.fromkeys(faults))
