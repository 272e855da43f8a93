"""One lookup for built-in names and `module:attribute` paths."""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ..traces.errors import unknown
from ..traces.plugins import load_attribute

Kind = Literal["environment", "dialect", "strategy"]

_HERE = Path(__file__).parent
_FOLDERS = {"environment": "envs", "dialect": "dialects", "strategy": "strategies"}


def _module_names(kind: Kind) -> dict[str, str]:
    names = (info.name for info in pkgutil.iter_modules([_HERE / _FOLDERS[kind]]))
    return {name if kind == "strategy" else name.replace("_", "-"): name for name in names}


def _module(kind: Kind, name: str) -> ModuleType:
    return import_module(f".{_FOLDERS[kind]}.{name}", __package__)


def built_in(kind: Kind) -> dict[str, ModuleType]:
    modules = {name: _module(kind, module) for name, module in _module_names(kind).items()}
    return {name: module for name, module in modules.items() if hasattr(module, kind)}


def load(spec: str, beside: Path | None) -> Any:
    """The user's `module:attribute`: beside the study file, or else in the current folder."""
    return load_attribute(spec, beside=_home(spec, beside))


def file_of(spec: str, beside: Path | None) -> Path:
    return Path(load(f"{spec.rpartition(':')[0]}:__file__", beside))


def _home(spec: str, beside: Path | None) -> Path | None:
    file = spec.rpartition(":")[0].removesuffix(".py") + ".py"
    return None if beside and not (beside / file).exists() and Path(file).exists() else beside


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load(name, beside)
    if (module := _module_names(kind).get(name)) and hasattr(found := _module(kind, module), kind):
        return getattr(found, kind)
    raise unknown(kind, name, [*built_in(kind), "MODULE:ATTRIBUTE"])
