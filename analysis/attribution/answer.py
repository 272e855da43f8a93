"""An attribution and what a reader needs beside it, for the terminal, the report and the viewer."""

from dataclasses import dataclass
from itertools import groupby
from typing import Self

import duckdb

from ..arms import tell_apart
from ..connection import Row, fetch
from .hampered import hampered_sentences
from .question import Estimate
from .screens import Screen, screens_of
from .wording import (
    POOLED_OVER_MODELS,
    counted,
    effect_figures,
    effect_label,
    figure,
    frontier_sentence,
    listed,
    noise_sentence,
    nothing_varies_sentence,
    quantity,
    repeated_looks_sentence,
    several_studies_sentence,
    slices_sentences,
    split_of,
    unpaired_sentences,
    variance_sentence,
)

_NAMED_IN_A_HEADLINE = 3


@dataclass
class Answer:
    estimate: Estimate
    effects: list[Row]
    """Rows of the macro `_attribution`, each with its `--by` values in words as `split`."""
    asides: dict[str, list[str]]
    """By environment: what else bears on its effects."""
    totals: Row
    """The row of `_totals`."""
    unpaired: list[str]
    """Why some or all of what was asked for is in no effect."""
    screens: list[Screen]

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> Self:
        """Read it from the connection that made `estimate`."""
        effects = effects_of(connection)
        asides, [totals] = asides_on(connection, estimate, effects), fetch(connection, "from _totals")
        return cls(
            estimate,
            effects,
            asides,
            totals,
            unpaired(connection, estimate),
            screens_of(connection, estimate),
        )

    @property
    def metric(self) -> str:
        return self.estimate.metric

    @property
    def judged(self) -> list[Row]:
        """The effects that have a verdict, the most telling first: a gap, then what is decided, by size."""
        return sorted(
            (
                row
                for row in self.effects
                if row["n_tasks"]
                and row["verdict"] not in (None, "never acted")
                and row["estimand"] != "interaction"
            ),
            key=lambda row: (not _is_decided(row), row["estimand"] != "gap", -abs(row["effect"])),
        )

    def headline(self) -> list[str]:
        """The answer in a sentence or two."""
        if not self.totals["n_episodes"]:
            return [
                "There are no episodes here yet.",
                "Play some with “runners run”, or bring yours with “traces import”.",
            ]
        if self.screens:
            return [
                f"On {place_of(self.screens[0].rows[0])}, {self.screens[0].finding()}",
                *self.screens[0].advice(),
            ]
        if not self.effects:
            return ["There is nothing to compare yet.", "That takes two arms that met the same tasks."]
        idle = [
            row for row in self.effects if row["estimand"] == "contrast" and row["verdict"] == "never acted"
        ]
        tried = {row["factor"] for row in self.judged}
        names = [row["factor"] for row in _first_of_each_factor(idle) if row["factor"] not in tried]
        untested = [f"Not tested: {listed(names)} never acted."] * bool(names)
        if not self.judged:
            return untested or ["No effect can be judged: each one is confounded, or has no scored task."]
        return self._findings(self.judged) + untested

    def _findings(self, judged: list[Row]) -> list[str]:
        lead = judged[0]
        if not _is_decided(lead):
            n_open = sum(row["verdict"] == "undecided" for row in judged)
            closest = max(judged, key=lambda row: abs(row["effect"]))
            return [
                f"No factor is shown to change {quantity(self.metric)}.",
                f"The largest effect is {effect_figures(closest)}, for {effect_label(closest)}"
                + f", and {n_open:,} of {len(judged):,} would take more tasks to call" * bool(n_open)
                + ".",
            ]
        beside = [row for row in judged[1:] if place_of(row) == place_of(lead)]
        if lead["estimand"] == "gap":
            shares = [row for row in beside if row["estimand"] == "shapley"]
            factors = listed([row["factor"] for row in _first_of_each_factor(shares)])
            return [
                self._change(lead, f"switching {factors} together"),
                _others("The shares of that", shares),
            ]
        contrasts = [row for row in beside if row["estimand"] == "contrast"]
        others = _first_of_each_factor([lead, *contrasts])[1:] or contrasts
        subject = "the share of " * (lead["estimand"] == "shapley") + effect_label(lead)
        change = self._change(lead, subject)
        if (n_clear := sum(map(_is_decided, judged))) > 1:
            change += f" That is the largest of {n_clear:,} clear effects."
        return [change] + [_others("Beside it", others)] * bool(others)

    def _change(self, effect: Row, subject: str) -> str:
        size, rises, measure = figure(abs(effect["effect"])), effect["effect"] > 0, quantity(self.metric)
        if effect["basis"] == "observational":
            change = f"goes with {'a rise' if rises else 'a fall'} of {size} in {measure}"
        else:
            change = f"{'raises' if rises else 'lowers'} {measure} by {size}"
        low, high = (
            figure(bound)
            for bound in sorted(effect[key] * (1 if rises else -1) for key in ("ci_low", "ci_high"))
        )
        tasks = counted(effect["n_tasks"], "task")
        return f"On {place_of(effect)}, {subject} {change} (95% interval {low} to {high}, {tasks})."


