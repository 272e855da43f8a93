"""How whyloop speaks to its user: one exception for their mistakes, one logger for notices."""

import difflib
import importlib.util
import logging
from collections.abc import Iterable

from .credentials import masked

log = logging.getLogger("whyloop")


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked(record.getMessage()), ()
    return True


log.addFilter(_mask)


class UserError(Exception):
    """A mistake that the user can mend. The message names its cause and its cure."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    known = list(known)
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(known) or '(none)'}.")


def require(module: str, *, extra: str, purpose: str) -> None:
    """Check for an optional package before it is imported."""
    if importlib.util.find_spec(module) is None:
        raise UserError(
            f"{purpose} needs the {module} package, of whyloop's {extra} extra. In whyloop's folder, run: "
            f"pip install '.[{extra}]'. After an install from a wheel or git, repeat that with [{extra}]."
        )
