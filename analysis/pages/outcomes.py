"""The sections that show how often each arm solves, or shows a behaviour."""

from ...traces.store.sql import literal
from ..arms import arm_namer
from ..attribution.behaviours import CHANGES, behaviour_quantity, is_behaviour
from ..attribution.prose import counted, rate
from ..connection import Row, fetch
from .charts import Line
from .figure import Figure, Section, Source, of_env
from .markup import Link

_MOST_COLUMNS = 12
_FEWEST_RANKED = 3


def sections(source: Source, metric: str) -> list[Section]:
    if metric == CHANGES:  # Recorded steps are not solved, and a change is no arm's own.
        return []
    if is_behaviour(metric):
        return [_behaviour_rates(source, metric)]
    return [_solve_rates(source), _leaderboards(source), _grids(source)]


def _solve_rates(source: Source) -> Section:
    has_controls = any(arm["chance"] is not None or arm["ceiling"] is not None for arm in source.rates)
    lead = "With 95% intervals over tasks."
    if has_controls:
        lead += " The strokes mark a blind guess and the gold program."
    if source.rates and fetch(source.connection, "from _people_labels where is_random limit 1"):
        lead += " These are the scorer's own rates, which people's labels do not correct."
    return Section(
        "rates",
        "The solve rate of each arm",
        lead,
        [_rates(source, env, arms) for env, arms in source.by_env(source.rates)],
        "There are no episodes yet.",
    )


def _behaviour_rates(source: Source, metric: str) -> Section:
    rates, figures = f"behaviour_rates({literal(metric)})", []
    for env, arms in source.by_env([arm for arm in source.arm_rows(rates) if arm["n_tasks"]]):
        lines = [_line(source, arm, arm["rate"]) for arm in arms]
        rows = [
            {"arm": Link(line.label, line.url), "tasks": arm["n_tasks"], "rate (95% interval)": line.note}
            for arm, line in zip(arms, lines, strict=True)
        ]
        sql = of_env(f"from {rates}", env)
        figures.append(source.figure(source.caption(env), sql, rows, lines, metric, "percent"))
    lead = f"For each arm, {behaviour_quantity(metric)}, with its 95% interval."
    return Section("rates", "The rate of each arm", lead, figures, "The behaviour is known of no episode.")


def _leaderboards(source: Source) -> Section:
    has_many = source.by_env([arm for arm in source.rates if arm["n_tasks"]])
    wanted = {env for env, arms in has_many if len(arms) >= _FEWEST_RANKED}
    ranked = source.by_env(source.arm_rows("leaderboard")) if wanted else ()
    return Section(
        "leaderboard",
        "Leaderboard",
        "Arms on the tasks that they share, with the ranks that each could have.",
        [_board(source, env, arms) for env, arms in ranked if env in wanted and arms[0]["rank"]],
        f"A leaderboard needs {_FEWEST_RANKED} or more arms that share tasks.",
    )


def _grids(source: Source) -> Section:
    scored = source.by_env([arm for arm in source.rates if arm["n_tasks"]])
    return Section(
        "grid",
        "Models and loops",
        "The solve rate of each model in each loop. An empty cell was not run.",
        [_grid(source, env, arms) for env, arms in scored if len({arm["model"] for arm in arms}) > 1],
        "A grid needs two or more models on one environment.",
    )


def _line(source: Source, arm: Row, value: float | None) -> Line:
    if value is None:
        return Line(arm["name"], "unscored", source.episodes_of(arm))
    low, high = arm["ci_low"], arm["ci_high"]
    note = f"{rate(value)} ({rate(low)} to {rate(high)})"
    return Line(arm["name"], note, source.episodes_of(arm), span=(low, high), point=value)


def _rates(source: Source, env: str, arms: list[Row]) -> Figure:
    lines, rows = [], []
    for arm in sorted(arms, key=lambda arm: -(arm["solve_rate"] or 0)):
        line = _line(source, arm, arm["solve_rate"])
        line.marks = {key: arm[key] for key in ("chance", "ceiling") if arm[key] is not None}
        left_out = {name: arm[f"n_{name}"] or None for name in ("errors", "unscored", "missing")}
        line.detail = ", ".join(f"{name}: {count:,}" for name, count in left_out.items() if count)
        lines.append(line)
        shares = {"invalid": arm["invalid_rate"], "chance": arm["chance"], "ceiling": arm["ceiling"]}
        rows.append(
            {
                "arm": Link(arm["name"], line.url),
                "tasks": arm["n_tasks"],
                **left_out,
                "solved (95% interval)": line.note,
                **{name: None if share is None else rate(share) for name, share in shares.items()},
                "steps": arm["mean_steps"],
                "age of replies": arm["reply_age"],
            }
        )
    sql = of_env("from solve_rates", env)
    return source.figure(source.caption(env), sql, rows, lines, "solve rate", "percent")


def _board(source: Source, env: str, arms: list[Row]) -> Figure:
    ranked, lines, rows = [arm for arm in arms if arm["rank"]], [], []
    for arm in ranked:
        line, ranks = _line(source, arm, arm["solve_rate"]), f"{arm['best_rank']} to {arm['worst_rank']}"
        line.detail = f"rank {ranks}" + (", cannot be told from the next" if arm["tied_with_next"] else "")
        lines.append(line)
        cells = {
            "could be": ranks,
            "solved": rate(arm["solve_rate"]),
            "tied with next": arm["tied_with_next"],
        }
        rows.append({"rank": arm["rank"], "arm": Link(arm["name"], line.url), **cells})
    axis = f"solve rate on {counted(ranked[0]['n_tasks'], 'shared task')}"
    made = source.figure(source.caption(env), of_env("from leaderboard", env), rows, lines, axis, "percent")
    if len(ranked) < len(arms):
        made.notes.append(f"{len(arms) - len(ranked)} arms scored too few of the tasks to be ranked.")
    return made


def _grid(source: Source, env: str, arms: list[Row]) -> Figure:
    arms = sorted(arms, key=lambda arm: -arm["solve_rate"])
    namers = {"model": arm_namer(arms, ["model"]), "loop": arm_namer(arms, ["strategy", "scaffold"])}
    names = {kind: list(dict.fromkeys(map(name, arms))) for kind, name in namers.items()}
    # The longer list runs down the page.
    across, down = sorted(names, key=lambda kind: len(names[kind]))
    cells = {
        (namers[down](arm), namers[across](arm)): Link(
            rate(arm["solve_rate"]), source.episodes_of(arm), arm["solve_rate"]
        )
        for arm in arms
    }
    columns = names[across][:_MOST_COLUMNS]
    rows = [
        {f"{down} \\ {across}": row} | {column: cells.get((row, column)) for column in columns}
        for row in names[down][: 3 * source.most_rows]
    ]
    sql = of_env("select model, strategy, scaffold, solve_rate from solve_rates", env)
    made = Figure(source.caption(env), sql, rows)
    if len(rows) < len(names[down]) or len(columns) < len(names[across]):
        made.notes.append(f"These are the best {len(rows)} {down}s and {len(columns)} {across}s.")
    return made
