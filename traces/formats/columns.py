"""These are now in `traces.tables.columns`."""

from ..tables.columns import decimal_mark, parse_number

__all__ = ["decimal_mark", "parse_number"]
