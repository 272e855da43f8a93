"""Hash the user's code, so that editing it runs its episodes again."""

import ast
import dataclasses
import glob
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from ..schema.base import digest
from ..traces.cache import content_hash
from ..traces.errors import UserError

_OURS = Path(__file__).parent.resolve()
_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, Enum, range)
_DEEPEST = 12
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.(?:md|txt|jinja2?|j2|prompt|ya?ml|json|toml)")
_QUOTED_PATH = re.compile(r"""(?<=["'])[\w./{}*-]{1,200}(?=["'])""")
_PROMPT_FOLDER = re.compile(r"(\w+_)?(prompts?|templates|instructions|skills)", re.I)
_PROMPT_LIKE = re.compile(
    r"prompt|system|instruction|template|config|settings|rules|agents\.|skill|\.j(inja|2)", re.I
)

_loaded: dict[Path, tuple[object, bytes]] = {}
"""For each module that a run has used, what Python made of its import, and its source at that time."""
_closures: WeakKeyDictionary[Any, tuple[object, list[Any], list[str]]] = WeakKeyDictionary()


def source_hashes(things: Iterable[Any]) -> list[str]:
    """Hash paths, and the files that define functions, classes or instances, unless those are ours."""
    return sorted({each for thing in things for each in _hashes(thing)})


def definition(thing: Any) -> Any:
    """Return the function or class behind a partial, a decorator or an instance."""
    while isinstance(thing, partial):
        thing = thing.func
    return inspect.unwrap(thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing))


def file_defining(thing: Any) -> Path | None:
    if isinstance(thing, Path):
        return thing.resolve()
    defined = thing if isinstance(thing, ModuleType) else definition(thing)
    code = getattr(defined, "__code__", None)
    name = code.co_filename if code else getattr(inspect.getmodule(defined), "__file__", None)
    return Path(name).resolve() if name and Path(name).is_file() else None


def _hashes(thing: Any) -> Iterator[str]:
    if path := file_defining(thing):
        if isinstance(thing, Path) or not path.is_relative_to(_OURS):
            yield content_hash(path)
        return
    defined = definition(thing)
    if code := getattr(defined, "__code__", None):  # A notebook's cell has no file, so its code stands in.
        yield _compiled(code)
    elif inspect.isclass(defined):
        yield from (_compiled(each.__code__) for each in vars(defined).values() if hasattr(each, "__code__"))


