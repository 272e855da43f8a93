"""The sections that show an attribution: a forest plot, and a waterfall."""

from collections.abc import Callable, Iterator
from itertools import groupby, islice

from ..attribution.answer import Answer, place_of
from ..attribution.wording import (
    OBSERVATIONAL,
    as_sentence,
    effect_figures,
    effect_label,
    figure,
    is_named_by_level,
    quantity,
    remarks_on,
    verdict_sentence,
)
from ..connection import Row, fetch
from . import charts
from .charts import Line
from .figure import Figure, Section, Source, of_env
from .markup import MOST_ENVS, Link

COLOURS = {
    "helps": "good",
    "hurts": "bad",
    "no effect": "muted",
    "undecided": "warn",
    "never acted": "violet",
    None: "violet",
}
_KINDS = {"gap": "Shares", "shapley": "Shares", "contrast": "Contrasts", "interaction": "Interactions"}
_FEW_EFFECTS = 8


def shares(source: Source, answer: Answer) -> Section:
    return Section(
        "shares",
        "What each factor was worth",
        f"The change in {quantity(answer.metric)} on the same tasks, with its 95% interval.",
        [_forest(source, answer, env, effects) for env, effects in source.by_env(answer.effects)],
        "There is no pair of arms to compare.",
    )


def waterfalls(source: Source, answer: Answer) -> Section:
    has_shares = any(effect["estimand"] == "gap" for effect in answer.effects)
    steps = (
        fetch(source.connection, f"from _waterfall('_explained', '{answer.metric}')") if has_shares else []
    )
    sql = (
        f"with effects as (\n{answer.estimate.effects_sql}\n)\nfrom _waterfall('effects', '{answer.metric}')"
    )
    grids = islice(groupby(steps, place_of), MOST_ENVS)
    return Section(
        "waterfall",
        "From the baseline to the full harness",
        "Each factor adds its Shapley share, so the order of the steps does not matter.",
        [_waterfall(source, answer, place, list(own), sql) for place, own in grids],
        "Shares need every combination of two or more factors. Run one with --vary for each factor.",
    )


def address_of(effect: Row) -> dict[str, str | None]:
    """What tells one effect from all others, as the parameters of a link."""
    return {
        "estimand": effect["estimand"],
        "of": effect["factor"] or None,
        "level": effect["level"] or None,
        "env": effect["env"],
        "model": effect["model"],
        "split": effect["split"] and effect["split_key"],
    }


def _forest(source: Source, answer: Answer, env: str, effects: list[Row]) -> Figure:
    def url(effect: Row) -> str | None:
        has_flips = effect["estimand"] != "interaction" and effect["n_tasks"]
        return source.link("flips", **address_of(effect)) if has_flips else None

    effects, places = _in_order(effects), list(dict.fromkeys(map(place_of, effects)))
    rows = [
        {
            "on": place_of(effect) if len(places) > 1 else None,
            "effect": Link(
                effect_label(effect) + " (share)" * (effect["estimand"] == "shapley"), url(effect)
            ),
            "verdict": effect["verdict"] or "confounded",
            "in words": " ".join(
                [verdict_sentence(effect, answer.metric), *map(as_sentence, remarks_on(effect))]
            ),
        }
        for effect in effects
    ]
    lines = list(_forest_lines(effects, url, len(places) > 1))
    title = places[0] if len(places) == 1 else env
    sql = of_env(answer.estimate.effects_sql, env)
    made = source.figure(title, sql, rows, charts.intervals, lines, f"change in {quantity(answer.metric)}")
    made.is_table_open = len(rows) <= _FEW_EFFECTS
    made.notes += answer.asides.get(env, [])
    made.notes += [OBSERVATIONAL] * any(effect["basis"] == "observational" for effect in effects)
    made.notes += list(
        dict.fromkeys(as_sentence(each["grid_note"]) for each in effects if each["grid_note"])
    )[:3]
    return made


def _in_order(effects: list[Row]) -> list[Row]:
    """Shares first. Levels that have no order of their own go by their effect."""
    places = {place: index for index, place in enumerate(map(place_of, effects))}
    factors = {effect["factor"]: index for index, effect in enumerate(effects)}
    return sorted(
        effects,
        key=lambda effect: (
            places[place_of(effect)],
            list(_KINDS).index(effect["estimand"]),
            factors[effect["factor"]],
            -(effect["effect"] or 0) if is_named_by_level(effect) else 0,
        ),
    )


def _forest_lines(effects: list[Row], url: Callable[[Row], str | None], name_places: bool) -> Iterator[Line]:
    has_shares = any(effect["estimand"] == "gap" for effect in effects)

    def heading(effect: Row) -> str:
        parts = [effect["model"], effect["split"]] if name_places else []
        parts += [_KINDS[effect["estimand"]]] * has_shares
        parts += [f"{effect['factor']} against {effect['baseline']}"] * is_named_by_level(effect)
        return " · ".join(filter(None, parts))

    for text, alike in groupby(effects, heading):
        if text:
            yield Line(text)
        for effect in alike:
            verdict, size = effect["verdict"] or "confounded", effect["effect"]
            yield Line(
                effect["level"] if is_named_by_level(effect) else effect_label(effect),
                f"{verdict} {effect_figures(effect)}",
                verdict if size is None else f"{verdict} {figure(size, '+')}",
                COLOURS[effect["verdict"]],
                url(effect),
                None if size is None else (effect["ci_low"], effect["ci_high"]),
                size,
            )


def _waterfall(source: Source, answer: Answer, place: str, steps: list[Row], sql: str) -> Figure:
    start, end = steps[0]["before"], steps[-1]["after"]
    rows = [
        {
            "factor": step["factor"]
            + (f" {step['level']}" if step["n_levels"] == 1 else " (mean of its levels)"),
            **{name: step[name] for name in ("before", "share", "after")},
        }
        for step in steps
    ]
    lines = [
        Line("baseline", figure(start), colour="muted", span=(0, start)),
        *(
            Line(
                row["factor"],
                figure(row["share"], "+"),
                colour="good" if step["is_gain"] else "bad",
                span=(row["before"], row["after"]),
            )
            for row, step in zip(rows, steps, strict=True)
        ),
        Line("all of them", figure(end), span=(0, end)),
    ]
    sql = of_env(sql, steps[0]["env"])
    return source.figure(place, sql, rows, charts.waterfall, lines, quantity(answer.metric))
