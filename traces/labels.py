"""Arms that we did not run, and know only by their labels and settings."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..schema import Arm
from ..schema.base import digest

_SECRET = re.compile(r"api[_-]?key|secret|password|authorization|(^|[_-])token$", re.IGNORECASE)


def labelled_arm(**fields: Any) -> Arm:
    known = {name: value for name, value in fields.items() if value}
    return Arm(arm_id=digest("labelled", known), **known)


def _as_component(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def as_settings(
    values: Mapping[str, Any] | None, spell: Callable[[Any], str] = _as_component
) -> dict[str, str]:
    """Spell values as text, with `on` and `off` for booleans. Credentials are left out, at any depth."""
    return {
        str(name): spell(value) for name, value in _public(dict(values or {})).items() if value is not None
    }


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _public(item) for name, item in value.items() if not _SECRET.search(str(name))}
    return [_public(item) for item in value] if isinstance(value, list) else value
