"""An attribution as a terminal shows it: a bar, an interval and a sentence for each effect."""

from collections.abc import Iterator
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
        if metric == "solved" and fetch(connection, "select 1 from repeats limit 1"):
            for row in fetch(connection, "from noise_floor where n_tasks > 0"):
                asides.setdefault(row["env"], []).append(noise_sentence(row))
        if metric == "solved" and "model" in factors and len(factors) > 1:
            for row in fetch(connection, "from variance_shares where model_share is not null"):
                asides.setdefault(row["env"], []).append(variance_sentence(row))
        if metric not in ("solved", "score"):
            arms = tell_apart(fetch(connection, f"from cost_frontier where metric = '{metric}'"))
            for env, best in groupby((arm for arm in arms if arm["on_frontier"]), lambda arm: arm["env"]):
                names = "; ".join(map(_frontier_point, best))
                asides[env] = [f"On the frontier of cost and solve rate: {names}."]
        return cls(metric, fetch(connection, "from _explained"), asides)

    def print(self) -> None:
        rows = [
            effect | {"line": line, "split": one_line(effect["split_by"]) if effect["split_by"] else None}
            for effect, line in zip(self.effects, _lines(self.effects), strict=True)
        ]
        last_of_env = {row["env"]: row for row in rows}
        for heading, section in sections(rows, "env", "model", "split"):
            say(f"{heading}: effects on {quantity(self.metric)} [95% interval]")
            self._print_section(section)
            if section[-1] is last_of_env[env := section[-1]["env"]]:
                _print_asides(*self.asides.get(env, ()))
        if any(row["basis"] == "observational" for row in rows):
            _print_asides(
                "Observational: arms match by their names only, so more than the factor may differ."
            )

    def _print_section(self, effects: list[Row]) -> None:
        has_shares = effects[-1]["estimand"] != "contrast"
        title = None
        for effect in effects:
            print()
            if has_shares and _TITLES.get(effect["estimand"], title) != title:
                say(title := _TITLES[effect["estimand"]])
            print(effect["line"])
            say(verdict_sentence(effect, self.metric), _INDENT)
            if remarks := effect["remarks"]:
                say(_capitalised("; ".join(remarks)), _INDENT)
        if hole := effects[0]["hole"]:
            _print_asides(_capitalised(hole))


def _print_asides(*texts: str) -> None:
    for text in texts:
        print()
        say(text)


def _lines(effects: list[Row]) -> Iterator[str]:
    """Each effect's label, figures, bar and verdict, in columns. A long label gets a line of its own."""
    labels, numbers = list(map(_label, effects)), list(map(_numbers, effects))
    label_width = max((len(label) for label in labels if len(label) <= _LONGEST_LABEL), default=0)
    number_width = max(map(len, numbers), default=0)
    bars = _bars(effects, max(prose_width() - label_width - number_width - len("confounded") - 8, 8))
    for effect, label, number, bar in zip(effects, labels, numbers, bars, strict=True):
        if len(label) > label_width:
            label = one_line(label, prose_width() - 2) + "\n  " + " " * label_width
        yield f"  {label:{label_width}}  {number:>{number_width}}  {bar}  {effect['verdict'] or 'confounded'}"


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
