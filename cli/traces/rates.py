"""`traces rates`."""

from enum import StrEnum
from itertools import groupby
from typing import Annotated

import typer

from ..app import (
    DEFAULT_STORE,
    Format,
    FormatOption,
    ScorerOption,
    StoreOption,
    StudyOption,
    WhereOption,
    notice,
)
from ..output import Row, hoist, print_rows, print_table, say, sections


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


_OVERALL = ("overall_labelled", "overall_agreement", "overall_kappa")
_LACKS = {
    View.regenerate_counts: "No reply was rejected and asked for again.",
    View.noise_floor: "No arm was played twice. Run one with --aa.",
    View.agreement: "No episode has both a score and a person's label. Label some in traces view.",
    View.other_costs: "No judge, labeller, simulated user or reflector was asked.",
}


def rates(
    view: Annotated[
        View, typer.Option(metavar="NAME", help=f"Which figures: {', '.join(View)}.")
    ] = View.solve_rates,
    metric: Annotated[
        str | None,
        typer.Option(
            "--metric",
            metavar="BEHAVIOUR",
            help="How often each arm shows this: calls:TOOL, says:REGEX, judge:QUESTION or a SQL condition.",
        ),
    ] = None,
    scorer: ScorerOption = None,
    store: StoreOption = DEFAULT_STORE,
    study: StudyOption = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Print each arm's solve rate, or another of its figures."""
    from ...analysis.arms import tell_apart, with_short_labels
    from ...analysis.attribution.behaviours import rates_sql
    from ...analysis.connection import ask, table
    from ...traces import UserError

    if metric not in (None, "solved") and view is not View.solve_rates:
        raise UserError("--metric and --view both choose the figures. Leave one out.")
    # Each arm of a design meets a task or two, and there are thousands. Files still get every row.
    is_of_arms = view is not View.other_costs
    kept = "where arm_id not in (from _design_arms)" if is_of_arms and form is Format.table else ""
    scope = {"study": study, "where": where, "scorer": scorer}
    behaviour = None if metric == "solved" else metric
    found = ask(
        store,
        lambda db: table(db, f"{rates_sql(db, behaviour) if behaviour else f'from {view}'} {kept}"),
        only=["behaviour_rates", "judge_answers"] if behaviour else [view],
        **scope,
    )
    if view is View.solve_rates and not behaviour:
        _name_mixed_scorers(found.records())
    if form is not Format.table:
        return print_rows(*found, form)
    if not found.rows:
        [counts] = ask(
            store, lambda db: table(db, "from _scored_counts"), only=["_scored_counts"], **scope
        ).records()
        return notice(_why_empty(view, counts))
    if not is_of_arms:
        return print_table(found.records())
    for heading, arms in sections(with_short_labels(tell_apart(found.records())), "env"):
        labels, arms = hoist(arms, ["model", "strategy"])
        if behaviour:
            _print_behaviour_rates(heading + labels, behaviour, arms)
        elif view is View.solve_rates:
            _print_solve_rates(heading + labels, arms)
        elif view is View.leaderboard:
            _print_leaderboard(heading + labels, arms)
        else:
            say(heading + labels)
            hidden = ("env", "components", "tags", "arm_id", *_OVERALL)
            shown = [{name: value for name, value in arm.items() if name not in hidden} for arm in arms]
            print_table(shown, spare=["example", "n_tasks", "n_random", "scorer"])
            if view is View.agreement:
                _print_overall_agreement(arms)


def _why_empty(view: View, counts: Row) -> str:
    if not counts["n_episodes"]:
        return "There are no episodes here. Play or import some, or widen --where and --study."
    if view in _LACKS:
        return _LACKS[view]
    if not counts["n_scored"]:
        return (
            f"None of the {counts['n_episodes']:,} episodes has a score, so none counts as solved or failed. "
            "To find loops and failed calls without scores: traces audit"
        )
    is_of_failures = view in (View.failure_causes, View.failure_kinds)
    return (
        "No episode failed." if is_of_failures and not counts["n_failed"] else f"No arm has a row in {view}."
    )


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
            "solved": _rate(arm["solve_rate"]),
            "95% interval": _interval(arm),
            "by replicate": _replicates(arm),
            "invalid": _rate(arm["invalid_rate"]),
            "steps": arm["mean_steps"] and f"{arm['mean_steps']:5.1f}",
            "age of replies": arm["reply_age"],
            **{name: _rate(arm[name], 0) for name in ("chance", "ceiling")},
        }
        for arm in arms
    ]
    has_errors = any(row["errors"] for row in rows)
    controls, rows = hoist(rows, ["chance", "ceiling"] if has_errors else ["chance", "ceiling", "errors"])
    say(heading + controls)
    print_table(rows, spare=["by replicate", "ceiling", "chance", "steps", "invalid"])
    if all(arm["n_unscored"] and not arm["n_tasks"] for arm in arms):
        say("With no scores, a behaviour still has a rate, as in: traces rates --metric calls:TOOL")


def _print_behaviour_rates(heading: str, behaviour: str, arms: list[Row]) -> None:
    from ...analysis.attribution.behaviours import NOT_LIVE, STEPS

    rows = [
        {
            **{name: arm[name] for name in ("model", "strategy", "scaffold") if name in arm},
            "tasks": arm["n_tasks"],
            "errors": arm["n_errors"] or None,
            "rate": _rate(arm["rate"]),
            "95% interval": _interval(arm),
        }
        for arm in arms
    ]
    say(f"{heading}: {behaviour}")
    print_table(rows)
    if arms[0]["env"] == STEPS:
        say(NOT_LIVE)


def _print_leaderboard(heading: str, arms: list[Row]) -> None:
    n_shared = arms[0]["n_tasks"]
    rows = [
        {
            "rank": arm["rank"],
            "could be": arm["rank"] and f"{arm['best_rank']}-{arm['worst_rank']}",
            **{name: arm[name] for name in ("model", "strategy", "scaffold") if name in arm},
            "solved": _rate(arm["solve_rate"]),
            "against next": {True: "tied", False: "ahead"}.get(arm["tied_with_next"]),
            "own tasks": None if arm["n_scored"] == n_shared else arm["n_scored"],
            "solved of those": None if arm["n_scored"] == n_shared else _rate(arm["own_rate"]),
        }
        for arm in arms
    ]
    say(f"{heading}: {n_shared:,} shared tasks")
    print_table(rows, spare=["solved of those", "own tasks"])
    if not n_shared:
        say("No task was scored by all of them, so they have no ranks. Choose some with --where.")
    elif not arms[-1]["rank"]:
        say("One with no rank scored under half as many tasks as another.")


def _print_overall_agreement(arms: list[Row]) -> None:
    for scorer, arm in {arm["scorer"]: arm for arm in arms}.items():
        n_labelled, agreement, kappa = (arm[name] for name in _OVERALL)
        beyond_chance = "" if kappa is None else f" (kappa {kappa:.2f})"
        say(f"In all, {scorer} agrees with {_rate(agreement, 0)} of {n_labelled:,} labels{beyond_chance}.")


def _rate(share: float | None, width: int = 4) -> str | None:
    from ...analysis.attribution.prose import rate

    return None if share is None else rate(share).rjust(width)


def _interval(arm: Row) -> str | None:
    return f"{_rate(arm['ci_low'])} to {_rate(arm['ci_high'], 0)}" if arm["n_tasks"] else None


def _replicates(arm: Row) -> str | None:
    return (
        None if arm["replicate_sd"] is None else " ".join(str(_rate(each)) for each in arm["replicate_rates"])
    )
