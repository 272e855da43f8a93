"""The one answer to a question, for the terminal, the viewer, the report, the comment and Python.

A reader gets `headline`, `picture`, `warnings` and `next_step`, in that order, and `method` on request.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, permutations
from typing import NamedTuple, Self

import duckdb

from ..connection import Row, fetch
from . import notes
from .advice import MEND_ERRORS, NOTHING_SOLVED, NextStep, next_step
from .behaviours import CHANGES, with_examples
from .decided import Decided
from .gate import Gate
from .headline import by_importance, change_key, each_change_once, lead_of, paragraph
from .prose import as_sentence
from .question import Estimate
from .screens import GROUPS, Screen, screens_of
from .wording import (
    effect_label,
    gap_ends,
    is_part,
    place_of,
    quantity,
)

# A connection for an answer starts sooner if it declares only these views and macros.
ANSWER_SQL = (
    "_factors",
    "_latest_commit_plans",
    "_steering_episodes",
    "_unsplit",
    "_attribution",
    "judge_answers",
    "_gate",
    "_flipped_tasks",
    "_side_costs",
    "_totals",
    "_named_arms",
    "_arm_counts",
    "_setting_failures",
    "solve_rates",
    "noise_floor",
    "variance_shares",
    "cost_frontier",
    "_latest_designs",
    "_screen",
    "_latest_run",
    "_designs_of",
    "_lean_sets",
    "_coding_episodes",
    "_among_metrics",
)
MOST_COSTED = 5
_MOST_SCREENS = 3


class Panel(NamedTuple):
    """Some rows of the picture. Panels of one metric share a scale, and each effect has a `label`."""

    title: str
    metric: str
    effects: list[Row]

    @property
    def axis(self) -> str:
        if self.metric == CHANGES:
            return "the share of next actions that change beyond noise"
        opening = "what each part adds to" if all(map(is_part, self.effects)) else "change in"
        return f"{opening} {quantity(self.metric)}"


@dataclass
class Answer:
    estimate: Estimate
    effects: list[Row]
    screens: list[Screen]
    decided: Decided | None
    gate: Gate | None
    totals: Row
    """This is the row of `_totals`."""
    unpaired: list[str]
    caveats: dict[str, list[str]]
    """This and the next two have sentences for each environment."""
    summaries: dict[str, list[str]]
    asides: dict[str, list[str]]

    @classmethod
    def gather(
        cls, connection: duckdb.DuckDBPyConnection, estimate: Estimate, failing: Sequence[str] = ()
    ) -> Self:
        """Read an answer from the connection that made `estimate`. `failing` is the list of `--fail-on`."""
        effects = effects_of(connection, estimate)
        with_examples(connection, effects)
        [totals] = fetch(connection, "from _totals")
        answer = cls(
            estimate,
            effects,
            screens_of(connection, estimate),
            Decided.gather(connection, estimate),
            Gate.gather(connection, failing, estimate.metric) if failing else None,
            totals,
            notes.unpaired(connection, estimate),
            notes.caveats(connection, estimate.metric),
            _summaries(connection, estimate, totals),
            notes.method_notes(connection, estimate, effects),
        )
        _add_costs(connection, answer)
        return answer

    @property
    def metric(self) -> str:
        return self.estimate.metric

    @property
    def judged(self) -> list[Row]:
        return by_importance(self.effects)

    @property
    def shown(self) -> list[Row]:
        """List the effects that the picture has beside its screens' parts: one for each change."""
        parts = {change_key(row) for screen in self.screens for row in screen.rows}
        effects = [row for row in self.effects if change_key(row) not in parts]
        if self.gate:
            return self.gate.each_change_once(effects)
        shown = each_change_once(effects, with_shares=not self.decided)
        return self.decided.among_metrics(shown) if self.decided else shown

    @property
    def ranked(self) -> list[Row]:
        """List the single changes among those shown, the one that matters most first."""
        changes = [row for row in self.shown if row["estimand"] != "gap"]
        if self.gate:
            return self.gate.worst_first(changes)
        return by_importance(changes) + [row for row in changes if not by_importance([row])]

    @property
    def _changes(self) -> list[Row]:
        return [row for screen in self.screens for row in screen.rows] + self.shown

    @property
    def _screen_leads(self) -> bool:
        """Where a store has both a screen and plain comparisons, the answer is about what was played last."""
        return bool(self.screens) and (not self.shown or any(screen.is_latest for screen in self.screens))

    @property
    def _lead(self) -> Row | None:
        return self.gate.lead_of(self._changes) if self.gate else lead_of(self.shown, self.effects)

    @property
    def _solves_nothing(self) -> bool:
        means = [
            (row["baseline_mean"], row["level_mean"]) for row in self.judged if row["estimand"] == "contrast"
        ]
        return self.metric == "solved" and set(means) == {(0, 0)}

    def within(self, env: str) -> Self:
        """Narrow the answer to one environment."""
        return replace(
            self,
            effects=[row for row in self.effects if row["env"] == env],
            screens=[screen for screen in self.screens if screen.rows[0]["env"] == env],
            decided=self.decided and self.decided.within(env),
            caveats={env: self.caveats.get(env, [])},
            summaries={env: self.summaries.get(env, [])},
            asides={env: self.asides.get(env, [])},
        )

    def headline(self) -> list[str]:
        """Say what changed, by how much, how surely and at what cost. The first sentence can stand alone."""
        if not self.gate and not self._changes:
            return self._without_effects()
        first, *others = self._findings()
        opening = ", ".join(filter(None, [notes.scope_phrase(self.totals), first]))
        if self.gate:
            opening = f"{'Passed' if self.gate.passes else 'Failed'}: {opening}"
        return [as_sentence(opening), *map(as_sentence, others), *self._of_envs(self.summaries)]

    def _findings(self) -> list[str]:
        has_places = len({place_of(row) for row in self._changes}) > 1
        if self.gate:
            return self.gate.findings(self._changes, has_places)
        screens = self.screens[:_MOST_SCREENS]
        if self.decided:
            return self.decided.findings(has_places) + [
                clause for screen in screens if screen.lean for clause in screen.findings(has_places)
            ]
        if self._screen_leads:
            return [clause for screen in screens for clause in screen.findings(has_places)]
        return paragraph(self.shown, self.effects, has_places)

    def _without_effects(self) -> list[str]:
        if not self.totals["n_episodes"] and self.totals["filter"]:
            return [f"No episode meets the filter {self.totals['filter']}."]
        if not self.totals["n_episodes"]:
            return [
                "There are no episodes here yet.",
                "Play some with “runners run”, or bring yours with “traces import”.",
            ]
        return [*chain(*self.summaries.values()), *self.unpaired] or ["There is nothing to compare yet."]

    def _of_envs(self, sentences: dict[str, list[str]]) -> list[str]:
        """Choose the sentences of the environment that the headline is about."""
        lead = self._lead
        own = [row for row in self.effects if lead and row["env"] == lead["env"]]
        if not own or self._screen_leads:
            return []
        slices = notes.slices_sentences(own, self.estimate.question.by)
        return sentences.get(own[0]["env"], []) + slices[:_MOST_SCREENS]

    def picture(self) -> list[Panel]:
        """List each change once, for a plot of intervals."""
        has_places = len({place_of(row) for row in self._changes}) > 1
        panels = []
        for screen in self.screens:
            place = place_of(screen.rows[0]) if has_places else None
            for group, rows in screen.grouped():
                title = ". ".join(filter(None, [place, GROUPS[group] if screen.lean else None]))
                own = self.decided.among_metrics(rows) if self.decided else rows
                panels.append(Panel(title, self.metric, own))
        for place, rows in groupby(self.shown, place_of):
            title = place if has_places else "Other changes" if self.screens else ""
            panels.append(Panel(title, self.metric, list(rows)))
        costs = self.decided.leading_costs() if self.decided else {}
        for metric, leading in costs.items():
            panels += [
                Panel(place if has_places else "", metric, list(rows))
                for place, rows in groupby(leading, place_of)
            ]
        return [
            panel._replace(effects=[row | {"label": effect_label(row)} for row in panel.effects])
            for panel in panels
        ]

    def warnings(self) -> list[str]:
        """List what could mislead a reader of the headline and the picture."""
        found = [
            *notes.cautions(self.shown),
            *(warning for screen in self.screens for warning in screen.warnings()),
            *chain(*self.caveats.values()),
            *(self.unpaired if self.totals["n_episodes"] else []),
        ]
        said = self.headline()
        return [warning for warning in dict.fromkeys(found) if warning not in said]

    def next_step(self) -> NextStep | None:
        if self._screen_leads and not self.gate:
            step = self.screens[0].next_step()
        elif lead := self._lead:
            step = next_step(lead, self._changes if self.gate else self.shown, self.estimate)
            if self.gate:
                step = self.gate.next_step(lead, step)
            if step and step is not MEND_ERRORS and self._solves_nothing:
                step = NOTHING_SOLVED
        else:
            return None
        if not (step and step.command) or step.command.startswith("traces diff"):  # Its ids need no scope.
            return step
        command = step.command
        for flag, key in [("--study", "study"), ("--where", "filter"), ("--scorer", "scorer")]:
            if self.totals[key] and flag not in command:
                command += f" {flag} {_for_a_shell(self.totals[key])}"
        return step._replace(command=command)

    def method(self) -> list[str]:
        """Say what was played, and how the figures were found."""
        totals = [notes.totals_sentence(self.totals)] if self.totals["n_episodes"] else []
        of_screens = [" ".join(screen.method()) for screen in self.screens]
        return list(dict.fromkeys([*totals, *of_screens, *chain(*self.asides.values())]))


