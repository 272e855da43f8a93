"""One lookup for built-in names and `module:attribute` paths."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ...traces.errors import unknown
from ..agents.loop.strategies import STRATEGIES
from ..files import load

Kind = Literal["environment", "dialect", "strategy"]

_RUNNERS = Path(__file__).parent.parent
_PACKAGES = {
    "environment": ["envs", "suites", "suites.agent_web", "suites.wiki"],
    "dialect": ["agents.loop.dialects"],
}


def built_in(kind: Kind) -> dict[str, Any]:
    if kind == "strategy":
        return STRATEGIES
    modules = {name: import_module(path, __package__) for name, path in sorted(_module_paths(kind).items())}
    return {name: getattr(module, kind) for name, module in modules.items() if hasattr(module, kind)}


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load(name, beside)
    if kind == "strategy":
        found = STRATEGIES.get(name)
    else:
        path = _module_paths(kind).get(name)
        found = getattr(import_module(path, __package__), kind, None) if path else None
    if found is None:
        raise unknown(kind, name, [*built_in(kind), "MODULE:ATTRIBUTE"])
    return found


def _module_paths(kind: Kind) -> dict[str, str]:
    """Map each name that a study may use to its module, without importing the modules."""
    paths = {}
    for package in _PACKAGES[kind]:
        folder = _RUNNERS.joinpath(*package.split("."))
        for module in pkgutil.iter_modules([str(folder)]):
            paths[module.name.replace("_", "-")] = f"..{package}.{module.name}"
    return paths
