"""An effect split by the kinds of failure that it removed and added."""

from collections.abc import Sequence

import duckdb

from ...traces.errors import UserError
from ..connection import Row, fetch
from .prose import listed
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


def tasks(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def why_sentence(effect: Row, parts: Sequence[Row]) -> str:
    """Say which kinds of failure an effect removed and added, from its rows of `_why`."""
    removed = [
        f"{tasks(each['removed'])} of {tasks(each['at_baseline'])} {each['kind']}"
        for each in sorted(parts, key=lambda each: -each["removed"])
        if each["effect"] > 0
    ]
    added = [
        f"{tasks(each['added'])} {each['kind']}"
        for each in sorted(parts, key=lambda each: -each["added"])
        if each["effect"] < 0
    ]
    changes = [
        f"{verb} {listed(some, _NAMED, 'others')}"
        for verb, some in (("removed", removed), ("added", added))
        if some
    ]
    labellers = sorted({name for each in parts for name in each["labellers"]})
    sentence = f"It {', and '.join(changes)}." if changes else "It changed no kind of failure."
    if labellers not in ([], ["rules"]):
        sentence += f" The kinds are by {listed(labellers)}."
    if effect["is_corrected"]:
        sentence += " The parts sum to the scorer's own effect."
    return sentence