def _for_a_shell(text: str) -> str:
    """SQL has single quotes, which are hard to read inside more of them."""
    return f'"{text}"' if "'" in text and not re.search(r'["$`\\!]', text) else shlex.quote(text)


def effects_of(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[Row]:
    """Read the rows of `_attribution`, but for those of a design, which `screens_of` reads.

    A gap has its two `ends`, and an interaction the shares of its two factors as `terms`.
    """
    query = """
        select *, unnest(details) from _explained
        where estimand in ('contrast', 'gap', 'shapley', 'interaction')
    """
    effects = [row | {"ends": None, "terms": None} for row in estimate.effects(connection, query)]
    grids: dict[tuple[str | None, ...], list[Row]] = {}
    for row in effects:
        grids.setdefault((row["env"], row["model"], row["split_key"]), []).append(row)
    for rows in grids.values():
        shares = [row for row in rows if row["estimand"] == "shapley"]
        terms = {
            (f"{a['factor']} x {b['factor']}", f"{a['level']} x {b['level']}"): (a, b)
            for a, b in permutations(shares, 2)
        }
        for row in rows:
            if row["estimand"] == "gap":
                row["ends"] = gap_ends(shares)
            elif row["estimand"] == "interaction":
                row["terms"] = terms[row["factor"], row["level"]]
    return effects


def _summaries(
    connection: duckdb.DuckDBPyConnection, estimate: Estimate, totals: Row
) -> dict[str, list[str]]:
    """Say, by environment, what the arms' solve rates show by themselves."""
    factors = estimate.choice.names
    if estimate.metric != "solved" or estimate.question.is_gate:
        return {}
    if totals["n_arms"] == totals["n_envs"] == 1:
        arms = fetch(connection, "from solve_rates where n_tasks > 0")
        return {arm["env"]: [notes.one_arm_sentence(arm)] for arm in arms}
    if "model" in factors and len(factors) > 1:
        shares = fetch(connection, "from variance_shares where model_share is not null")
        return {row["env"]: [notes.model_or_loop_sentence(row)] for row in shares}
    return {}


def _add_costs(connection: duckdb.DuckDBPyConnection, answer: Answer) -> None:
    """Give the leading effects their row of `_side_costs`, as `costs`. A share has that of its contrast."""
    keys = {change_key(row) for row in [*answer.ranked[:MOST_COSTED], answer._lead] if row}
    sided = [
        row for row in answer.effects if change_key(row) in keys and row["estimand"] in ("contrast", "gap")
    ]
    if not sided:
        return
    ids = str([row["effect_id"] for row in sided])
    found = fetch(connection, answer.estimate.on_episodes("_side_costs", "'_explained'", ids))
    by_id = {(each["effect_id"], each["split_key"]): each for each in found}
    costs = {change_key(row): by_id.get((row["effect_id"], row["split_key"])) for row in sided}
    for row in answer.effects:
        row["costs"] = costs.get(change_key(row))
