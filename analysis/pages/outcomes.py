"""The sections that show each arm: how often it solves, at what cost, and how it fails."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

from ..arms import arm_namer
from ..attribution.wording import quantity
from ..connection import Row
from . import charts
from .charts import Line, Point
from .figure import Figure, Section, Source, of_env
from .markup import Link

_COSTS = ("dollars", "tokens", "seconds", "steps")
_MOST_HARNESSES = 12
_FEWEST_RANKED = 3


def solve_rates(source: Source) -> Section:
    has_controls = any(arm["chance"] is not None or arm["ceiling"] is not None for arm in source.rates)
    return Section(
        "rates",
        "Solve rates",
        "With 95% intervals over tasks."
        + " Chance is a blind guess, and the ceiling is the gold program." * has_controls,
        [_rates(source, env, arms) for env, arms in source.by_env(source.rates)],
        "There are no episodes yet.",
    )


def leaderboards(source: Source) -> Section:
    has_many = source.by_env([arm for arm in source.rates if arm["n_tasks"]])
    wanted = {env for env, arms in has_many if len(arms) >= _FEWEST_RANKED}
    ranked = source.by_env(source.arm_rows("leaderboard")) if wanted else ()
    return Section(
        "leaderboard",
        "Leaderboard",
        "Systems on the tasks that they share, with the ranks that each could have. "
        "A ≈ marks one that cannot be told from the next.",
        [_board(source, env, arms) for env, arms in ranked if env in wanted and arms[0]["rank"]],
        f"A leaderboard needs {_FEWEST_RANKED} or more arms that share tasks.",
    )


def grids(source: Source) -> Section:
    scored = source.by_env([arm for arm in source.rates if arm["n_tasks"]])
    return Section(
        "grid",
        "Models and harnesses",
        "The solve rate of each model in each harness. An empty cell was not run.",
        [_grid(source, env, arms) for env, arms in scored if len({arm["model"] for arm in arms}) > 1],
        "A grid needs two or more models on one environment. Add one with --model.",
    )


def costs(source: Source, metric: str) -> Section:
    return Section(
        "cost",
        "Cost against solve rate",
        "The dashed line joins the arms that no other beats on both counts.",
        [_cost(source, env, arms, metric) for env, arms in source.by_env(source.arm_rows("cost_frontier"))],
        "No episode records its dollars, tokens, seconds or steps.",
    )


def failures(source: Source) -> Section:
    return Section(
        "failures",
        "How episodes failed",
        "Each unsolved episode has one cause. The table adds how it ended, and its symptoms.",
        [
            _failures(source, env, kinds)
            for env, kinds in source.by_env(source.arm_rows("failure_kinds"))
            if any(each["kind"] not in ("unknown", "other") for each in kinds)
        ],
        "No scored episode failed, or none records how.",
    )


def regenerations(source: Source) -> Section:
    counts = source.by_env(source.arm_rows("regenerate_counts"))
    return Section(
        "regenerations",
        "Regenerations",
        "Replies that the harness rejected and asked for again. A recovered one led to an accepted reply.",
        [_regenerations(source, env, reasons) for env, reasons in counts],
        "No reply was asked for again.",
    )


def _rates(source: Source, env: str, arms: list[Row]) -> Figure:
    arms, name = sorted(arms, key=lambda arm: -(arm["solve_rate"] or 0)), arm_namer(arms)
    lines, rows = [], []
    for arm in arms:
        url, span = source.episodes_of(arm), (arm["ci_low"], arm["ci_high"]) if arm["n_tasks"] else None
        rate, interval = (
            (f"{arm['solve_rate']:.3f}", "[{:.3f}, {:.3f}]".format(*span)) if span else ("unscored", None)
        )
        marks = {key: arm[key] for key in ("chance", "ceiling")}
        lines.append(
            Line(name(arm), f"{rate} {interval or ''}", rate, "accent", url, span, arm["solve_rate"], marks)
        )
        rows.append(
            {
                "arm": Link(name(arm), url),
                "tasks": arm["n_tasks"],
                "errors": arm["n_errors"],
                "unscored": arm["n_unscored"] or None,
                "missing": arm["n_missing"] or None,
                "solved": arm["solve_rate"],
                "95% interval": interval,
                "invalid": arm["invalid_rate"],
                "steps": arm["mean_steps"],
                **marks,
            }
        )
    draw = partial(charts.intervals, is_rate=True)
    made = source.figure(env, of_env("from solve_rates", env), rows, draw, lines, "solve rate")
    made.is_table_open = len(arms) <= 8 and any(
        arm["n_errors"] + arm["n_missing"] + arm["n_unscored"] for arm in arms
    )
    return made


def _board(source: Source, env: str, arms: list[Row]) -> Figure:
    name, ranked, lines, rows = arm_namer(arms), [arm for arm in arms if arm["rank"]], [], []
    for arm in ranked:
        url, ranks = source.episodes_of(arm), f"{arm['best_rank']} to {arm['worst_rank']}"
        rate = f"{arm['solve_rate']:.3f}" + " ≈" * bool(arm["tied_with_next"])
        span = arm["ci_low"], arm["ci_high"]
        lines.append(Line(name(arm), f"rank {ranks}, {rate}", rate, "accent", url, span, arm["solve_rate"]))
        told = {"could be": ranks, "solved": arm["solve_rate"], "tied with next": arm["tied_with_next"]}
        rows.append({"rank": arm["rank"], "arm": Link(name(arm), url), **told})
    draw, axis = (
        partial(charts.intervals, is_rate=True),
        f"solve rate on {ranked[0]['n_tasks']:,} shared tasks",
    )
    made = source.figure(env, of_env("from leaderboard", env), rows, draw, lines, axis)
    if len(ranked) < len(arms):
        made.notes.append(f"{len(arms) - len(ranked)} arms scored too few of the tasks to be ranked.")
    return made


def _grid(source: Source, env: str, arms: list[Row]) -> Figure:
    arms = sorted(arms, key=lambda arm: -arm["solve_rate"])
    model, harness = arm_namer(arms, ["model"]), arm_namer(arms, ["strategy", "scaffold"])
    cells = {(model(arm), harness(arm)): (arm["solve_rate"], source.episodes_of(arm)) for arm in arms}
    models, harnesses = list(dict.fromkeys(map(model, arms))), sorted(set(map(harness, arms)))
    rows = [{"model": row, "harness": column, "solved": Link(*cell)} for (row, column), cell in cells.items()]
    sql = of_env("select model, strategy, scaffold, solve_rate from solve_rates", env)
    made = source.figure(env, sql, rows, charts.heat_map, models, harnesses[:_MOST_HARNESSES], cells)
    if len(harnesses) > _MOST_HARNESSES:
        made.notes.append(f"The chart has the first {_MOST_HARNESSES} of {len(harnesses)} harnesses.")
    return made


def _cost(source: Source, env: str, arms: list[Row], wanted: str) -> Figure:
    metric = next(each for each in (wanted, *_COSTS) if any(arm["metric"] == each for arm in arms))
    arms = [arm for arm in arms if arm["metric"] == metric]
    name = arm_namer(arms)
    points = [Point(name(arm), arm["cost"], arm["solve_rate"], arm["on_frontier"]) for arm in arms]
    rows = [
        {
            "arm": Link(name(arm), source.episodes_of(arm)),
            metric: arm["cost"],
            "solved": arm["solve_rate"],
            "on the frontier": arm["on_frontier"],
        }
        for arm in arms
    ]
    sql, axis = of_env("from cost_frontier", env) + f" and metric = '{metric}'", quantity(metric)
    # Points take no rows of the chart, so it has them all.
    return source.figure(
        env, sql, rows, lambda canvas, _: charts.frontier(canvas, points, f"{axis}, on average"), []
    )


def _failures(source: Source, env: str, kinds: list[Row]) -> Figure:
    name = arm_namer([arm for arm in source.rates if arm["env"] == env])
    rows = [
        {
            "arm": name(kind),
            "cause": kind["kind"] if kind["aspect"] == "cause" else None,
            "end": kind["kind"] if kind["aspect"] == "end_reason" else None,
            "symptom": kind["kind"] if kind["aspect"] == "symptom" else None,
            "episodes": Link(
                kind["count"],
                source.episodes_of(kind, outcome="not solved", **{kind["aspect"]: kind["kind"]}),
            ),
            "share of its failures": kind["share"],
        }
        for kind in kinds
    ]
    causes = [kind for kind in kinds if kind["aspect"] == "cause"]
    lines = _bars(causes, "kind", name, partial(source.episodes_of, outcome="not solved"))
    sql = of_env("from failure_kinds", env)
    return source.figure(env, sql, rows, charts.stacked_bars, lines, "unsolved episodes")


def _regenerations(source: Source, env: str, reasons: list[Row]) -> Figure:
    name = arm_namer([arm for arm in source.rates if arm["env"] == env])
    rows = [
        {
            "arm": name(row),
            "reason": row["reason"],
            "replies": Link(row["count"], source.episodes_of(row, rejected=row["reason"])),
            "recovered": row["recovered"],
        }
        for row in reasons
    ]
    lines = _bars(reasons, "reason", name, partial(source.episodes_of, rejected="any"))
    sql = of_env("from regenerate_counts", env)
    return source.figure(env, sql, rows, charts.stacked_bars, lines, "rejected replies")


def _bars(
    counts: list[Row], key: str, name: Callable[[Row], str], url: Callable[[Row], str | None]
) -> list[Line]:
    """A bar for each arm, with a part for each value of `key`."""
    lines = []
    for _, rows in groupby(counts, lambda row: row["arm_id"]):
        own = list(rows)
        parts = dict(sorted((row[key], row["count"]) for row in own))
        note = " + ".join(f"{count:,}" for count in parts.values())
        lines.append(Line(name(own[0]), note, url=url(own[0]), marks=parts))
    return lines
