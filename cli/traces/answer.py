"""An attribution as a terminal shows it: a bar, an interval and a sentence for each effect."""

from dataclasses import dataclass
from itertools import groupby
from typing import Self

import duckdb

from ...analysis.attribution import metric_named
from ...analysis.connection import Row, fetch
from ...analysis.wording import figure, noise_sentence, quantity, variance_sentence, verdict_sentence
from .layout import one_line, prose_width, say, sections, tell_apart

_TITLES = {
    "contrast": "Each level against its baseline",
    "gap": "The gap between all factors on and all at their baselines, and its shares",
    "interaction": "Interactions",
}
_LONGEST_LABEL = 26
_INDENT = 4


@dataclass
class Answer:
    metric: str
    effects: list[Row]
    asides: dict[str, list[str]]
    """By environment: what else bears on its effects."""

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, factors: list[str], metric: str) -> Self:
        """Read it from a connection on which `estimate` has run."""
        metric = metric_named(metric)
        asides: dict[str, list[str]] = {}
        if metric == "solved":
            for row in fetch(connection, "from noise_floor where n_tasks > 0"):
                asides.setdefault(row["env"], []).append(noise_sentence(row))
        if metric == "solved" and "model" in factors and len(factors) > 1:
            for row in fetch(connection, "from variance_shares where model_share is not null"):
                asides.setdefault(row["env"], []).append(variance_sentence(row))
        if metric not in ("solved", "score"):
            arms = tell_apart(fetch(connection, f"from cost_frontier where metric = '{metric}'"))
            for env, best in groupby((arm for arm in arms if arm["on_frontier"]), lambda arm: arm["env"]):
                names = "; ".join(map(_frontier_point, best))
                asides[env] = [f"No arm is both cheaper and better than: {names}."]
        return cls(metric, fetch(connection, "from _explained"), asides)

    def print(self) -> None:
        splits = [row["split_by"] or {} for row in self.effects]
        rows = [
            row | {"split": one_line(split) if split else None}
            for row, split in zip(self.effects, splits, strict=True)
        ]
        n_printed = 0
        for heading, section in sections(rows, "env", "model", "split"):
            say(f"{heading}: effects on {quantity(self.metric)} [95% interval]")
            self._print_section(section)
            n_printed += len(section)
            if n_printed == len(rows) or rows[n_printed]["env"] != section[0]["env"]:
                for aside in self.asides.get(section[0]["env"], ()):
                    print()
                    say(aside)
        if any(effect["basis"] == "observational" for effect in self.effects):
            print()
            say("Observational: arms were matched by their names only, so more than the factor may differ.")

    def _print_section(self, effects: list[Row]) -> None:
        labels = [_label(effect) for effect in effects]
        numbers = [_numbers(effect) for effect in effects]
        label_width = max((len(label) for label in labels if len(label) <= _LONGEST_LABEL), default=0)
        number_width = max(map(len, numbers))
        bars = _bars(effects, max(prose_width() - label_width - number_width - len("confounded") - 8, 8))
        has_shares = effects[-1]["estimand"] != "contrast"
        title = None
        for effect, label, number, bar in zip(effects, labels, numbers, bars, strict=True):
            print()
            if has_shares and _TITLES.get(effect["estimand"], title) != title:
                say(title := _TITLES[effect["estimand"]])
            if len(label) > label_width:
                say(label, 2)
                label = ""
            verdict = effect["verdict"] or "confounded"
            print(f"  {label:{label_width}}  {number:>{number_width}}  {bar}  {verdict}")
            say(verdict_sentence(effect, self.metric), _INDENT)
            if remarks := effect["remarks"]:
                say(_capitalised("; ".join(remarks)), _INDENT)
        if hole := effects[0]["hole"]:
            print()
            say(_capitalised(hole))


def _frontier_point(arm: Row) -> str:
    name = "/".join(filter(None, [arm["model"], arm["strategy"], arm["scaffold"]]))
    return f"{name} (solves {arm['solve_rate']:.3f} for {figure(arm['cost'])} {arm['metric']})"


def _label(effect: Row) -> str:
    factor, level, baseline = (one_line(effect[key], 60) for key in ("factor", "level", "baseline"))
    if effect["estimand"] == "gap":
        return "the gap"
    if effect["estimand"] == "interaction":
        return factor if set(level.split(" x ")) == {"on"} else f"{factor} ({level})"
    return (
        f"{level} vs {baseline}"
        if factor in ("scaffold", "model", "arm")
        else f"{factor} {level} vs {baseline}"
    )


def _numbers(effect: Row) -> str:
    if effect["effect"] is None:
        return ""
    return "{} [{}, {}]".format(*(figure(effect[key], "+") for key in ("effect", "ci_low", "ci_high")))


def _bars(effects: list[Row], width: int) -> list[str]:
    """On one scale, a bar from zero to each effect, which a thin line brackets with its interval."""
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

    return [bar(effect) for effect in effects]


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:] + "."
