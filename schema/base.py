"""What all records share: text that Parquet can hold, UTC times, ids and hashes."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, JsonValue

_canonical = json.JSONEncoder(sort_keys=True).encode


def storable(value: Any) -> Any:
    """Replace lone surrogates, which neither pydantic nor Arrow can encode, at any depth."""
    if isinstance(value, str):
        if value.isascii():
            return value
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [storable(item) for item in value]
    return value


Text = Annotated[str, BeforeValidator(storable)]
Json = Annotated[JsonValue, BeforeValidator(storable)]
Time = Annotated[AwareDatetime, AfterValidator(lambda time: time.astimezone(UTC))]


class Record(BaseModel):
    """An immutable record, in which None always means unknown or absent, and never zero."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return secrets.token_hex(10)


to_json = json.JSONEncoder(ensure_ascii=False).encode
"""Given any option, `json.dumps` makes a new encoder for each call."""


def cell(value: Any) -> str:
    """Write a JSON or Parquet value as the text that a CSV file would hold."""
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool | dict | list):
        return storable(json.dumps(value, ensure_ascii=False, default=str))
    return "" if value is None else str(value)


def digest(*parts: Any) -> str:
    """Hash JSON values. The order of a mapping's keys does not count."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:24]


def known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