def effects_of(connection: duckdb.DuckDBPyConnection) -> list[Row]:
    """All but those of a design, which `screens_of` has."""
    query = """
        select *, unnest(details), split_by::varchar as split_key from _explained
        where estimand in ('contrast', 'gap', 'shapley', 'interaction')
    """
    rows = fetch(connection, query)
    return [row | {"split": split_of(row)} for row in rows]


def asides_on(
    connection: duckdb.DuckDBPyConnection, estimate: Estimate, effects: list[Row]
) -> dict[str, list[str]]:
    metric, factors = estimate.metric, estimate.choice.names
    asides = hampered_sentences(connection)
    if metric == "solved" and fetch(connection, "select 1 from repeats limit 1"):
        for row in fetch(connection, "from noise_floor where n_tasks > 0"):
            asides.setdefault(row["env"], []).append(noise_sentence(row))
    if metric == "solved" and "model" in factors and len(factors) > 1:
        for row in fetch(connection, "from variance_shares where model_share is not null"):
            asides.setdefault(row["env"], []).append(variance_sentence(row))
    if metric not in ("solved", "score"):
        arms = tell_apart(fetch(connection, f"from cost_frontier where metric = '{metric}'"))
        for env, best in groupby((arm for arm in arms if arm["on_frontier"]), lambda arm: arm["env"]):
            asides.setdefault(env, []).append(frontier_sentence(list(best)))
    studies = fetch(connection, "select distinct study from runs where study is not null")
    for env in {effect["env"] for effect in effects}:
        own, said = [effect for effect in effects if effect["env"] == env], asides.get(env, [])
        if any(effect["is_watched"] for effect in own):
            said.insert(0, repeated_looks_sentence(own))
        if "model" in factors and any(effect["factor"] != "model" for effect in own):
            said.append(POOLED_OVER_MODELS)
        said += slices_sentences(own, estimate.question.by)
        if len(studies) > 1 and any(effect["basis"] == "confounded" for effect in own):
            said.append(several_studies_sentence(studies))
        if said:
            asides[env] = said
    return asides


def once_each(effects: list[Row]) -> list[Row]:
    """A level's share stands for its contrast, which is only mentioned if its verdict is another."""

    def name(row: Row) -> tuple[str | None, ...]:
        return row["env"], row["model"], row["split_key"], row["factor"], row["level"]

    contrasts = {name(row): row for row in effects if row["estimand"] == "contrast"}
    shared = {name(row) for row in effects if row["estimand"] == "shapley"}
    kept = []
    for row in effects:
        own = contrasts.get(name(row), row) if row["estimand"] == "shapley" else row
        if own["verdict"] != row["verdict"]:
            plain = f"its plain contrast is {effect_figures(own)}: {own['verdict'] or 'confounded'}"
            row = row | {"remarks": [plain, *row["remarks"]]}
        if row["estimand"] != "contrast" or name(row) not in shared:
            kept.append(row)
    return kept


def unpaired(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[str]:
    if not estimate.choice.factors and not (
        estimate.screened and fetch(connection, "from _screened limit 1")
    ):
        return [nothing_varies_sentence(fetch(connection, "from _arm_counts"), estimate.question.by)]
    return list(
        unpaired_sentences(
            estimate.choice, fetch(connection, "select factor, level, baseline from _explained")
        )
    )


def place_of(row: Row) -> str:
    """The environment, model and `--by` values that an effect speaks of."""
    details = list(filter(None, [row["model"], split_of(row)]))
    return row["env"] + f" with {listed(details)}" * bool(details)


def _is_decided(effect: Row) -> bool:
    return effect["verdict"] in ("helps", "hurts")


def _first_of_each_factor(effects: list[Row]) -> list[Row]:
    firsts: dict[str, Row] = {}
    for effect in effects:
        firsts.setdefault(effect["factor"], effect)
    return list(firsts.values())


def _others(opening: str, effects: list[Row]) -> str:
    named = [
        f"{figure(row['effect'], '+')} for {effect_label(row)}"
        + f" ({row['verdict']})" * (not _is_decided(row))
        for row in effects[:_NAMED_IN_A_HEADLINE]
    ]
    rest = len(effects) - len(named)
    return f"{opening}: {listed(named + [f'{rest:,} more'] * bool(rest))}."
