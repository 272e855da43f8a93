"""What a study of a coding agent has decided among the solve rate, cost, steps and time.

Its few dozen tasks seldom decide a solve rate, and often decide a cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import duckdb

from ..connection import Row, fetch
from .headline import change_key, clear_effects, placed
from .prose import listed
from .question import Estimate
from .wording import effect_label, finding, is_decided

_TITLES = {"solved": "solve rate", "dollars": "cost", "tokens": "cost", "steps": "steps", "seconds": "time"}
_NAMED = 3


@dataclass
class Decided:
    rows: dict[str, list[Row]]
    """Each of the four metrics has its effects. One that `leads` stands though all four were looked at."""

    @classmethod
    def gather(cls, connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> Self | None:
        """Read it from the connection that made `estimate`. It is None for any other kind of question."""
        if estimate.metric != "solved" or estimate.question.is_gate:
            return None
        [episodes] = fetch(connection, "from _coding_episodes")
        if not episodes["n_episodes"]:
            return None
        rows = {}
        for metric in ("solved", "dollars" if episodes["are_priced"] else "tokens", "steps", "seconds"):
            query = (
                "from _explained" if metric == "solved" else _effects_sql(replace(estimate, metric=metric))
            )
            rows[metric] = estimate.effects(
                connection, f"with effects as materialized ({query}) from _among_metrics('effects', 4)"
            )
        return cls(rows) if any(row["n_tasks"] for row in rows["solved"]) else None

    def within(self, env: str) -> "Decided | None":
        rows = {metric: [row for row in own if row["env"] == env] for metric, own in self.rows.items()}
        return Decided(rows) if rows["solved"] else None

    def leading_costs(self) -> dict[str, list[Row]]:
        leading = {metric: [row for row in rows if row["leads"]] for metric, rows in self.rows.items()}
        return {metric: rows for metric, rows in leading.items() if rows and metric != "solved"}

    def among_metrics(self, effects: Sequence[Row]) -> list[Row]:
        """Take their verdict from the effects on the solve rate that would have one only if asked alone."""
        lone = {change_key(row) for row in self._lone()}
        return [row | {"verdict": "undecided"} if change_key(row) in lone else row for row in effects]

    def _lone(self) -> list[Row]:
        return [row for row in self.rows["solved"] if is_decided(row) and not row["leads"]]

    def findings(self, has_places: bool) -> list[str]:
        clauses, unchanged = [], []
        for metric, rows in self.rows.items():
            leading = sorted((row for row in rows if row["leads"]), key=lambda row: -abs(row["effect"]))
            if leading:
                clauses.append(placed(leading[0], finding(leading[0]), has_places))
                clauses += clear_effects("also clear", leading[1:], has_places)
            else:
                unchanged.append(_TITLES[metric])
        if not clauses:
            clauses.append("nothing is shown to change the solve rate, cost, steps or time")
        elif unchanged:
            clauses.append(f"not shown to change: {listed(unchanged)}")
        if lone := [effect_label(row) for row in self._lone()]:
            names = listed(lone, _NAMED)
            clauses.append(f"the solve rate alone would decide {names}, but not as one of four metrics")
        return clauses


def _effects_sql(estimate: Estimate) -> str:
    queries = [estimate.effects_sql] if estimate.choice.factors or not estimate.screened else []
    if estimate.screened:
        queries.append(f"from ({estimate.screen_sql}) semi join _explained using (factor)")
    return " union all by name ".join(f"({query})" for query in queries)
