"""The files that a command reads in its folder, and each without some of its sections."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...traces.errors import UserError
from ..agents.base import Agent
from ..agents.command import FOLDER, CommandAgent
from ..boundary.edits import edit_named
from ..boundary.edits.prompt import FILE_SECTION
from ..boundary.edits.sections import every_section, without
from ..envs.base import Environment
from ..files import read_text
from ..messages import changed


class AgentFiles:
    def __init__(self, agent: Agent, env: Environment) -> None:
        self._agent, self._env = agent, env
        self._texts: dict[str, str] = {}

    def within_folder(self, given: str) -> str:
        """A file is named from the agent's folder, or by a path that leads into it."""
        folder = self._folders(given)[0]
        for path in (folder / given, Path(given)):
            # Not resolved itself: it may be a link, which the copy replaces.
            place = path.parent.resolve() / path.name
            if path.is_file() and place.is_relative_to(folder.resolve()):
                return place.relative_to(folder.resolve()).as_posix()
        raise UserError(
            f"--ablate takes system, tools or a file in the agent's folder. {folder} has no {given}."
        )

    def text(self, name: str) -> str:
        if name not in self._texts:
            texts = {read_text(folder, str(folder.absolute() / name), name) for folder in self._folders(name)}
            if len(texts) > 1:
                raise UserError(f"The tasks' folders differ in {name}. Run those that share it, with --only.")
            self._texts[name] = texts.pop()
        return self._texts[name]

    def cut(self, agent: Agent) -> Agent:
        """Give an arm's agent the files that lack what its values switch off."""
        off = defaultdict[str, set[str]](set)
        for component, value in agent.values.items():
            if value == "off" and edit_named(component) is FILE_SECTION:
                name, _, heading = component.removeprefix("file.").partition("#")
                if heading not in {section.name for section in every_section(self.text(name))}:
                    raise UserError(
                        f"{name} has no section {heading!r}. --ablate {name} --dry-run lists them."
                    )
                off[name].add(heading)
        if not off:
            return agent
        return changed(agent, replaced={name: without(self.text(name), cut) for name, cut in off.items()})

    def _folders(self, name: str) -> list[Path]:
        if not isinstance(self._agent, CommandAgent):
            raise UserError(
                f"Only a cmd: agent has a folder in which {name} could be changed. "
                f"If it is the prompt, use --set system=@{name} --ablate system."
            )
        if None in self._of_tasks:
            raise UserError(
                f"{name} is changed in each episode's own copy of the agent's folder. "
                f"Name that folder, as in --set {FOLDER}=."
            )
        return sorted(filter(None, self._of_tasks))

    @cached_property
    def _of_tasks(self) -> set[Path | None]:
        return {problem.folder or getattr(self._agent, FOLDER) for problem in self._env.problems(0)}
