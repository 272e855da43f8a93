"""The components that edit what a model is asked, in our loop and in an outside agent's requests alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from ....traces.errors import UserError, unknown
from ...agents.loop.components import PROMPT_PREFIX
from ...envs.base import Environment
from .fields import UNCHANGED, fields_in, spell_field
from .sections import every_section, without

SYSTEM, ADDITION = "system", "system.add"

_SWITCH = dict.fromkeys(["on", "true", "yes", "1"], "on") | dict.fromkeys(["off", "false", "no", "0"], "off")


@dataclass(frozen=True)
class Kind:
    """The components whose names have one form."""

    form: str
    pattern: str
    values: str
    about: str
    neutral: str | None = UNCHANGED
    """The value at which it edits nothing. An arm has the same id with it as without the component."""

    @property
    def is_switch(self) -> bool:
        return self.neutral == "on"


PROMPT = Kind("prompt.MODULE", r"prompt\..+", "TEXT", "a module's instructions", None)
DESCRIPTION = Kind(
    "tool.NAME.description", r"tool\.(.+)\.description", "unchanged, TEXT", "a tool's description"
)
TOOL = Kind("tool.NAME", r"tool\.(.+)", "on, off", "off: the model is not offered this tool", "on")
FIELD = Kind(
    "request.FIELD", r"request\..*", "unchanged, JSON, TEXT, omit", "a field of the requests to a server"
)
FILE_SECTION = Kind(
    "file.PATH#HEADING", r"file\.[^#]+#.+", "on, off", "off: a command's file lacks this section", "on"
)
SECTION = Kind(
    "section.HEADING", r"section\.(.+)", "on, off", "off: the system prompt lacks this section", "on"
)
KINDS = (
    Kind(SYSTEM, SYSTEM, "unchanged, TEXT", "the system prompt"),
    Kind(ADDITION, re.escape(ADDITION), "unchanged, TEXT", "a paragraph at the end of the system prompt"),
    SECTION,
    FILE_SECTION,
    PROMPT,
    DESCRIPTION,
    TOOL,
    FIELD,
)


@cache
def kind_of(name: str) -> Kind | None:
    return next((kind for kind in KINDS if re.fullmatch(kind.pattern, name, re.S)), None)


def check_tools(values: Mapping[str, str], env: Environment) -> None:
    """Our loop's tools are known beforehand, unless each task brings its own."""
    tools = {tool.name: tool for tool in env.tools}
    for name in values if type(env).for_task is Environment.for_task else ():
        kind = kind_of(name)
        if kind and kind in (TOOL, DESCRIPTION) and (found := re.fullmatch(kind.pattern, name)):
            if not tools:
                raise UserError(
                    f"{name} cannot act, as {env.name} has no tools. Take it out, or add --agent."
                )
            if found[1] not in tools:
                raise unknown("tool", found[1], tools)
            if kind is TOOL and tools[found[1]].final:
                raise UserError(f"The tool {found[1]} gives the answer, so it cannot be withheld.")


def spell_edit(name: str, given: str) -> str:
    """Check a value, and give it one spelling."""
    if (kind := kind_of(name)) is FIELD:
        return spell_field(name, given)
    if kind and kind.is_switch:
        if given.lower() not in _SWITCH:
            raise UserError(f"The component {name} cannot be {given!r}. It takes: {kind.values}.")
        return _SWITCH[given.lower()]
    return given


def neutral_in(values: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in values.items() if (kind := kind_of(name)) and kind.neutral == value
    }


class Edits:
    """Those of one arm. Each method adds to `acted` the components that changed what it was given."""

    def __init__(self, values: Mapping[str, str]) -> None:
        neutral = neutral_in(values)
        self.values = {name: value for name, value in values.items() if kind_of(name) and name not in neutral}

    @cached_property
    def prompts(self) -> dict[str, str]:
        named = (name for name in self.values if kind_of(name) is PROMPT)
        return {name.removeprefix(PROMPT_PREFIX): self.values[name] for name in named}

    @cached_property
    def fields(self) -> dict[str, Any]:
        return fields_in(self.values)

    def instructions(self, text: str, acted: set[str], module: str | None = None) -> str:
        """A system prompt, or the instructions of one of our modules."""
        text = self._without_sections(self.prompt(text, acted, module), acted)
        if addition := self.values.get(ADDITION):
            acted.add(ADDITION)
            text = "\n\n".join(filter(None, [text.rstrip(), addition]))
        return text

    def prompt(self, text: str, acted: set[str], module: str | None = None) -> str:
        """Before anything is added to it. A module's own component goes before `system`."""
        if (own := f"{PROMPT_PREFIX}{module}") in self.values:
            self._replaced(own, self.values.get(SYSTEM, text), acted)
            return self.values[own]
        return self._replaced(SYSTEM, text, acted)

    def withholds(self, tool: str, acted: set[str]) -> bool:
        if is_withheld := f"tool.{tool}" in self.values:
            acted.add(f"tool.{tool}")
        return is_withheld

    def description(self, tool: str, text: str, acted: set[str]) -> str:
        return self._replaced(f"tool.{tool}.description", text, acted)

    def _without_sections(self, text: str, acted: set[str]) -> str:
        if not (off := {name.removeprefix("section.") for name in self.values if kind_of(name) is SECTION}):
            return text
        found = {section.name for section in every_section(text)} & off
        acted.update(f"section.{name}" for name in found)
        return without(text, found).rstrip() if found else text

    def _replaced(self, name: str, text: str, acted: set[str]) -> str:
        """Space at the ends is no change, since a file's is not read."""
        if (new := self.values.get(name, text)).strip() == text.strip():
            return text
        acted.add(name)
        return new
