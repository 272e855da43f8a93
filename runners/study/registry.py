"""One lookup for built-in names and `module:attribute` paths."""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ...traces.errors import unknown
from ..files import load

Kind = Literal["environment", "dialect", "strategy"]

_PACKAGES = {
    "environment": ["..envs", "..suites"],
    "dialect": ["..loop.dialects"],
    "strategy": ["..loop.strategies"],
}


def built_in(kind: Kind) -> dict[str, ModuleType]:
    modules = {name: import_module(path) for name, path in sorted(_module_paths(kind).items())}
    return {name: module for name, module in modules.items() if hasattr(module, kind)}


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load(name, beside)
    path = _module_paths(kind).get(name)
    if path and hasattr(import_module(path), kind):
        return getattr(import_module(path), kind)
    raise unknown(kind, name, [*built_in(kind), "MODULE:ATTRIBUTE"])


def _module_paths(kind: Kind) -> dict[str, str]:
    """Map each name that a study may use to its module, without importing the modules."""
    paths = {}
    for relative in _PACKAGES[kind]:
        package = import_module(relative, __package__)
        for module in pkgutil.iter_modules(package.__path__):
            name = module.name if kind == "strategy" else module.name.replace("_", "-")
            paths[name] = f"{package.__name__}.{module.name}"
    return paths
