"""Read a file of tasks, and name the place of whatever is wrong in it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...schema.base import storable
from ...traces.errors import UserError

M = TypeVar("M", bound=BaseModel)


def read_records(path: Path, shape: type[M], *, unique: str | None = None) -> Iterator[M]:
    """From a JSON array, JSON lines or Parquet. No two records may have the same field `unique`."""
    first_seen: dict[Any, str] = {}
    for place, fields in _values(path):
        try:
            record = shape.model_validate(storable(fields))
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"])) or "the record"
            found = "" if fault["type"] == "missing" else f", not {repr(fault['input'])[:60]}"
            raise UserError(
                f"{path}, {place}: {field}: {fault['msg']}{found}. Mend it or remove it."
            ) from None
        if unique and first_seen.setdefault(key := getattr(record, unique), place) != place:
            raise UserError(
                f"{path}, {place}: the {unique} {key!r} is also in {first_seen[key]}. Change one."
            )
        yield record


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    line = 0
    try:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet as pq

            yield from ((f"row {n}", row) for n, row in enumerate(pq.read_table(path).to_pylist(), 1))
            return
        with path.open(encoding="utf-8-sig") as file:
            for line, text in enumerate(file):
                if text.lstrip().startswith("["):
                    values = json.loads(text + file.read())
                    yield from ((f"item {n}", value) for n, value in enumerate(values, 1))
                elif text.strip():
                    yield f"line {line + 1}", json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {line + error.lineno}: {error.msg} at column {error.colno}. "
            "The file has to be a JSON array, or one JSON object a line. If it is cut short, get it again."
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. It has to be a UTF-8 JSON, JSONL or Parquet file."
        ) from None
