"""An answer as plain text, for a terminal, a test's failure and `print`."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..connection import Row
from .answer import Answer, Panel
from .behaviours import moves_of
from .prose import as_sentence
from .screens import cost_of, tokens_of, uses_of
from .why import changed_parts, own_parts, rates_of, why_sentence
from .wording import (
    effect_figures,
    effect_label,
    place_of,
    remarks_on,
    verdict_of,
    verdict_sentence,
)

WIDTH = 100
_LONGEST_LABEL = 26
_NARROWEST_BAR = 9
_KINDS = {"gap": "Shares", "shapley": "Shares", "contrast": "Plain contrasts", "interaction": "Interactions"}


def as_text(
    answer: Answer,
    width: int = WIDTH,
    *,
    details: bool = False,
    parts: Sequence[Row] = (),
    options: str | None = "",
) -> str:
    """Lay an answer out. `parts` are the rows of `--why`.

    `options` go after each command, to name the store. They are None where there is no store for a command.
    """
    blocks = [[_fill(" ".join(answer.headline()), width)]]
    for metric, panels in groupby(answer.picture(), lambda panel: panel.metric):
        blocks.append(list(_picture(answer, metric, list(panels), width)))
    for screen in answer.screens:
        for charge in screen.charges():
            lines = [f"    {_plain(line)}".rstrip() for line in charge.lines]
            blocks.append([_fill(charge.sentence, width), *lines])
    for effect in answer.shown:
        blocks += [list(_example(move, width, options or "")) for move in moves_of(effect)]
        if own := own_parts(effect, parts):
            blocks.append(list(_kinds(effect, own, width)))
    blocks += [[_fill(f"Note: {warning}", width)] for warning in answer.warnings()]
    if step := answer.next_step():
        if step.command and options is not None:
            command = _plain(f"  {step.command} {options}".rstrip())
            blocks.append([_fill(f"{step.text} {step.purpose}:", width), command])
        else:
            blocks.append([_fill(step.text, width)])
    if details:
        blocks += _details(answer, width)
    return "\n\n".join("\n".join(block) for block in blocks)


def _plain(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return re.sub(r"[^ -~]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text.expandtabs(4))


def _fill(text: str, width: int, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.TextWrapper(width, margin, margin, break_on_hyphens=False).fill(_plain(text))


def _cut(text: str, width: int) -> str:
    text = _plain(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def _picture(answer: Answer, metric: str, panels: list[Panel], width: int) -> Iterator[str]:
    """Set each effect's label, figures, bar and verdict in columns. A long label gets a line of its own."""
    effects = [effect for panel in panels for effect in panel.effects]
    places = {place_of(effect) for effect in effects}
    place = f" on {places.pop()}" if len(places) == 1 else ""
    axis = Panel("", metric, effects).axis
    yield _fill(f"{axis[0].upper()}{axis[1:]}{place}, with 95% intervals:", width)
    figures_width = max(len(effect_figures(effect)) for effect in effects)
    others = figures_width + max(len(_standing(answer, effect)) for effect in effects) + 8
    longest = max(_LONGEST_LABEL, width - others - 2 * _NARROWEST_BAR)
    sizes = [len(_plain(effect["label"])) for effect in effects]
    label_width = max((size for size in sizes if size <= longest), default=0)
    bars = iter(_bars(effects, width - others - label_width))
    for panel in panels:
        if panel.title:
            yield _fill(panel.title, width)
        for effect in panel.effects:
            label = _cut(effect["label"], width - 2)
            if len(label) > label_width:
                yield f"  {label}"
                label = ""
            columns = [effect_figures(effect).rjust(figures_width), next(bars), _standing(answer, effect)]
            yield f"  {label:{label_width}}  {'  '.join(filter(None, columns))}".rstrip()


def _standing(answer: Answer, effect: Row) -> str:
    """A part that is listed under what to do with it needs no `undecided` to contradict that."""
    is_grouped = effect.get("proposal") and effect["verdict"] == "undecided"
    words = [] if is_grouped else [verdict_of(effect)]
    if answer.gate and answer.gate.fault_of(effect):
        words.append("fails")
    if effect.get("tokens") is not None:
        words.insert(0, f"{tokens_of(effect)} tokens")
    if effect.get("n_used") is not None:
        words.append(f"used in {uses_of(effect)}")
    return ", ".join(words)


def _bars(effects: list[Row], width: int) -> list[str]:
    """Draw each effect as a dot within its interval, on one scale, with a line at zero."""
    keys = ("ci_low", "effect", "ci_high")
    values = [0, *(effect[key] for effect in effects for key in keys if effect[key] is not None)]
    least, span = min(values), max(values) - min(values) or 1

    def place(value: float) -> int:
        return round((value - least) / span * (width - 1))

    def bar(effect: Row) -> str:
        cells = [" "] * width
        if effect["effect"] is not None:
            zero, low, point, high = place(0), *(place(effect[key]) for key in keys)
            cells[min(zero, point) : max(zero, point)] = "█" * abs(point - zero)
            cells[low:high] = "─" * (high - low)
            cells[zero] = "┼" if low <= zero <= high else "│"
            cells[low], cells[high], cells[point] = "├", "┤", "●"
        return "".join(cells)

    return [bar(effect) if width >= _NARROWEST_BAR else "" for effect in effects]


def _example(move: Row, width: int, options: str) -> Iterator[str]:
    example = move["example"]
    yield _fill(f"From {move['before']} to {move['after']}, for example:", width)
    for label, key in [("after", "context"), ("was", "before"), ("now", "after")]:
        yield _cut(f"  {label:5}  {example.get(key) or ''}", width)
    yield _plain(f"  traces diff {example['baseline_id']} {example['level_id']} {options}".rstrip())


def _kinds(effect: Row, parts: list[Row], width: int) -> Iterator[str]:
    yield _fill(
        f"Why, for {effect_label(effect)} on {place_of(effect)}: {why_sentence(effect, parts)}", width
    )
    if all(part["kind"] == "other" for part in parts):
        return
    parts = changed_parts(effect, parts)
    kinds = [_cut(part["kind"], _LONGEST_LABEL) for part in parts]
    for kind, part in zip(kinds, parts, strict=True):
        before, after = rates_of(effect, part)
        yield f"  {kind:{max(map(len, kinds))}}  {before:>4} to {after:<4}  solve rate {effect_figures(part)}"


def _details(answer: Answer, width: int) -> Iterator[list[str]]:
    yield from ([_fill(paragraph, width)] for paragraph in answer.method())
    effects = [row for screen in answer.screens for row in screen.rows] + answer.effects
    sections: dict[str, list[str]] = {}
    for effect in effects:
        sentences = [verdict_sentence(effect), *map(as_sentence, remarks_on(effect))]
        if effect.get("tokens_per_1000") is not None:
            unit = " tokens" if effect["dollars_per_1000"] is None else ""
            sentences.append(f"It costs {cost_of(effect)}{unit} in a thousand episodes.")
        title = f"{_KINDS.get(effect['estimand'], 'Parts')}, on {place_of(effect)}:"
        sections.setdefault(title, []).append("  -" + _fill(" ".join(sentences), width, 4)[3:])
    for title, items in sections.items():
        yield [_fill(title, width), *items]
