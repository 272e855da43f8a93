"""Estimate what a run will cost, from the episodes that are stored."""

from collections.abc import Sequence

from ..traces.store import StoreLike
from .connection import ask


def cost_estimate(
    store: StoreLike, arms: Sequence[tuple[str, str, str, int]]
) -> tuple[float | None, int, int]:
    """Return the row of the SQL macro `cost_estimate`, for each arm's id, model, environment and episodes."""
    wanted = [dict(zip(("arm_id", "model", "env", "n"), arm, strict=True)) for arm in arms]
    query = "from cost_estimate(?)"
    return ask(
        store, lambda connection: connection.execute(query, [wanted]).fetchall(), only=["cost_estimate"]
    )[0]
