"""`traces attribute`, `traces report` and `traces sql`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..app import (
    COMMON,
    DEFAULT_STORE,
    Format,
    FormatOption,
    ScorerOption,
    StoreOption,
    StudyOption,
    WhereOption,
    notice,
    store_option,
)
from ..output import Row, print_fitted, print_rows, prose_width
from .rates import rates

app = typer.Typer()
app.command(epilog="traces rates\ntraces rates --view failure_causes")(rates)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from ...analysis.attribution import Question
    from ...analysis.attribution.answer import Answer


_common = partial(typer.Option, rich_help_panel=COMMON)
_measuring = partial(typer.Option, rich_help_panel="How to measure it")

Factors = Annotated[
    list[str] | None,
    _common(
        "--factor",
        metavar="NAME",
        help="What to compare the arms by: a component or a tag, or model, strategy, scaffold or arm. "
        "Default: all that varies.",
    ),
]
Baselines = Annotated[
    list[str] | None,
    _common(
        "--baseline",
        metavar="[FACTOR=]VALUE",
        help="The level to compare with. Default: off, all or react, or else the first declared or run.",
    ),
]
By = Annotated[
    list[str] | None,
    _common(
        metavar="COLUMN", help="Give the effect for each value of a task's column, a component or a tag."
    ),
]
Metric = Annotated[
    str | None,
    _common(
        "--metric",
        metavar="NAME",
        help="solved, score, tokens, steps, seconds or dollars, or a behaviour: calls:TOOL, says:REGEX, "
        "judge:QUESTION or a SQL condition. Default: solved, or on recorded steps, changes.",
    ),
]
Margin = Annotated[
    float | None,
    _measuring(
        metavar="X",
        help="The largest effect that counts as none. Default: 0.05, which is 5 points, or 5% of a cost.",
    ),
]
Cluster = Annotated[
    str | None, _measuring(metavar="COLUMN", help="Group the tasks by this, in place of any grouping found.")
]


class AnswerFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    comment = "comment"


@app.command(
    epilog="traces attribute\n"
    "traces attribute --factor scratchpad --by kind\n"
    "traces attribute --factor scratchpad --fail-on worse --format comment"
)
def attribute(
    factors: Factors = None,
    baselines: Baselines = None,
    by: By = None,
    metric: Metric = None,
    margin: Margin = None,
    cluster: Cluster = None,
    scorer: ScorerOption = None,
    details: Annotated[
        bool, _common("--details", help="Add the method, and every effect and interaction in words.")
    ] = False,
    why: Annotated[bool, _common("--why", help="Split each effect by the kinds of failure.")] = False,
    fail_on: Annotated[
        list[str] | None,
        _common(
            metavar="VERDICT",
            help="Exit 1 on this verdict, or with `worse` unless a loss beyond the margin is ruled out. "
            "It also fails when errors rise, and on what it cannot judge.",
        ),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: Annotated[
        AnswerFormat,
        typer.Option(
            "--format", case_sensitive=False, help="How to print rows. `comment` suits a pull request."
        ),
    ] = AnswerFormat.table,
) -> None:
    """Say how much each difference between the arms helped or hurt."""
    from ...analysis.attribution import Question, estimate, gate, notes
    from ...analysis.attribution.answer import ANSWER_SQL, Answer
    from ...analysis.attribution.why import why_sql
    from ...analysis.connection import ask, table
    from ...traces import UserError

    if why and form is AnswerFormat.comment:
        raise UserError("A comment has no room for --why. Use --format markdown.")
    failing = gate.conditions(fail_on or ())
    question = Question(factors or (), baselines, by or (), metric, margin, cluster, is_gate=bool(failing))
    scope = {"study": study, "where": where, "scorer": scorer}

    # Nothing is printed in here, as a compaction makes it start again.
    def find(connection: "DuckDBPyConnection") -> tuple[Callable[[], None], list[str], Answer | None]:
        found = estimate(connection, question)
        if form is AnswerFormat.comment:
            from ...analysis.report.comment import comment

            answer = Answer.gather(connection, found, failing)
            return partial(print, *comment(connection, answer), sep="\n"), [], answer
        answer = Answer.gather(connection, found, failing) if failing else None
        hidden = "" if found.splits else "exclude (split_by)"
        rows = table(connection, f"select * {hidden} from ({why_sql(found)})" if why else "from _attributed")
        warnings = [
            *notes.unpaired(connection, found),
            *chain(*notes.caveats(connection, found.metric).values()),
        ]
        return partial(print_rows, *rows, form), warnings, answer

    if form is AnswerFormat.table:
        answer = print_answer(store, question, failing=failing, details=details, why=why, **scope)
    else:
        show, warnings, answer = ask(store, find, only=[*ANSWER_SQL, "_why"] if why else ANSWER_SQL, **scope)
        show()
        for warning in warnings:
            notice(warning)
    if answer and answer.gate and not answer.gate.passes:
        if form is not AnswerFormat.table:
            notice(" ".join(answer.headline()))
        raise typer.Exit(1)


def print_answer(
    store: Path,
    question: "Question",
    *,
    failing: Sequence[str] = (),
    details: bool = False,
    why: bool = False,
    study: str | None = None,
    where: str | None = None,
    scorer: str | None = None,
    plan_id: str | None = None,
) -> "Answer":
    """With a `plan_id`, the screens are those of that run, and not the store's latest."""
    from ...analysis.attribution import estimate
    from ...analysis.attribution.answer import ANSWER_SQL, Answer
    from ...analysis.attribution.text import as_text
    from ...analysis.attribution.why import parts_of
    from ...analysis.connection import ask
    from ...traces.store.sql import literal

    def find(connection: "DuckDBPyConnection") -> tuple[Answer, list[Row]]:
        if plan_id:
            connection.execute(f"create temp table _latest_designs as from _designs_of({literal(plan_id)})")
        found = estimate(connection, question)
        return Answer.gather(connection, found, failing), parts_of(connection, found) if why else []

    only = [*ANSWER_SQL, "_why"] if why else ANSWER_SQL
    answer, parts = ask(store, find, study=study, where=where, scorer=scorer, only=only)
    print(as_text(answer, prose_width(), details=details, parts=parts, options=store_option(store)))
    return answer


@app.command(epilog="traces report --out report.html")
def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .html file, or a .md file, whose charts go beside it.")
    ] = Path("report.html"),
    factors: Factors = None,
    baselines: Baselines = None,
    by: By = None,
    metric: Metric = None,
    margin: Margin = None,
    cluster: Cluster = None,
    scorer: ScorerOption = None,
    no_transcripts: Annotated[
        bool, typer.Option("--no-transcripts", help="Leave out the text of every episode.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
) -> None:
    """Write a report to send: the answer, its figures and their SQL."""
    from ...analysis.attribution import Question
    from ...analysis.report.writing import write_report
    from ...traces import Store

    question = Question(factors or (), baselines, by or (), metric, margin, cluster)
    page, *charts = write_report(
        Store(store),
        out.expanduser(),
        question,
        study=study,
        where=where,
        scorer=scorer,
        transcripts=not no_transcripts,
    )
    notice(f"Wrote {page}" + (f", with its charts in {charts[0].parent}." if charts else "."))


@app.command(epilog='traces sql "select scaffold, avg(n_steps) from trajectories group by all"')
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help='One SELECT. "show tables" lists the views.')],
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Run a query on the store's views. It cannot write."""
    from ...analysis.listing import select_only
    from ...traces import Store

    columns, rows = select_only(Store(store), query, study=study, where=where)
    if form is Format.table:
        print_fitted(columns, rows)
    else:
        print_rows(columns, rows, form)
