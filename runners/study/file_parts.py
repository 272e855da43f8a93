"""The parts of a command that are files: the sections of a text, its skills and its MCP servers."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...traces.errors import UserError, log, unknown
from ..agents.base import Agent
from ..agents.command import IN_PLACE, CommandAgent
from ..agents.cut_files import WHOLE_FILE
from ..boundary.edits import Edit, edit_named
from ..boundary.edits.prompt import FILE, FILE_SECTION, MCP_SERVER, SKILL
from ..boundary.edits.sections import every_section, without
from ..commands.frozen import FrozenCommand
from ..commands.listing import place_of
from ..commands.mcp_settings import without_servers
from ..commands.project import Project
from ..commands.snapshot import Changes, Entry, Snapshot
from ..envs.base import Environment
from ..files import read_text
from ..messages import changed
from .study import Study

SYSTEM, TOOLS, SKILLS, MCP = "system", "tools", "skills", "mcp"


def is_file(source: str) -> bool:
    return source.lower() not in (SYSTEM, TOOLS, SKILLS, MCP)


def as_file(value: str) -> str:
    """A value that opens with `@` names a file, so a text that does is given behind a byte order mark."""
    return value.removeprefix("\ufeff") + "\n"


def varied_parts(study: Study) -> set[Edit]:
    """Say which of skills and MCP servers the study takes out of some arms, or of all."""
    scaffolds = study.scaffolds.values() if isinstance(study.scaffolds, dict) else []
    edits = {edit_named(name) for table in (study.set, study.vary, *scaffolds) for name in table}
    ablated = {source.lower() for source in study.ablate}
    return {
        edit for source, edit in ((SKILLS, SKILL), (MCP, MCP_SERVER)) if source in ablated or edit in edits
    }


def tell_of_missing_parts(study: Study, agent: CommandAgent) -> None:
    if isinstance(agent.place, FrozenCommand) and (project := agent.place.project):
        ablated = {source.lower() for source in study.ablate}
        if SKILLS in ablated and not project.skills:
            log.info("The project has no skills to take out, as in .claude/skills or .agents/skills.")
        if MCP in ablated and not project.servers:
            log.info("The project has no MCP servers to take out, as in .mcp.json.")


class AgentFiles:
    def __init__(self, agent: Agent, env: Environment) -> None:
        self._agent, self._env = agent, env
        self._texts: dict[str, str] = {}
        place = agent.place if isinstance(agent, CommandAgent) else None
        self._project = place.project if isinstance(place, FrozenCommand) else None

    @property
    def project(self) -> Project:
        if not self._project:
            raise UserError(
                "Skills and MCP servers are taken out of a copy of one folder. That needs a coding agent or "
                f"a cmd: agent, without --set {IN_PLACE}, and tasks that have no folders of their own. "
                "For the tools of any other agent, use --ablate tools."
            )
        return self._project

    def within_folder(self, given: str) -> str:
        """A file is named from the agent's folder, or by a path that leads into it."""
        if self._project and (found := self._project.find(given)):
            return found
        folder = self._project.folder if self._project else self._snapshots(given)[0].origin
        for path in (folder / given, Path(given)):
            if path.is_file() and place_of(path).is_relative_to(folder):
                return place_of(path).relative_to(folder).as_posix()
        if (folder / given).is_dir():
            raise UserError(
                f"{given} is a folder. Name a file in it, or take out skills with --ablate skills."
            )
        raise UserError(
            "--ablate takes system, tools, skills, mcp or a file in the agent's folder. "
            f"{folder} has no {given}."
        )

    def included_by(self, name: str) -> list[str]:
        """List the texts that a file includes with `@PATH`."""
        files = self._project.files if self._project else {}
        return [each for each in self.project.imports(name) if each in files] if name in files else []

    def text(self, name: str) -> str:
        if self._project and name in self._project.files:
            return self._project.text(name)
        if name not in self._texts:
            texts = set()
            for snapshot in self._snapshots(name):
                if not (path := snapshot.file(name)):
                    raise UserError(f"{name} is not among the files that episodes get of {snapshot.origin}.")
                texts.add(read_text(path.parent, str(path), name))
            if len(texts) > 1:
                raise UserError(f"The tasks' folders differ in {name}. Run those that share it, with --only.")
            self._texts[name] = texts.pop()
        return self._texts[name]

    def cut(self, agent: Agent) -> Agent:
        """Give an arm's agent the files that its values rewrite, without what they switch off."""
        off = defaultdict[Edit | None, list[str]](list)
        rewritten = {}
        for component, value in agent.values.items():
            edit, name = edit_named(component), component.partition(".")[2]
            if edit is SKILL and name not in self.project.skills:
                raise unknown("skill", name, self.project.skills)
            if edit is MCP_SERVER and name not in self.project.servers:
                raise unknown("MCP server", name, self.project.servers)
            if edit is FILE and value != FILE.neutral:
                rewritten[name] = value
            elif value == "off":
                off[edit].append(name)
        changes = dict(self._without_sections(off[FILE_SECTION]))
        for name, text in rewritten.items():
            changes |= self._with_text(name, text, changes)
        for skill in off[SKILL]:
            changes |= dict.fromkeys(self.project.files_of(skill))
        if servers := off[MCP_SERVER]:
            for name, content in self.project.mcp_files.items():
                changes[name] = Entry(without_servers(name, content, servers))
        return changed(agent, changes=changes) if changes else agent

    def _without_sections(self, sections: list[str]) -> Changes:
        """Each of the sections is written as PATH#HEADING."""
        laid = self._project.files if self._project else {}
        off = defaultdict[str, set[str]](set)
        for section in sections:
            name, _, heading = section.partition("#")
            if heading not in {WHOLE_FILE, *(each.name for each in every_section(self.text(name)))}:
                raise UserError(f"{name} has no section {heading!r}. --ablate {name} --dry-run lists them.")
            off[self.project.target(name) if name in laid else name].add(heading)
        changes = {}
        for name, cut in off.items():
            left = b"" if WHOLE_FILE in cut else without(self.text(name), cut).encode()
            changes[name] = Entry(left, laid[name].mode) if name in laid else left
        return changes

    def _with_text(self, name: str, text: str, others: Changes) -> Changes:
        self.text(name)  # This refuses a file that the episodes do not get.
        laid = self._project.files if self._project else {}
        target = self.project.target(name) if name in laid else name
        if target in others:
            raise UserError(f"{name} cannot be both rewritten and cut. Leave out file.{name}.")
        content = as_file(text).encode()
        return {target: Entry(content, laid[target].mode) if name in laid else content}

    def _snapshots(self, name: str) -> list[Snapshot]:
        if not isinstance(self._agent, CommandAgent):
            raise UserError(
                f"Only a cmd: agent has a folder in which {name} could be changed. "
                f"If it is the prompt, use --set system=@{name} --ablate system."
            )
        if not isinstance(frozen := self._agent.place, FrozenCommand):
            raise UserError(f"{name} is changed only in a copy of its folder. Leave out --set {IN_PLACE}.")
        return [frozen.snapshot_for(folder) for folder in self._task_folders]

    @cached_property
    def _task_folders(self) -> list[Path | None]:
        return list(dict.fromkeys(problem.folder for problem in self._env.problems(0)))
