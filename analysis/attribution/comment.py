"""An attribution as a short comment on a pull request, in markdown."""

from collections.abc import Callable, Iterator, Sequence

import duckdb

from ...traces.store.sql import literal
from ..connection import Row, fetch
from .answer import Answer, place_of
from .wording import as_sentence, counted, effect_figures, effect_label, figure, listed, quantity

_MOST_ROWS = 5
_MOST_TASKS = 8
_COSTS = {"dollars": "${:.4f}", "tokens": "{:,.0f} tokens", "seconds": "{:.3g} s"}


def comment(
    connection: duckdb.DuckDBPyConnection,
    answer: Answer,
    faults: Sequence[str] | None,
    text: Callable[[str], str],
) -> Iterator[str]:
    """Its lines. `faults` is None where there is no gate, and `text` keeps users' text from being markup."""
    estimate = answer.estimate
    order = ["hurts", None, "undecided", "helps", "no effect"]
    contrasts = [row for row in answer.effects if row["estimand"] == "contrast"]
    shown = sorted(contrasts, key=lambda row: order.index(row["verdict"]))[:_MOST_ROWS]
    if faults is None:
        yield f"**whyloop:** {text(answer.headline()[0])}"
    else:
        yield (
            "**whyloop: failed.** " + text(_some(faults, 3, "; ")) + "." if faults else "**whyloop: passed.**"
        )
    if not shown:
        yield from ("", text(" ".join(answer.unpaired)))
        return
    costs = fetch(connection, estimate.on_episodes("_side_costs", estimate.choice.as_arguments()))
    yield ""
    yield f"| Change | {quantity(answer.metric).capitalize()} | Effect [95% interval] | Verdict | Errors | Cost |"
    yield "|---|---|---|---|---|---|"
    for row in shown:
        before = row["baseline_mean"]
        cells = [
            text(f"{effect_label(row)}, on {counted(row['n_tasks'], 'task')} of {place_of(row)}"),
            f"{figure(before)} → {figure(round(before + row['effect'], 9) + 0.0)}" if row["n_tasks"] else "",
            effect_figures(row),
            row["verdict"] or "confounded",
            f"{row['baseline_errors']:,} → {row['level_errors']:,}",
            _cost([each for each in costs if _is_of(each, row)]),
        ]
        yield f"| {' | '.join(cells)} |"
    yield ""
    if len(contrasts) > len(shown):
        yield f"- Not shown: {counted(len(contrasts) - len(shown), 'more row')}."
    yield f"- {text(_broken(connection, answer, shown))}"
    remarks = dict.fromkeys(remark for row in shown for remark in row["remarks"])
    yield from (f"- {text(as_sentence(remark))}" for remark in list(remarks)[:3])


def _is_of(found: Row, effect: Row) -> bool:
    return (found["effect_id"], found["split_key"]) == (effect["effect_id"], effect["split_key"])


def _cost(sides: list[Row]) -> str:
    """The mean for an episode, in the first unit that both sides know."""
    sides = sorted(sides, key=lambda side: side["is_level"])
    for unit, form in _COSTS.items():
        if len(sides) == 2 and all(side[unit] is not None for side in sides):
            return " → ".join(form.format(side[unit]) for side in sides).replace("$", r"\$")
    return "unknown"


def _broken(connection: duckdb.DuckDBPyConnection, answer: Answer, shown: list[Row]) -> str:
    query = f"""
        select effect_id, split_by::varchar as split_key, env, task_id from ({answer.estimate.flips_sql("contrast")})
        where not is_win and list_contains({literal([str(row["effect_id"]) for row in shown])}, effect_id::varchar)
        order by abs(contrast) desc, env, try_cast(task_id as bigint), task_id
    """
    lost = [each for each in fetch(connection, query) if any(_is_of(each, row) for row in shown)]
    has_envs = len({row["env"] for row in shown}) > 1
    tasks = list(dict.fromkeys(f"{each['env']}/" * has_envs + each["task_id"][:60] for each in lost))
    if not tasks:
        return "No task did worse."
    return f"{counted(len(tasks), 'task')} did worse: {_some(tasks, _MOST_TASKS, ', ')}."


def _some(items: Sequence[str], most: int, mark: str) -> str:
    rest = [f"{len(items) - most:,} more"] * (len(items) > most)
    return listed([mark.join(items[:most]), *rest])
