"""One lookup for built-in names and `module:attribute` paths."""

import inspect
import pkgutil
from collections.abc import Iterable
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


def find(kind: Kind, name: str, beside: Path | None = None) -> Any:
    if ":" in name:
        return load_attribute(name, beside=beside)
    if (module := _module_names(kind).get(name)) and hasattr(found := _module(kind, module), kind):
        return getattr(found, kind)
    raise unknown(kind, name, [*built_in(kind), "MODULE:ATTRIBUTE"])


def outside_files(things: Iterable[Any]) -> set[Path]:
    """The source files that define these functions, classes or instances, unless they are ours."""
    files = set()
    for thing in things:
        defined = thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
        code = getattr(inspect.unwrap(defined), "__code__", None)
        name = code.co_filename if code else getattr(inspect.getmodule(defined), "__file__", None)
        if name and (path := Path(name).resolve()).is_file() and not path.is_relative_to(_HERE.resolve()):
            files.add(path)
    return files
