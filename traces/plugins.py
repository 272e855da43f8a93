"""Load the user's own code, named as `module:attribute` or `path/to/file.py:attribute`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import UserError, unknown

_imported: dict[Path, bytes] = {}


class _NoPandas:
    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=fullname)


def keep_pandas_out() -> None:
    """Refuse to import pandas until code of the user's is loaded.

    pyarrow imports it wherever it is installed, which adds a quarter to a short command that writes.
    """
    sys.meta_path.insert(0, _NoPandas)


def load_attribute(spec: str, *, beside: Path | None = None) -> Any:
    """Load what `spec` names from the folder `beside`, or else the current one, or else the packages."""
    where, _, attribute = spec.rpartition(":")
    if not where or not attribute:
        raise UserError(f"{spec!r} names no attribute. Write module:attribute or path/to/file.py:attribute.")
    folder = (beside or Path.cwd()).absolute()
    if _NoPandas in sys.meta_path:
        sys.meta_path.remove(_NoPandas)
    try:
        found: Any = _import(where, folder)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise UserError(
                f"There is no module {where!r} in {folder} or among the installed packages. "
                f"Check its name, or give its file: path/to/file.py:{attribute}"
            ) from error
        raise UserError(f"Cannot import {where}: {describe(error)}") from error
    for name in attribute.split("."):
        if not hasattr(found, name):
            public = (each for each in dir(found) if not each.startswith("_"))
            raise unknown(f"attribute of {where}", name, public)
        found = getattr(found, name)
    return found


def describe(error: BaseException) -> str:
    """Put an exception from the user's code in one line, with the file and line that raised it."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("<")]
    theirs = [each for each in frames if not each.filename.startswith((sys.prefix, sys.base_prefix))]
    message = f"{type(error).__name__}: {error}"
    if not frames:
        return message
    frame = (theirs or frames)[-1]
    path = Path(frame.filename)
    if path.is_relative_to(Path.cwd()):  # Errors are stored, and stores are sent to other people.
        path = path.relative_to(Path.cwd())
    return f"{message} ({path}, line {frame.lineno})"


def _import(where: str, folder: Path) -> ModuleType:
    is_path = where.endswith(".py")
    file = (folder / (Path(where).expanduser() if is_path else f"{where}.py")).resolve()
    if is_path and not file.is_file():
        raise UserError(f"There is no file {file}. Check its path.")
    # The folder stays on the path, since the user's functions may import their neighbours later.
    home = str(file.parent if is_path else folder)
    sys.path[:] = [home, *(entry for entry in sys.path if entry != home)]
    importlib.invalidate_caches()
    return _import_file(file) if file.is_file() else importlib.import_module(where)


def _import_file(file: Path) -> ModuleType:
    name = file.stem
    source = file.read_bytes()
    while name in sys.modules:  # Two folders may each hold an agent.py.
        if getattr(sys.modules[name], "__file__", None) == str(file):
            if _imported.setdefault(file, source) == source:
                return sys.modules[name]
            break  # It was edited, and its old code must not run under the new file's hash.
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, file, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    except BaseException:
        del sys.modules[name]
        raise
    _imported[file] = source
    return module
