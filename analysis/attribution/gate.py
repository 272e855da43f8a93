"""Whether a change may pass. queries/gate.sql decides, and this says why."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import duckdb

from ...traces.errors import UserError, unknown
from ...traces.store.sql import literal
from ..arms import level_name
from ..connection import Row, fetch
from .advice import MEND_ERRORS, NextStep
from .behaviours import is_behaviour
from .headline import change_key, consequences, placed
from .prose import counted, listed
from .wording import (
    effect_label,
    evidence,
    finding,
    is_decided,
    is_ratio,
    margin_figure,
    place_of,
    quantity,
    subject_of,
    verdict_of,
)

CONDITIONS = ("worse", "helps", "hurts", "more", "less", "no effect", "undecided", "never acted")

_WORST_FIRST = ["hurts", "more", "less", None, "never acted", "undecided", "helps", "no effect"]
_NAMED = 3
# These faults lie in what was played, so the effect's own figures do not explain them.
_OF_THE_RUN = ("unfinished", "hidden", "errors", "bill", "missing")


def conditions(given: Iterable[str]) -> list[str]:
    """Check the values of `--fail-on`."""
    spelled = [each.lower().replace("-", " ").replace("_", " ") for each in given]
    for each in spelled:
        if each not in CONDITIONS:
            raise unknown("verdict", each, CONDITIONS)
    return spelled


@dataclass
class Gate:
    failing: Sequence[str]
    faults: dict[tuple[str | None, ...], str | None]
    """Each row that the gate read has its fault in `_gate`, or None."""

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, failing: Sequence[str], metric: str) -> Self:
        """Judge the estimate that was made on this connection."""
        # A condition that the metric can never meet would pass every change.
        if is_behaviour(metric) and (idle := {"worse", "helps", "hurts"}.intersection(failing)):
            raise UserError(
                f"{metric} is neither good nor bad, so --fail-on {min(idle)} cannot judge it. "
                "Use --fail-on more or --fail-on less."
            )
        if not is_behaviour(metric) and (idle := {"more", "less"}.intersection(failing)):
            raise UserError(
                f"--fail-on {min(idle)} is for a behaviour, such as --metric calls:TOOL. "
                f"For {metric}, use worse."
            )
        judged = f"_gate('_explained', {literal(failing)})"
        rows = fetch(connection, f"select *, split_by::varchar as split_key from {judged} order by effect_id")
        for row in rows:
            if row["baseline_is_arbitrary"]:
                factor = row["factor"]
                one, other = (
                    shlex.quote(f"{factor}={level_name(row[key])}") for key in ("baseline", "level")
                )
                raise UserError(
                    f"Nothing says which level of {factor} came first, so the gate cannot tell better from "
                    f"worse. Name the old one with --baseline, as in --baseline {one} or --baseline {other}."
                )
        return cls(failing, {_key(row): row["fault"] for row in rows})

    @property
    def passes(self) -> bool:
        return bool(self.faults) and not any(self.faults.values())

    def fault_of(self, effect: Row) -> str | None:
        return self.faults.get(_key(effect))

    def each_change_once(self, effects: Sequence[Row]) -> list[Row]:
        """Keep each change's contrast, or its share if only that fails."""
        kept = {change_key(row): row for row in effects if row["estimand"] == "contrast"}
        for row in filter(self.fault_of, effects):
            if change_key(row) not in kept or not self.fault_of(kept[change_key(row)]):
                kept[change_key(row)] = row
        return list(kept.values())

    def worst_first(self, effects: Sequence[Row]) -> list[Row]:
        return sorted(
            effects,
            key=lambda row: (
                not self.fault_of(row),
                _WORST_FIRST.index(row["verdict"]),
                (row["effect"] or 0) * row["better"],
            ),
        )

    def lead_of(self, effects: Sequence[Row]) -> Row | None:
        return next(iter(self.worst_first(effects)), None)

    def findings(self, effects: Sequence[Row], has_places: bool) -> list[str]:
        """Say why the worst of the effects passes or fails, and how the others do."""
        if not effects:
            return ["there is no pair to judge"]
        lead, *others = self.worst_first(effects)
        first, *rest = self._reasons(lead)
        clauses = [placed(lead, first, has_places), *rest, *consequences(lead)]
        if lead["affected_note"]:
            clauses.append(lead["affected_note"])
        failed = [
            f"{effect_label(row)}{f' on {place_of(row)}' if has_places else ''} ({self._why(row)})"
            for row in others
            if self.fault_of(row)
        ]
        if failed:
            clauses.append(f"it also fails for {listed(failed, _NAMED)}")
        elif others:
            clauses.append(f"the gate passes {counted(len(others), 'other change')}")
        return clauses

    def _reasons(self, effect: Row) -> list[str]:
        fault, subject, margin = self.fault_of(effect), subject_of(effect), margin_figure(effect)
        harm = (
            f"{'raise' if is_ratio(effect) else 'lower'} {quantity(effect['metric'])} by more than {margin}"
        )
        if fault in _OF_THE_RUN:
            reason = f"for {effect_label(effect)}, {self._why(effect)}"
            return [reason, finding(effect)] if effect["n_tasks"] else [reason]
        if fault == "worse" and effect["verdict"] != "hurts":
            return [f"{subject} may {harm} {evidence(effect)}"]
        if fault or effect["verdict"] in ("helps", "never acted"):
            return [finding(effect)]
        if "worse" not in self.failing:
            is_open = effect["verdict"] == "undecided"
            clause = f"{subject} is not shown to change {quantity(effect['metric'])} {evidence(effect)}"
            return [clause if is_open else finding(effect)]
        if is_decided(effect):
            return [finding(effect), f"that is within the margin of {margin}"]
        return [f"{subject} does not {harm} {evidence(effect)}"]

    def _why(self, effect: Row) -> str:
        match self.fault_of(effect):
            case "no_pair":
                return "no scored pair"
            case "unfinished":
                return f"the run stopped with {effect['n_unfinished']:,} of its pairs unplayed"
            case "hidden":
                return "the study's own settings replaced what it changed, so that was not tested"
            case "errors":
                return f"errors rose from {effect['baseline_errors']:,} to {effect['level_errors']:,}"
            case "worse" if effect["verdict"] != "hurts":
                return f"may be worse by more than {margin_figure(effect)}"
            case "bill":
                return f"the whole bill rose by more than {margin_figure(effect)}"
            case "missing":
                return "missing or repeated samples could hide a loss"
        return verdict_of(effect)

    def next_step(self, lead: Row, usual: NextStep | None) -> NextStep | None:
        """The gate's own result comes before the `usual` advice on its leading effect."""
        match self.fault_of(lead):
            case None if "worse" in self.failing or lead["verdict"] not in ("undecided", "hurts"):
                # A change that breaks the agent is often the cheapest.
                proviso = ", if it passes a gate on the solve rate too" if is_ratio(lead) else ""
                return NextStep(f"Next: go ahead with the change{proviso}.")
            case "unfinished" | "missing":
                return NextStep("Next: play the episodes that are missing, by repeating the run.")
            case "errors":
                return MEND_ERRORS
            case "worse" | "verdict" | "no_pair" | None:
                return usual
        return None


def _key(effect: Row) -> tuple[str | None, ...]:
    return *change_key(effect), effect["estimand"]
