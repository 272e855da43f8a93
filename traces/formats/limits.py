"""What an import refuses, so that its memory stays bounded."""

from ..errors import UserError

MAX_RECORD_BYTES = 128 << 20
MAX_UNZIPPED_BYTES = 32 << 30
MAX_WORKBOOK_BYTES = 2 << 30
MAX_JSON_COLUMNS = 2000
MAX_NESTING = 200
"""This much is always read. Python's and pydantic's own guards stop what goes far beyond it."""


def too_large(what: str = "a record") -> UserError:
    return UserError(f"{what} is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB. Split or shorten it.")


def too_deep() -> UserError:
    return UserError(f"a record is nested deeper than the limit of {MAX_NESTING} levels. Flatten it.")
