"""Hash the user's code, so that editing it runs its episodes again."""

import glob
import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from ...schema.base import digest
from ...traces.cache import content_hash
from ...traces.errors import UserError
from ..commands.folders import folder_hash
from .study import Study

_OURS = Path(__file__).parent.parent.resolve()


def source_hashes(things: Iterable[Any]) -> list[str]:
    """Of paths, and of whatever defines these functions, classes or instances, unless that is ours."""
    return sorted({each for thing in things for each in _hashes(thing)})


def declared_sources(study: Study) -> list[Path]:
    files = []
    for pattern in study.sources:
        names = glob.glob(pattern, root_dir=study.folder, recursive=True)  # noqa: PTH207 (it may be absolute)
        paths = [study.folder / name for name in names]
        if not (found := [path for path in paths if path.is_file() and "__pycache__" not in path.parts]):
            raise UserError(f"The pattern {pattern!r} in sources matches no file. Mend it or remove it.")
        files += found
    return files


def definition(thing: Any) -> Any:
    """The function or class behind it."""
    while isinstance(thing, partial):
        thing = thing.func
    return inspect.unwrap(thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing))


def _hashes(thing: Any) -> Iterator[str]:
    if isinstance(thing, Path):
        yield folder_hash(thing) if thing.is_dir() else content_hash(thing)
        return
    defined = definition(thing)
    code = getattr(defined, "__code__", None)
    name = code.co_filename if code else getattr(inspect.getmodule(defined), "__file__", None)
    if name and (path := Path(name).resolve()).is_file():
        if not path.is_relative_to(_OURS):
            yield content_hash(path)
    else:  # A notebook's cell has no file, so its compiled code stands in.
        functions = [defined] if code else vars(defined).values() if inspect.isclass(defined) else []
        yield from (_compiled(each.__code__) for each in functions if hasattr(each, "__code__"))


def _compiled(code: CodeType) -> str:
    constants = [_compiled(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, constants)
