"""Backends. A module here with `MODELS` and `from_name` is known by the names that it declares.

`MODELS` maps each form of name, `PREFIX:...` or `PATH.SUFFIX`, to what it is. Every module is imported to
read it, so heavy libraries are imported inside `from_name`.
"""

import pkgutil
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ...traces.errors import UserError
from .base import Backend, Settings


@cache
def model_forms() -> dict[str, ModuleType]:
    modules = [import_module(f".{each.name}", __package__) for each in pkgutil.iter_modules(__path__)]
    return {form: module for module in modules for form in getattr(module, "MODELS", ())}


def open_model(model: str | Backend, folder: Path, settings: Settings) -> Backend:
    if isinstance(model, Backend):
        return model
    forms = model_forms()
    fitting = [form for form in forms if _prefix(form) == _prefix(model)] or [
        form
        for form in forms
        if form.startswith("PATH.") and model.lower().endswith(form.removeprefix("PATH"))
    ]
    if not fitting:
        raise UserError(f"Unknown model {model!r}. Write one of: {', '.join(forms)}.")
    return forms[fitting[0]].from_name(model, folder, settings)


def _prefix(name: str) -> str:
    return re.split(r"[\[:@]", name)[0]
