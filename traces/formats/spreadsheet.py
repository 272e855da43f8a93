"""Cells for CSV files that people open in a spreadsheet."""

import json
from typing import Any


def csv_cell(value: Any) -> str:
    """Spell a value. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return str(value)
