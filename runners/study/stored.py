"""Rebuild a study from the record of its run."""

import json
from collections.abc import Sequence

from ...traces import Store
from ...traces.errors import UserError
from ...traces.store.sql import literal, rows_of
from .study import Study


def stored_study(store: Store, run_id: str, *, needs: Sequence[str], cure: str) -> Study:
    """A run's record only names an object that was given in Python, so the fields in `needs` hold none."""
    query = f"select command, config from runs where run_id = {literal(run_id)}"
    command, config = next(iter(store.query(rows_of(query))), ("", ""))
    if command not in ("run", "replay"):
        raise UserError("This episode was not played by `runners run`, so its environment is unknown here.")
    fields = json.loads(config)
    fields.pop("stored_arms", None)  # Runs of format 2 have it.
    values = [fields.get(name) for name in needs]
    named = [each for value in values for each in (value if isinstance(value, list) else [value])]
    if any(str(each).startswith("<") for each in named):
        raise UserError(f"This episode's study was made of Python objects. {cure}")
    return Study(**fields)