def _compiled(code: CodeType) -> str:
    constants = [_compiled(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, constants)


class Bindings:
    """The values that a function is bound to: a partial's arguments, an object's attributes and a closure."""

    def __init__(self, function: Any) -> None:
        self.code: list[Any] = []
        """The functions, classes and modules among them."""
        self.texts: list[str] = []
        """The short texts and paths among them, which may name files."""
        self.hash = digest(self._describe(function, ()))

    def _describe(self, value: Any, outer: tuple[int, ...]) -> object:
        """Describe a value in a way that is the same in every process. A client or a lock is only named."""
        if isinstance(value, str | PurePath) and _FILE_NAME.fullmatch(str(value)):
            self.texts.append(str(value))
        if isinstance(value, _PLAIN):
            return ascii(value)
        if id(value) in outer or len(outer) > _DEEPEST:
            return None
        describe = partial(self._describe, outer=(*outer, id(value)))
        if isinstance(value, Mapping):
            return [(describe(key), describe(each)) for key, each in list(value.items())]
        if isinstance(value, list | tuple):
            return [describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(describe(each)) for each in value)
        if isinstance(value, partial):
            return describe([value.func, value.args, sorted(value.keywords.items())])
        if inspect.ismethod(value):
            return describe([value.__func__, value.__self__])
        self.code.append(value)
        if inspect.isfunction(value):
            return [value.__qualname__, self._closure(value, describe), describe(_notebook_values(value))]
        if inspect.isclass(value) or inspect.ismodule(value):
            return value.__name__
        return [type(value).__name__, describe(_attributes(value))]

    def _closure(self, function: Any, describe: Callable[[Any], object]) -> object:
        """A closure may count its calls, which is no change to the agent, so it stays as first seen."""
        if function not in _closures:
            n_code, n_texts = len(self.code), len(self.texts)
            _closures[function] = describe(_enclosed(function)), self.code[n_code:], self.texts[n_texts:]
        description, code, texts = _closures[function]
        self.code += code
        self.texts += texts
        return description


def _enclosed(function: Any) -> list[Any]:
    if (path := file_defining(function)) and not _is_local(path):  # It is a library's decorator.
        return [getattr(function, "__wrapped__", None)]
    values = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            values.append(cell.cell_contents)
    return values


def _notebook_values(function: Any) -> dict[str, Any]:
    """No file holds the constants and the functions that a notebook's function names."""
    if file_defining(function):
        return {}
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    kinds = (*_PLAIN, tuple, dict, ModuleType)
    return {name: each for name, each in named.items() if isinstance(each, kinds) or inspect.isfunction(each)}


def _attributes(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    path = file_defining(value)
    is_data = type(value).__name__.endswith("Namespace") or hasattr(type(value), "model_fields")
    is_users = _is_local(path) if path else type(value).__module__ == "__main__"
    return dict(getattr(value, "__dict__", {})) if is_data or is_users else {}


def local_modules(things: Iterable[Any]) -> dict[Path, bytes]:
    """Read the files that define these things, and all that they import in turn, but for what is installed.

    Imports are read from the source, so one inside a function counts before it has run.
    """
    sources: dict[Path, bytes] = {}
    waiting = [path for thing in things if (path := file_defining(thing))]
    while waiting:
        path = waiting.pop()
        if path in sources or path.suffix != ".py" or not _is_local(path):
            continue
        sources[path] = path.read_bytes()
        for level, name in _imports(sources[path]):
            waiting += _files_of(name, level, path)
    return sources


def prompt_files(sources: Mapping[Path, bytes], bound: Iterable[str]) -> list[Path]:
    """Find the prompts and settings, such as "system.md", that modules or bound values name."""
    named = [(Path.cwd(), name) for name in bound]
    for module, source in sources.items():
        named += [(module.parent, name) for name in _QUOTED_PATH.findall(source.decode(errors="replace"))]
    found: set[Path] = set()
    for folder, name in set(named):
        for base in {folder, Path.cwd()}:
            found.update(_prompts_named(base, name))
    return sorted({path.resolve() for path in found if path.is_file()})


def _prompts_named(base: Path, name: str) -> Iterator[Path]:
    """A path may be put together, as in HERE / "prompts" / f"{role}.md", so a folder counts whole."""
    parts = PurePath(name).parts
    for depth, part in enumerate(parts, 1):
        if _PROMPT_FOLDER.fullmatch(part):
            inside = base.joinpath(*parts[:depth]).rglob("*")
            yield from (path for path in inside if _FILE_NAME.fullmatch(f"any{path.suffix}"))
    pattern = re.sub(r"(\{[\w.]*\}|\*)+", "*", name)
    if _FILE_NAME.fullmatch(pattern.replace("*", "any")):
        for folder in (base, base / "prompts"):
            for each in glob.glob(pattern, root_dir=folder):  # noqa: PTH207 (it may be absolute)
                if _PROMPT_LIKE.search((path := folder / each).name) or path.parent.name == "prompts":
                    yield path


def as_loaded(sources: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """Refuse a module that was edited after its import, since its old code would run under the new hash."""
    found = dict(sources)
    for path, module in _modules_in(sources):
        imported = module.__spec__ or module
        if path not in _loaded or _loaded[path][0] is not imported:
            _loaded[path] = imported, sources[path]
        elif module.__name__ == "__main__":
            found[path] = _loaded[path][1]
        elif _loaded[path][1] != sources[path]:
            raise UserError(f"{path} was edited after Python imported it. Reload it, or restart Python.")
    return found


def forget_if_edited(file: Path) -> None:
    """Have Python import a file and its local modules anew, if one of them has been edited since its run."""
    sources = local_modules([file])
    if any(path in _loaded and _loaded[path][1] != source for path, source in sources.items()):
        for path, module in _modules_in(sources):
            if module.__name__ != "__main__":
                sys.modules.pop(module.__name__, None)
                package, _, name = module.__name__.rpartition(".")
                if package in sys.modules:  # `from package import name` would find it there.
                    vars(sys.modules[package]).pop(name, None)
                _loaded.pop(path, None)
                with suppress(OSError):  # Cached bytecode can miss a quick edit.
                    Path(importlib.util.cache_from_source(str(path))).unlink()


@contextmanager
def importing_from(sources: Mapping[Path, bytes]) -> Iterator[None]:
    """Have modules that are imported in this block run these sources, whatever their files now hold."""

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            path = Path(self.path).resolve()
            _loaded[path] = getattr(sys.modules.get(fullname), "__spec__", None), sources[path]
            return compile(sources[path], self.path, "exec", dont_inherit=True)

    class Finder:
        def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            if name.rpartition(".")[2] not in names:
                return None
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
            if spec and spec.origin and Path(spec.origin).resolve() in sources:
                spec.loader = Loader(name, spec.origin)
            return spec

    names = {path.parent.name if path.stem == "__init__" else path.stem for path in sources}
    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _modules_in(sources: Mapping[Path, bytes]) -> Iterator[tuple[Path, ModuleType]]:
    names = {path.name for path in sources}
    if not names:
        return
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.rpartition("/")[2] in names and Path(file).resolve() in sources:
            yield Path(file).resolve(), module


def _is_local(path: Path) -> bool:
    if {"site-packages", "dist-packages"}.intersection(path.parts):
        return False
    return not (
        path.is_relative_to(_OURS) or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    )


@lru_cache(maxsize=1024)
def _imports(source: bytes) -> list[tuple[int, str]]:
    """List what a source imports: the number of leading dots, and a name that may end in an attribute."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Its import will say so.
        return []
    found = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                found += [(0, each.name) for each in node.names]
            case ast.ImportFrom():
                found += [(node.level, f"{node.module or ''}.{each.name}".lstrip(".")) for each in node.names]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)) | ast.JoinedStr([ast.Constant(str(name)), *_]) as argument, *_],
            ):
                # In f"plugins.{name}", any module of the package may be meant.
                found.append((0, name if isinstance(argument, ast.Constant) else f"{name}*"))
    return found


def _files_of(name: str, level: int, importer: Path) -> list[Path]:
    """Find the files that an import runs, and run none of them."""
    parts = name.split(".")
    if level:
        folders = list(importer.parents[level - 1 : level])
        files = [folder / "__init__.py" for folder in folders]
    elif parts[0] == __name__.partition(".")[0] or not parts[0].isidentifier():
        return []
    elif spec := _spec_of(parts[0]):
        files = [Path(spec.origin)] if spec.origin else []
        folders = [Path(each) for each in spec.submodule_search_locations or ()]
        parts = parts[1:]
    else:  # A script finds its neighbours, and a module may add its own folder to the path.
        files, folders = [], [importer.parent]
    for part in parts:
        files += [file for folder in folders for file in folder.glob(f"{part}.py")]
        folders = [folder / part for folder in folders]
        files += [folder / "__init__.py" for folder in folders]
    return [file.resolve() for file in files if file.is_file()]


def _spec_of(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
