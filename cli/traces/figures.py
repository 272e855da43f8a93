"""`traces sql` and `traces rates`."""

from enum import StrEnum
from itertools import groupby
from typing import Annotated

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, StudyOption, WhereOption, notice
from ..output import print_rows
from . import options
from .layout import Row, hoist, print_fitted, print_table, say, sections

app = typer.Typer()


class View(StrEnum):
    solve_rates = "solve_rates"
    pass_rates = "pass_rates"
    cost_frontier = "cost_frontier"
    failure_causes = "failure_causes"
    failure_kinds = "failure_kinds"
    regenerate_counts = "regenerate_counts"
    noise_floor = "noise_floor"
    agreement = "agreement"
    other_costs = "other_costs"
    leaderboard = "leaderboard"


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help='One SELECT. "show tables" lists the views.')],
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Run a query on the store's views. It cannot write."""
    from ...analysis.reading import select_only
    from ...traces import Store

    columns, rows = select_only(Store(store), query, study=study, where=where)
    if form is Format.table:
        print_fitted(columns, rows)
    else:
        print_rows(columns, rows, form)


@app.command()
def rates(
    view: Annotated[
        View, typer.Option(metavar="NAME", help=f"Which figures: {', '.join(View)}.")
    ] = View.solve_rates,
    scorer: options.Scorer = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Print each arm's solve rate, or another of its figures."""
    from ...analysis.arms import tell_apart
    from ...analysis.connection import ask, table
    from ...traces import Store

    # Each arm of a design meets a task or two, and there are thousands. Files still get every row.
    kept = " where arm_id not in (from _design_arms)" * (form is Format.table)
    found = ask(
        Store(store),
        lambda db: table(db, f"from {view}{kept}"),
        study=study,
        where=where,
        scorer=scorer,
        only=[view],
    )
    if view is View.solve_rates:
        _name_mixed_scorers(found.records())
    if form is not Format.table:
        return print_rows(*found, form)
    if not found.rows:
        notice(f"The view {view} has no rows here.")
    for heading, arms in sections(tell_apart(found.records()), "env"):
        labels, arms = hoist(arms, ["model", "strategy"])
        if view is View.solve_rates:
            _print_solve_rates(heading + labels, arms)
        elif view is View.leaderboard:
            _print_leaderboard(heading + labels, arms)
        else:
            say(heading + labels)
            hidden = ("env", "components", "tags", "arm_id")
            shown = [{name: value for name, value in arm.items() if name not in hidden} for arm in arms]
            print_table(shown, spare=["example", "n_tasks", "n_random", "scorer"])


def _name_mixed_scorers(arms: list[Row]) -> None:
    for env, own in groupby(arms, lambda arm: arm["env"]):
        if len(scorers := sorted({scorer for arm in own for scorer in arm["scorers"] or ()})) > 1:
            notice(f"The rates of {env} mix the scorers {' and '.join(scorers)}. Choose one with --scorer.")


def _print_solve_rates(heading: str, arms: list[Row]) -> None:
    rows = [
        {
            **{name: arm[name] for name in ("model", "strategy", "scaffold") if name in arm},
            "tasks": arm["n_tasks"],
            "errors": arm["n_errors"] - arm["n_crashes"],
            "crashes": arm["n_crashes"] or None,
            "unscored": arm["n_unscored"] or None,
            "missing": arm["n_missing"] or None,
            "solved": arm["solve_rate"],
            "95% interval": f"{arm['ci_low']:.3f}-{arm['ci_high']:.3f}" if arm["n_tasks"] else None,
            "by replicate": _replicates(arm),
            "sd": arm["replicate_sd"],
            "invalid": arm["invalid_rate"],
            "steps": arm["mean_steps"],
            **{name: None if arm[name] is None else f"{arm[name]:.3f}" for name in ("chance", "ceiling")},
        }
        for arm in arms
    ]
    controls, rows = hoist(
        rows, ["chance", "ceiling"] + ["errors"] * (not any(row["errors"] for row in rows))
    )
    say(heading + controls)
    print_table(rows, spare=["by replicate", "ceiling", "chance", "steps", "invalid", "sd"])


def _print_leaderboard(heading: str, arms: list[Row]) -> None:
    n_shared = arms[0]["n_tasks"]
    rows = [
        {
            "rank": arm["rank"],
            "could be": arm["rank"] and f"{arm['best_rank']}-{arm['worst_rank']}",
            **{name: arm[name] for name in ("model", "strategy", "scaffold") if name in arm},
            "solved": arm["solve_rate"],
            "against next": {True: "tied", False: "ahead"}.get(arm["tied_with_next"]),
            "own tasks": None if arm["n_scored"] == n_shared else arm["n_scored"],
            "solved of those": None if arm["n_scored"] == n_shared else arm["own_rate"],
        }
        for arm in arms
    ]
    say(f"{heading}: {n_shared:,} shared tasks")
    print_table(rows, spare=["solved of those", "own tasks"])
    if not n_shared:
        say("No task was scored by all of them, so they have no ranks. Choose some with --where.")
    elif not arms[-1]["rank"]:
        say("One with no rank scored under half as many tasks as another.")


def _replicates(arm: Row) -> str | None:
    return None if arm["replicate_sd"] is None else " ".join(f"{rate:.3f}" for rate in arm["replicate_rates"])
