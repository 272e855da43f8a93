"""An attribution as a terminal shows it: a bar, an interval and a sentence for each effect."""

from collections.abc import Iterator

from ...analysis.attribution.answer import once_each
from ...analysis.attribution.screens import Screen
from ...analysis.attribution.why import own_parts, tasks, why_sentence
from ...analysis.attribution.wording import (
    OBSERVATIONAL,
    as_sentence,
    effect_figures,
    effect_label,
    quantity,
    remarks_on,
    verdict_sentence,
)
from ...analysis.connection import Row
from .bars import bars
from .layout import one_line, prose_width, say, sections
from .screens import print_screens

_SHARES = "The gap between all factors on and all at their baselines, and its shares"
_TITLES = {
    "gap": _SHARES,
    "shapley": _SHARES,
    "contrast": "Each level against its baseline",
    "interaction": "Interactions",
}
_LONGEST_LABEL = 26
_INDENT = 4


def print_answer(
    screens: list[Screen],
    effects: list[Row],
    asides: dict[str, list[str]],
    metric: str,
    parts: list[Row] | None,
) -> None:
    """`parts` are the rows of `--why`."""
    said_below = {effect["env"] for effect in effects}
    print_screens(screens, {env: texts for env, texts in asides.items() if env not in said_below})
    print(end="\n" * bool(screens and effects))
    effects = once_each(effects)
    rows = [
        effect | {"line": line, "parts": own_parts(effect, parts or ())}
        for effect, line in zip(effects, _lines(effects), strict=True)
    ]
    last_of_env = {row["env"]: row for row in rows}
    for heading, section in sections(rows, "env", "model", "split"):
        say(f"{heading}: effects on {quantity(metric)} [95% interval]")
        _print_section(section, metric)
        if section[-1] is last_of_env[env := section[-1]["env"]]:
            _print_asides(*asides.get(env, ()))
    if any(row["basis"] == "observational" for row in rows):
        _print_asides(OBSERVATIONAL)


def _print_section(effects: list[Row], metric: str) -> None:
    has_shares = effects[-1]["estimand"] != "contrast"
    title = None
    for effect in effects:
        print()
        if has_shares and _TITLES[effect["estimand"]] != title:
            say(title := _TITLES[effect["estimand"]])
        print(effect["line"])
        say(verdict_sentence(effect, metric), _INDENT)
        for remark in remarks_on(effect):
            say(as_sentence(remark), _INDENT)
        if effect["parts"]:
            _print_parts(effect, effect["parts"])
    if missing_cells := effects[0]["grid_note"]:
        _print_asides(as_sentence(missing_cells))


def _print_parts(effect: Row, parts: list[Row]) -> None:
    say(why_sentence(effect, parts), _INDENT)
    kinds = [one_line(part["kind"], _LONGEST_LABEL) for part in parts]
    for kind, part in zip(kinds, parts, strict=True):
        counts = "removed {} of {}, added {}".format(
            *(tasks(part[key]) for key in ("removed", "at_baseline", "added"))
        )
        print(f"{' ' * (_INDENT + 2)}{kind:{max(map(len, kinds))}}  {effect_figures(part)}  {counts}")


def _print_asides(*texts: str) -> None:
    for text in texts:
        print()
        say(text)


def _lines(effects: list[Row]) -> Iterator[str]:
    """Each effect's label, figures, bar and verdict, in columns. A long label gets a line of its own."""
    labels, numbers = [one_line(effect_label(each)) for each in effects], list(map(effect_figures, effects))
    label_width = max((len(label) for label in labels if len(label) <= _LONGEST_LABEL), default=0)
    number_width = max(map(len, numbers), default=0)
    drawn = bars(effects, max(prose_width() - label_width - number_width - len("never acted") - 8, 8))
    for effect, label, number, bar in zip(effects, labels, numbers, drawn, strict=True):
        if len(label) > label_width:
            label = one_line(label, prose_width() - 2) + "\n  " + " " * label_width
        yield f"  {label:{label_width}}  {number:>{number_width}}  {bar}  {effect['verdict'] or 'confounded'}"
