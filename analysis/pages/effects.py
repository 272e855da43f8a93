"""The figures of an attribution: its one picture, and the effects in full."""

from collections.abc import Iterator
from itertools import groupby

import duckdb

from ...traces.store.sql import literal
from ..arms import level_name
from ..attribution.answer import Answer, Panel
from ..attribution.behaviours import CHANGES
from ..attribution.prose import as_sentence
from ..attribution.screens import tokens_of, uses_of
from ..attribution.wording import (
    effect_figures,
    effect_label,
    is_decided,
    is_ratio,
    place_of,
    remarks_on,
    verdict_of,
    verdict_sentence,
    within_and_across,
)
from ..connection import Row, fetch
from .charts import Chart, Line, Scale, Unit
from .differences import TextChange, text_change
from .figure import Figure, Section, Source, of_env
from .markup import Link

_KINDS = {"gap": "share", "shapley": "share", "contrast": "plain contrast", "interaction": "interaction"}
_PICTURE_ROWS = 60
_MOST_CHANGES = 6


def pictures(source: Source, answer: Answer) -> list[Figure]:
    """Draw each change once. There is one picture, unless the answer is about several metrics."""
    figures = []
    for metric, group in groupby(answer.picture(), lambda panel: panel.metric):
        panels = list(group)
        every = [effect for panel in panels for effect in panel.effects]
        kept = _clearest(every, _PICTURE_ROWS)
        if not kept:
            continue
        lines = list(_lines(source, answer, panels, kept))
        unit: Unit = "plain" if metric == "score" else "points"
        if is_ratio(kept[0]) or metric == CHANGES:
            unit = "percent"
        axis = Panel("", metric, every).axis
        title = f"{axis[0].upper()}{axis[1:]}{', in points' if unit == 'points' else ''}, with 95% intervals"
        scale = Scale(title, unit, [0, *(value for line in lines for value in line.values)])
        notes = []
        if len(kept) < len(every):
            notes.append(f"These are the {len(kept)} clearest of {len(every):,} effects.")
        if any(line.url for line in lines):
            notes.append("Click a row for the tasks behind it.")
        figures.append(Figure(chart=Chart(scale, lines), notes=notes))
    return figures


def _lines(source: Source, answer: Answer, panels: list[Panel], kept: list[Row]) -> Iterator[Line]:
    ids = {id(effect) for effect in kept}
    for panel in panels:
        effects = [effect for effect in panel.effects if id(effect) in ids]
        if effects and panel.title:
            yield Line(panel.title)
        for effect in effects:
            line = Line(effect["label"], effect_figures(effect), url_of(source, answer, effect))
            # A part that is listed under what to do with it needs no "undecided" to contradict that.
            is_grouped = effect.get("proposal") and effect["verdict"] == "undecided"
            line.verdict = "" if is_grouped else verdict_of(effect)
            line.colour = "muted"
            if effect.get("tokens") is not None:
                uses = uses_of(effect)
                line.detail = f"{tokens_of(effect)} tokens" + (f", used in {uses}" if uses else "")
            if effect["effect"] is not None:
                line.span, line.point = (effect["ci_low"], effect["ci_high"]), effect["effect"]
            yield line


def in_words(source: Source, answer: Answer) -> Section:
    figures = []
    for env, every in source.by_env(answer.effects):
        every.sort(key=lambda effect: list(_KINDS).index(effect["estimand"]))
        has_places = len({place_of(effect) for effect in every}) > 1
        has_kinds = any(effect["estimand"] != "contrast" for effect in every)
        rows = [
            {
                "on": place_of(effect) if has_places else None,
                "effect": Link(effect_label(effect), url_of(source, answer, effect)),
                "as": _KINDS[effect["estimand"]] if has_kinds else None,
                "verdict": verdict_of(effect),
                "in words": " ".join([verdict_sentence(effect), *map(as_sentence, remarks_on(effect))]),
            }
            for effect in _clearest(every, 3 * source.most_rows)
        ]
        figure = Figure(source.caption(env), of_env(answer.estimate.effects_sql, env), rows)
        if len(rows) < len(every):
            figure.notes.append(f"These are the {len(rows):,} clearest of {len(every):,}. The SQL has all.")
        figures.append(figure)
    lead = "Each effect is measured on the tasks that both of its sides met."
    if any(effect["estimand"] == "shapley" for effect in answer.effects):
        lead = (
            "A share is a change's part of what all do together, and the picture shows it. A plain contrast "
            "compares the arms that differ in that change alone. An interaction is how much one change "
            "alters the effect of another."
        )
    return Section("effects", "Every effect, in words", lead, figures, "There is no pair of arms to compare.")


def changed_texts(source: Source, effects: list[Row]) -> Section:
    figures = []
    for env, own in source.by_env(effects):
        if changes := text_changes(source.connection, own):
            figures.append(Figure(source.caption(env), changes=changes[:_MOST_CHANGES]))
        if len(changes) > _MOST_CHANGES:
            figures[-1].notes.append(f"These are the first {_MOST_CHANGES} of {len(changes):,} changes.")
    return Section("changes", "What changed in the text", "Each text is set against its baseline.", figures)


def address_of(effect: Row) -> dict[str, str | None]:
    """Return what tells one effect from all others, as the parameters of a link."""
    return {
        "estimand": effect["estimand"],
        "of": effect["factor"] or None,
        "level": level_name(effect["level"] or "") or None,
        "env": effect["env"],
        "model": effect["model"],
        "split": effect["split"] and level_name(effect["split_key"]),
        "design": effect.get("design_id") or None,
    }


def url_of(source: Source, answer: Answer, effect: Row) -> str | None:
    """An effect opens its tasks. An interaction opens the effect of one factor at each level of the other."""
    if not effect["n_tasks"]:
        return None
    if effect["estimand"] == "interaction":
        own, other = within_and_across(effect)
        by = [*answer.estimate.question.by, other["factor"]]
        return source.link("", factor=own["factor"], by=by, env=source.only)
    # With its factors named, the address still means this effect when a run has added another.
    among = None if effect.get("design_id") else answer.estimate.choice.names
    other_metric = {"metric": effect["metric"]} if effect["metric"] != answer.metric else {}
    return source.link("flips", **address_of(effect), among=among, **other_metric)


def text_changes(connection: duckdb.DuckDBPyConnection, effects: list[Row]) -> list[TextChange]:
    """Compare each level that is a text with its baseline, for the effects of one environment."""
    query = f"from _level_texts where env = {literal(effects[0]['env'])}"
    contents = {(row["factor"], row["level"]): row["content"] for row in fetch(connection, query)}
    changes = (
        text_change(factor, (old, contents[factor, old]), (new, contents[factor, new]))
        for factor, old, new in dict.fromkeys(
            (row["factor"], row["baseline"], row["level"]) for row in effects
        )
        if (factor, old) in contents and (factor, new) in contents
    )
    return [change for change in changes if change]


def _clearest(effects: list[Row], count: int) -> list[Row]:
    """Keep `count` effects in their order. What is decided goes last, and what has no task goes first."""
    ranked = sorted(
        enumerate(effects),
        key=lambda each: (not is_decided(each[1]), not each[1]["n_tasks"], -abs(each[1]["effect"] or 0)),
    )
    return [effect for _, effect in sorted(ranked[:count], key=lambda each: each[0])]
