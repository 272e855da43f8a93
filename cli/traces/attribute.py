"""`traces attribute`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, StudyOption, WhereOption, notice
from ..output import print_rows
from . import options
from .layout import Row

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from ...analysis.connection import Table
    from ...analysis.factors import Choice

app = typer.Typer()

VERDICTS = ("helps", "hurts", "no effect", "undecided")


@app.command()
def attribute(
    factors: options.Factors = None,
    baselines: options.Baselines = None,
    by: options.By = None,
    metric: options.Metric = "solved",
    margin: options.Margin = None,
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
    from ...analysis.answer import Answer
    from ...analysis.attribution import Question, estimate
    from ...analysis.connection import ask, table
    from ...analysis.wording import unpaired_sentences
    from ...traces import Store
    from ...traces.errors import unknown
    from .answer import print_answer

    failing = [verdict.replace("-", " ").replace("_", " ") for verdict in fail_on or ()]
    for verdict in failing:
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)

    def find(connection: "DuckDBPyConnection") -> tuple["Choice", "Table", Answer | None]:
        found = estimate(connection, Question(factors or (), baselines, by or (), metric, margin))
        answer = Answer.gather(connection, found) if form is Format.table else None
        return found.choice, table(connection, "from _attributed"), answer

    choice, effects, answer = ask(Store(store), find, study=study, where=where)
    if answer:
        print_answer(answer)
    else:
        print_rows(*effects, form)
    for sentence in unpaired_sentences(choice, effects.records()):
        notice(sentence)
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
