"""What a project tells its coding agents today: rules, skills and MCP settings, and the files they include.

They are read once, and laid over each task in the place of those that the task has.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ...schema.base import digest
from ...traces.cache import is_noted_output
from ...traces.errors import UserError, log
from . import git
from .checkout import Checkout
from .listing import SCRIPTS, place_of
from .mcp_settings import FILES, Server, servers_in
from .snapshot import EXECUTABLE, LINK, PLAIN, Entry

SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".codex/skills", ".opencode/skills", ".opencode/skill")

RULE_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md")
# The rest of these folders is no setting: .claude/worktrees, for one, holds today's code.
_SETTINGS = (
    *SKILL_FOLDERS,
    *FILES,
    *(f".claude/{name}" for name in ("CLAUDE.md", "settings.json", "rules", "agents", "commands", "hooks")),
    *(f".opencode/{name}" for name in ("agent", "agents", "command", "commands")),
)
_DOCUMENTS = (".md", ".mdc", ".markdown", ".txt", ".rst")
_SKIPPED = {".git", "__pycache__", ".DS_Store", ".env", ".venv", "node_modules"}
_MOST_NEIGHBOURS = 200
_MOST_BYTES = 50 << 20

_CODE = re.compile(r"^(```|~~~).*?^\1|`[^`\n]*`", re.M | re.S)
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |[^\s#*])+)")
_WORD = re.compile(r"[\w./*-]+")


class Project:
    def __init__(self, folder: Path, within: str = "", also: Collection[str] = ()) -> None:
        """Agents start `within` the folder, as in `web/`. `also` names more files to take."""
        self._also = also
        self.folder, self.within = folder.resolve(), within
        self.files: dict[str, Entry] = {}
        """Today's files, which replace those that a task has."""
        self._extras: dict[str, dict[str, Entry]] = defaultdict(dict)
        """A task gets one of these included files or folders only if it lacks it, as it may be code."""
        self._n_bytes = 0
        nested = git.files_named(self.folder, RULE_FILES) if git.repository_of(self.folder) else []
        # An improved copy of the rules, which we wrote into a folder here, is no rule yet.
        nested = [name for name in nested if not is_noted_output(self.folder / name)]
        for name in (*self._placed(RULE_FILES), *self._placed(_SETTINGS), *nested):
            self._add(name)
        for name in also:
            if found := self.find(name):
                self._add(found)
        self.servers: dict[str, Server] = servers_in(self.mcp_files)
        for server in self.servers.values():
            for word in server.command:
                self._add_program(word)
        self._add_named_in_settings()

    def at(self, checkout: Checkout) -> "Project":
        """Read the same of a commit. The settings that git ignores stay as they are today."""
        if not (folder := checkout.place(self.folder)):
            return self
        paths = [checkout.path / name for name in checkout.files]
        nested = [
            str(path.relative_to(folder))
            for path in paths
            if path.name in RULE_FILES and folder in path.parents
        ]
        other = Project(folder, self.within, [*self._also, *nested])
        committable = git.tracked_in(self.folder) | git.untracked_in(self.folder)
        for name, entry in self.files.items():
            if committable.isdisjoint([self.folder / name, *(self.folder / name).parents]):
                other.files.setdefault(name, entry)
        other.servers = servers_in(other.mcp_files)
        return other

    @property
    def hash(self) -> str:
        tables = (self.files, *self._extras.values())
        return digest(sorted((name, entry.hash) for table in tables for name, entry in table.items()))

    @property
    def mcp_files(self) -> dict[str, bytes]:
        return {name: self.content(name) for name in self._placed(FILES) if name in self.files}

    @property
    def skills(self) -> dict[str, list[str]]:
        """Each skill has its folders here, since a project may keep one for each agent."""
        skills = defaultdict(list)
        for path in map(PurePosixPath, sorted(self.files)):
            if path.name == "SKILL.md" and any(
                path.parent.parent.is_relative_to(top) for top in self._placed(SKILL_FOLDERS)
            ):
                skills[path.parent.name].append(str(path.parent))
        return dict(skills)

    def find(self, given: str) -> str | None:
        """Name a file from the project's folder, however the user spelled its path."""
        for path in map(place_of, (self.folder / self.within / given, self.folder / given, Path(given))):
            if path.is_file() and path.is_relative_to(self.folder):
                return path.relative_to(self.folder).as_posix()
        return None

    def files_of(self, skill: str) -> list[str]:
        folders = self.skills[skill]
        return [name for name in self.files if any(_is_within(name, folder) for folder in folders)]

    def target(self, name: str) -> str:
        """Name the file that has the content, which for a link is another one."""
        entry = self.files[name]
        if entry.mode != LINK:
            return name
        return os.path.normpath(PurePosixPath(name).parent / os.fsdecode(entry.content))

    def content(self, name: str) -> bytes:
        return self.files[self.target(name)].content

    def text(self, name: str) -> str:
        try:
            return self.content(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UserError(f"{name} is not text in UTF-8. Save it as that.") from None

    def imports(self, name: str) -> list[str]:
        """List the paths, from the project's folder, that a text includes with `@PATH`."""
        prose = _CODE.sub("", self.content(name).decode(errors="replace"))
        paths = [written.replace("\\ ", " ").rstrip(".,;:!?)") for written in _IMPORT.findall(prose)]
        places = [(self.folder / name).parent / os.path.expanduser(path) for path in paths]  # noqa: PTH111
        return [os.path.relpath(place, self.folder) for place in places if os.path.isfile(place)]  # noqa: PTH113

    def over(self, names: Collection[str]) -> dict[str, Entry | None]:
        """Return the changes for a task that has these files."""
        changes: dict[str, Entry | None] = {
            name: None for name in names if _is_setting(name.removeprefix(self.within))
        }
        for place, entries in self._extras.items():
            if not any(_is_within(name, place) for name in names):
                changes |= entries
        return changes | self.files

    def _placed(self, names: Collection[str]) -> list[str]:
        return [prefix + name for prefix in dict.fromkeys(["", self.within]) for name in names]

    def _add(self, given: str) -> None:
        """Take a file or a folder as it is today, with all that it includes."""
        for name, path in self._walk(given):
            if name in self.files:
                continue
            target = path.resolve()
            if path.is_symlink() and target.is_relative_to(self.folder) and path.suffix in _DOCUMENTS:
                link = os.path.relpath(target, (self.folder / name).parent)
                self.files[name] = Entry(os.fsencode(link), LINK)
                self._add(target.relative_to(self.folder).as_posix())
            else:
                self.files[name] = self._read(path)
            if path.suffix in _DOCUMENTS:
                for included in self.imports(name):
                    self._include(included, by=name)

    def _include(self, name: str, by: str) -> None:
        if name.startswith("../"):
            log.warning(f"{by} includes {name}, which is outside the project. Episodes do not get it.")
        elif name.endswith(_DOCUMENTS):
            self._add(name)
        else:
            self._extras[name] |= {each: self._read(path) for each, path in self._walk(name)}

    def _add_program(self, word: str) -> None:
        """Include a script or a module that a server's command names, and the code beside it."""
        word = re.sub(r"^--?[\w-]+=|^\$\{?\w+(:-[^}]*)?\}?/", "", word)
        module = word.replace(".", "/")
        for written in (word, f"{module}.py", f"{module}/__main__.py"):
            name = os.path.relpath(self.folder / self.within / written, self.folder)
            if not name.startswith("../") and os.path.isfile(self.folder / name):  # noqa: PTH113
                self._include(name, by="an MCP server")
                if folder := os.path.dirname(name):  # noqa: PTH120
                    # Its other files may be data or keys, and a large folder is the project's own code.
                    files = self._walk(folder)
                    code = [each for each in files if each[0].endswith((*SCRIPTS, "/package.json"))]
                    if len(code) <= _MOST_NEIGHBOURS:
                        self._extras[folder] |= {each: self._read(path) for each, path in code}

    def _add_named_in_settings(self) -> None:
        """Include the scripts of Claude Code's hooks, and the files of OpenCode's `instructions`."""
        for name in self.files.keys() & self._placed(
            [".claude/settings.json", "opencode.json", "opencode.jsonc"]
        ):
            text = self.content(name).decode(errors="replace")
            for listed in re.findall(r'"(?:instructions|command)"\s*:\s*(\[[^]]*\]|"(?:\\.|[^"])*")', text):
                for word in _WORD.findall(listed):
                    for path in _matches(self.folder / self.within, word.lstrip("/")):
                        self._include(os.path.relpath(path, self.folder), by=name)

    def _walk(self, name: str, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
        path = self.folder / name
        if _SKIPPED.intersection(PurePosixPath(name).parts) or not os.access(path, os.R_OK):
            return
        if path.is_file():
            yield name, path
        elif path.is_dir() and path.resolve() not in (self.folder, *above):
            for each in sorted(path.iterdir()):
                yield from self._walk(f"{name}/{each.name}", (*above, path.resolve()))

    def _read(self, path: Path) -> Entry:
        stat = path.stat()
        self._n_bytes += stat.st_size
        if self._n_bytes > _MOST_BYTES:
            raise UserError(
                f"With {path}, the rules, skills and MCP settings and what they include pass "
                f"{_MOST_BYTES >> 20} MiB. Every episode gets a copy, so move the large files elsewhere."
            )
        return Entry(path.read_bytes(), EXECUTABLE if stat.st_mode & 0o100 else PLAIN)


def _matches(folder: Path, pattern: str) -> list[Path]:
    try:
        return [path for path in folder.glob(pattern) if path.is_file()] if "." in pattern[1:] else []
    except (ValueError, OSError):  # It only looks like a path.
        return []


def _is_setting(name: str) -> bool:
    is_holder = name in (".claude", ".agents", ".codex", ".opencode")  # A task may have one as a link.
    return (
        is_holder
        or PurePosixPath(name).name in RULE_FILES
        or any(_is_within(name, each) for each in _SETTINGS)
    )


def _is_within(name: str, place: str) -> bool:
    return name == place or name.startswith(f"{place}/")
