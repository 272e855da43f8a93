"""Say why a file could not be read."""

import sqlite3
import zipfile
import zlib

import pyarrow as pa
from pydantic import ValidationError

from ..errors import UserError
from .limits import too_deep
from .source import WAYS_IN, TraceFile

# What reading a file of the wrong shape raises, somewhere in a format.
FAULTS = (
    *(UserError, OSError, EOFError, RuntimeError, SyntaxError, zipfile.BadZipFile, zlib.error, sqlite3.Error),
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, pa.ArrowException),
)


def cause_of(error: Exception, source: TraceFile) -> str:
    """It may quote the file, so what a terminal cannot print is escaped."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in _cause(error, source))


def _cause(error: Exception, source: TraceFile) -> str:
    if isinstance(error, RecursionError) or (
        isinstance(error, ValidationError) and "recursion" in error.errors()[0]["type"]
    ):
        error = too_deep()
    place = f"the record at line {source.place}" if isinstance(source.place, int) else source.place or "it"
    match error:
        case UserError():
            return str(error)
        case FileNotFoundError():
            return "there is no such file, and no glob matches it. Check the path."
        case UnicodeDecodeError():
            return "it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8)."
        case OSError() | EOFError() | zipfile.BadZipFile() | zlib.error() | pa.ArrowException():
            return f"it cannot be read ({' '.join(str(error).split())}). Is it damaged, or cut short?"
        case ValidationError():
            first = error.errors()[0]
            part = ".".join(map(str, first["loc"])) or "shape"
            return f"{place} has a {part} that whyloop cannot take: {first['msg']}. {WAYS_IN}"
        case KeyError():
            return f"{place} lacks the field {error}, so it may be in another format. {WAYS_IN}"
        case ValueError():
            return f"in {place}, {error}."
    return f"{place} is not shaped as whyloop expects ({error}), so it may be in another format. {WAYS_IN}"
