"""Take secrets out of the columns of a table."""

from functools import partial

import pyarrow as pa

from ..redaction import Redactor
from .tables import MAP, TABLES

STEP_TABLES = ("steps", "tool_calls", "attempts")
"""They point into one another's texts, so `Redactor.steps` has to clean them before they are rows."""

# We make these, and a pattern for hexadecimal keys must not take them.
_OURS = {
    *(
        "origin",
        "trajectory_id",
        "episode_key",
        "run_id",
        "plan_id",
        "arm_id",
        "play_id",
        "design_id",
        "confirms",
    ),
    *("candidate_id", "parent_id", "task_hash", "weights", "fingerprints", "revisions", "version", "sides"),
    *("role", "end_reason", "command", "module_id", "environment", "added_components"),
}
_JSON = {"config", "levels", "contrasts", "pieces", "cuts", "workflow", "replay_needs"}
_NAMES = {
    *(
        "env",
        "task_id",
        "split",
        "kind",
        "study",
        "search",
        "model",
        "scaffold",
        "strategy",
        "scorer",
        "labeller",
    ),
    *("components", "tags", "files", "neutral", "levels", "contrasts", "cuts", "metadata"),
}


def redacted(redactor: Redactor, table: str, rows: pa.Table) -> pa.Table:
    if not redactor or table in STEP_TABLES:
        return rows
    for name in (
        name for name, kind in TABLES[table].items() if kind in ("VARCHAR", MAP) and name not in _OURS
    ):
        clean = partial(redactor.json_text if name in _JSON else redactor.value, is_name=name in _NAMES)
        column, found = rows[name], redactor.found
        texts = [each for chunk in column.chunks for each in _texts(chunk)]
        # Most columns have few distinct values, and nearly all hold no secret.
        if any(clean(text) != text for some in texts for text in some.drop_null().unique().to_pylist()):
            redactor.found = found
            cleaned = pa.array([each and clean(each) for each in column.to_pylist()], column.type)
            rows = rows.set_column(rows.schema.get_field_index(name), name, cleaned)
    return rows


def _texts(chunk: pa.Array) -> list[pa.Array]:
    return [chunk.keys, chunk.items] if isinstance(chunk, pa.MapArray) else [chunk]
