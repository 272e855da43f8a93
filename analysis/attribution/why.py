"""An effect split by the kinds of failure that it removed and added."""

from collections.abc import Sequence

import duckdb

from ...traces.errors import UserError
from ..connection import Row, fetch
from .prose import listed, rate
from .question import Estimate

_NAMED = 3
_NAMING = ("env", "model", "estimand", "factor", "level", "split_key")


def why_sql(estimate: Estimate) -> str:
    if estimate.metric != "solved":
        raise UserError("--why splits the solve rate by the kinds of failure. Leave out --metric.")
    if estimate.screened and not estimate.choice.factors:
        raise UserError(
            "--why needs two arms that met the same tasks, which a screen lacks. Vary the part with --vary, "
            "or see the kinds with: traces rates --view failure_causes"
        )
    return estimate.on_episodes("_why", estimate.choice.as_arguments())


def parts_of(connection: duckdb.DuckDBPyConnection, estimate: Estimate) -> list[Row]:
    return fetch(connection, f"select *, split_by::varchar as split_key from ({why_sql(estimate)})")


def own_parts(effect: Row, parts: Sequence[Row]) -> list[Row]:
    return [part for part in parts if all(part[key] == effect[key] for key in _NAMING)]


def rates_of(effect: Row, part: Row) -> tuple[str, str]:
    """Give the share of the tasks that fail in one way, without the change and with it."""
    before = part["at_baseline"] / effect["n_tasks"]
    return rate(before), rate(max(before - part["effect"], 0))


def changed_parts(effect: Row, parts: Sequence[Row]) -> list[Row]:
    """Keep the kinds whose rate changes by enough to show, the largest change first."""
    changed = [part for part in parts if len(set(rates_of(effect, part))) > 1]
    return sorted(changed, key=lambda part: -abs(part["effect"]))


def why_sentence(effect: Row, parts: Sequence[Row]) -> str:
    """Say which kinds of failure an effect made rarer and commoner, from its rows of `_why`."""
    if all(part["kind"] == "other" for part in parts):
        return "The kinds of these failures are unknown. Telling them takes the episodes' steps, or labels."
    changes = [
        "{} {} from {} to {}".format(
            part["kind"], "fell" if part["effect"] > 0 else "rose", *rates_of(effect, part)
        )
        for part in changed_parts(effect, parts)
    ]
    sentence = "No kind of failure changed by a point."
    if changes:
        sentence = f"As a share of the tasks, failures by {listed(changes[:_NAMED])}."
    labellers = sorted({name for each in parts for name in each["labellers"]})
    if labellers not in ([], ["rules"]):
        sentence += f" The kinds are by {listed(labellers)}."
    if effect["is_corrected"]:
        sentence += " The parts sum to the scorer's own effect."
    return sentence
