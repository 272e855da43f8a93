"""One lookup for built-in names and `module:attribute` paths."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ...traces.errors import unknown
from ..agents.loop.strategies import STRATEGIES
from ..files import load

Kind = Literal["environment", "strategy"]

_RUNNERS = Path(__file__).parent.parent
_PACKAGES = ["envs", "suites", "suites.agent_web", "suites.wiki"]


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load(name, beside)
    found = STRATEGIES.get(name) if kind == "strategy" else _environment(name)
    if found is None:
        known = STRATEGIES if kind == "strategy" else [each for each in _modules() if _environment(each)]
        raise unknown(kind, name, [*known, "MODULE:ATTRIBUTE"])
    return found


def _environment(name: str) -> Any:
    path = _modules().get(name)
    return getattr(import_module(path, __package__), "environment", None) if path else None


def _modules() -> dict[str, str]:
    """Map each name that a study may use to its module, without importing the modules."""
    paths = {}
    for package in _PACKAGES:
        folder = _RUNNERS.joinpath(*package.split("."))
        for module in pkgutil.iter_modules([str(folder)]):
            paths[module.name.replace("_", "-")] = f"..{package}.{module.name}"
    return dict(sorted(paths.items()))
