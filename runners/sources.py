"""Hash the user's code, so that editing it runs its episodes again."""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from ..schema.base import digest
from ..traces.cache import content_hash
from .commands.folders import folder_hash

_OURS = Path(__file__).parent.resolve()


def source_hashes(things: Iterable[Any]) -> list[str]:
    """Hash paths, and the files that define functions, classes or instances, unless those are ours."""
    return sorted({each for thing in things for each in _hashes(thing)})


def definition(thing: Any) -> Any:
    """Return the function or class behind a partial, a decorator or an instance."""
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
    if name and Path(name).is_file():
        path = Path(name).resolve()
        if not path.is_relative_to(_OURS):
            yield content_hash(path)
    elif code:  # A notebook's cell has no file, so its compiled code stands in.
        yield _compiled(code)
    elif inspect.isclass(defined):
        yield from (_compiled(each.__code__) for each in vars(defined).values() if hasattr(each, "__code__"))


def _compiled(code: CodeType) -> str:
    constants = [_compiled(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, constants)
