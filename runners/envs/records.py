"""Read a file of tasks or pages, and name the place of whatever is wrong in it."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, StringConstraints, ValidationError

from ...schema.base import storable
from ...traces.errors import UserError

M = TypeVar("M", bound=BaseModel)

Filled = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SEPARATOR = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


def read_records(path: Path, shape: type[M], *, unique: str | None = None) -> Iterator[M]:
    """From a JSON array, JSON lines or Parquet. No two records may have the same field `unique`."""
    first_seen: dict[Any, str] = {}
    for place, fields in read_values(path):
        try:
            record = shape.model_validate(fields)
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


def read_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value with its place. All but an array is streamed, and a suffix such as .bz2 is undone."""
    import pyarrow as pa  # A browser has none, and needs the rest of this module.

    line = 1
    try:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet as pq

            rows = (row for batch in pq.ParquetFile(path).iter_batches(1000) for row in batch.to_pylist())
            yield from ((f"row {n}", row) for n, row in enumerate(rows, 1))
            return
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
            for line, text in enumerate(file, 1):
                if text.lstrip().startswith("["):
                    yield from _items(text + file.read(), line)
                elif text.strip():
                    value = json.loads(text.rstrip())
                    yield f"line {line}", storable(value) if _SURROGATE.search(text) else value
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {line + error.lineno - 1}: {error.msg} (column {error.colno}). "
            "The file has to be a JSON array, or one JSON object a line. If it is cut short, get it again."
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. It has to be a UTF-8 JSON, JSONL or Parquet file."
        ) from None


def _items(text: str, line: int) -> Iterator[tuple[str, Any]]:
    """The items of an array that starts on `line`, each with the line on which it starts."""
    counted, end, number = 0, text.index("[") + 1, 0
    while not text.startswith("]", start := _SEPARATOR.match(text, end).end()):  # type: ignore[union-attr]
        value, end = _DECODER.raw_decode(text, start)
        line, counted, number = line + text.count("\n", counted, start), start, number + 1
        yield f"line {line}, item {number}", storable(value)
    if rest := text[start + 1 :].lstrip():
        raise json.JSONDecodeError("Extra data", text, len(text) - len(rest))
