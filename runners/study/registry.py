"""One lookup for built-in names and `module:attribute` paths."""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ...traces.errors import unknown
from ..common.files import load

Kind = Literal["environment", "dialect", "strategy"]

_RUNNERS = Path(__file__).parent.parent
_PACKAGES = {"environment": "envs", "dialect": "loop.dialects", "strategy": "loop.strategies"}


def _module_names(kind: Kind) -> dict[str, str]:
    names = (info.name for info in pkgutil.iter_modules([_RUNNERS / _PACKAGES[kind].replace(".", "/")]))
    return {name if kind == "strategy" else name.replace("_", "-"): name for name in names}


def _module(kind: Kind, name: str) -> ModuleType:
    return import_module(f"..{_PACKAGES[kind]}.{name}", __package__)


def built_in(kind: Kind) -> dict[str, ModuleType]:
    modules = {name: _module(kind, module) for name, module in _module_names(kind).items()}
    return {name: module for name, module in modules.items() if hasattr(module, kind)}


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load(name, beside)
    if (module := _module_names(kind).get(name)) and hasattr(found := _module(kind, module), kind):
        return getattr(found, kind)
    raise unknown(kind, name, [*built_in(kind), "MODULE:ATTRIBUTE"])
