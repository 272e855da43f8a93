"""Arms that we did not run, and know only by their labels and settings."""

import json
from collections.abc import Mapping
from typing import Any

from ..schema import Arm
from ..schema.base import digest


def labelled_arm(**fields: Any) -> Arm:
    known = {name: value for name, value in fields.items() if value}
    return Arm(arm_id=digest("labelled", known), **known)


def as_settings(values: Mapping[str, Any] | None) -> dict[str, str]:
    """Spell values as components are spelled: as text, with `on` and `off` for booleans."""
    return {str(name): _spelled(value) for name, value in (values or {}).items() if value is not None}


def _spelled(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
