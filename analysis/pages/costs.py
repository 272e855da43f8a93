"""The sections that show what each arm costs, and how it fails."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import groupby

from ..attribution.prose import amount, counted, listed, rate
from ..connection import Row, fetch
from .charts import Line, Point, Scale, Scatter, stacked
from .figure import Figure, Section, Source, of_env
from .markup import Link

_COSTS = ("dollars", "tokens", "seconds", "steps")
_NAMED = 5


def sections(source: Source, metric: str) -> list[Section]:
    return [_costs(source, metric), _failures(source), _unscored(source), _regenerations(source)]


def _costs(source: Source, metric: str) -> Section:
    return Section(
        "cost",
        "Cost against solve rate",
        "The dashed line joins the arms that no other beats on both counts.",
        [_cost(source, env, arms, metric) for env, arms in source.by_env(source.arm_rows("cost_frontier"))],
        "No episode records its dollars, tokens, seconds or steps.",
    )


def _failures(source: Source) -> Section:
    found = source.arm_rows("_failure_counts")
    palette = sorted({row["kind"] for row in found if row["aspect"] == "cause"})
    return Section(
        "failures",
        "How episodes failed",
        "Each unsolved episode has one cause. The table adds how it ended, and its symptoms.",
        [
            _failure_kinds(source, env, kinds, palette)
            for env, kinds in source.by_env(found)
            if any(each["kind"] not in ("unknown", "other") for each in kinds)
        ],
        "No scored episode failed, or none records how.",
    )


def _unscored(source: Source) -> Section:
    found = source.arm_rows("_unscored_ends")
    palette = sorted({row["end_reason"] for row in found})
    return Section(
        "unscored",
        "Errors, and other episodes with no outcome",
        "These are in no rate, and not among the failures. An error is the fault of a server or a tool.",
        [_unscored_ends(source, env, ends, palette) for env, ends in source.by_env(found)],
        "Every episode has an outcome.",
    )


def _regenerations(source: Source) -> Section:
    found = source.arm_rows("regenerate_counts")
    counts = fetch(source.connection, "from _regenerated_episodes") if found else []
    totals = {(row["env"], row["arm_id"], row["reason"]): row for row in counts}
    palette = sorted({row["reason"] for row in found})
    return Section(
        "regenerations",
        "Regenerations",
        "Replies that the loop rejected and asked for again. A recovered one led to an accepted reply.",
        [_rejections(source, env, reasons, totals, palette) for env, reasons in source.by_env(found)],
        "No reply was asked for again.",
    )


def _cost(source: Source, env: str, arms: list[Row], wanted: str) -> Figure:
    n_arms = Counter(arm["metric"] for arm in arms)
    metric = wanted if wanted in n_arms else max(_COSTS, key=lambda each: n_arms[each])
    known = {arm["arm_id"]: arm for arm in arms if arm["metric"] == metric}
    unknown: list[Row] = [
        arm | {"cost": None, "on_frontier": None}
        for arm in source.rates
        if arm["env"] == env and arm["n_tasks"] and arm["arm_id"] not in known
    ]
    points, rows = [], []
    for arm in [*known.values(), *unknown]:
        url = source.episodes_of(arm)
        solved = rate(arm["solve_rate"])
        cost = None if arm["cost"] is None else amount(arm["cost"], metric)
        note = f"{solved} for {cost}" if cost else solved
        points.append(Point(arm["name"], arm["cost"], arm["solve_rate"], bool(arm["on_frontier"]), note, url))
        cells = {"cost": cost, "solved": solved, "on the frontier": arm["on_frontier"]}
        rows.append({"arm": Link(arm["name"], url), **cells})
    across = Scale(
        f"{metric.replace('_', ' ')} per episode", "plain", [arm["cost"] for arm in known.values()]
    )
    upright = Scale("solve rate", "percent", [0, *(point.y for point in points)])
    sql = of_env("from cost_frontier", env) + f" and metric = '{metric}'"
    made = Figure(source.caption(env), sql, rows[: 3 * source.most_rows], Scatter(across, upright, points))
    if names := [arm["name"] for arm in unknown]:
        some = listed(names, _NAMED, counted(len(names) - _NAMED, "more arm"))
        made.notes.append(
            f"No {metric} are recorded for {some}. "
            "Each is a dotted line at its solve rate, and may beat the frontier."
        )
    return made


def _failure_kinds(source: Source, env: str, kinds: list[Row], palette: list[str]) -> Figure:
    opened = partial(source.episodes_of, outcome="not solved")
    rows = [
        {
            "arm": kind["name"],
            "cause": kind["kind"] if kind["aspect"] == "cause" else None,
            "end": kind["kind"] if kind["aspect"] == "end_reason" else None,
            "symptom": kind["kind"] if kind["aspect"] == "symptom" else None,
            "episodes": Link(kind["count"], opened(kind, **{kind["aspect"]: kind["kind"]})),
            "share of its failures": None if kind["share"] is None else rate(kind["share"]),
        }
        for kind in kinds
    ]
    n_failed = {
        row["arm_id"]: row["n_failed"] for row in fetch(source.connection, of_env("from _failed_counts", env))
    }
    causes = [kind for kind in kinds if kind["aspect"] == "cause"]
    lines = _bars(causes, "kind", lambda arm: counted(n_failed[arm["arm_id"]], "episode"), opened, palette)
    sql = of_env("from failure_causes", env)
    return source.figure(source.caption(env), sql, rows, lines, "unsolved episodes", "count")


def _unscored_ends(source: Source, env: str, ends: list[Row], palette: list[str]) -> Figure:
    opened = partial(source.episodes_of, outcome="unscored")
    rows = [
        {
            "arm": row["name"],
            "end": row["end_reason"],
            "episodes": Link(row["count"], opened(row, end_reason=row["end_reason"])),
        }
        for row in ends
    ]
    lines = _bars(ends, "end_reason", lambda arm: counted(arm["total"], "episode"), opened, palette)
    sql = of_env("from _unscored_ends", env)
    return source.figure(source.caption(env), sql, rows, lines, "episodes with no outcome", "count")


def _rejections(
    source: Source, env: str, reasons: list[Row], totals: dict[tuple[str, str, str], Row], palette: list[str]
) -> Figure:
    def note(arm: Row) -> str:
        total = totals[env, arm["arm_id"], "any"]
        return f"{total['n_replies']:,} in {counted(total['n_episodes'], 'episode')}"

    rows = [
        {
            "arm": row["name"],
            "reason": row["reason"],
            "replies": row["count"],
            "recovered": row["recovered"],
            "episodes": Link(
                totals[env, row["arm_id"], row["reason"]]["n_episodes"],
                source.episodes_of(row, rejected=row["reason"]),
            ),
        }
        for row in reasons
    ]
    lines = _bars(reasons, "reason", note, partial(source.episodes_of, rejected="any"), palette)
    sql = of_env("from regenerate_counts", env)
    return source.figure(source.caption(env), sql, rows, lines, "rejected replies", "count")


def _bars(
    counts: list[Row],
    key: str,
    note: Callable[[Row], str],
    url: Callable[[Row], str | None],
    palette: list[str],
) -> list[Line]:
    """Make a bar for each arm, with a part for each value of `key`."""
    lines = []
    for _, rows in groupby(counts, lambda row: row["arm_id"]):
        own = list(rows)
        bars = stacked({row[key]: row["count"] for row in own}, palette)
        lines.append(Line(own[0]["name"], note(own[0]), url(own[0]), bars=bars))
    return lines
