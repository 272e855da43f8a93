"""The components that edit what a model is asked, whichever agent asks and in whatever format.

A module here with a list `EDITS` is found by its name. Edits are made in the order of the modules' names,
and then of their lists.
"""

import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Literal

from ....traces.errors import UserError
from ...messages import Request

UNCHANGED = "unchanged"

Part = Literal["system", "tools", "results", "messages", "fields"]
Apply = Callable[[Request, str, Sequence[str]], Request]
"""Edits a request, given a component's value and the targets that have that value."""


@dataclass(frozen=True, eq=False)
class Edit:
    """One component, or a family of them such as `tool.NAME`."""

    form: str
    """The component's name. A word in capitals stands for its target, such as a tool's name."""
    part: Part
    """What it changes. Our loop makes the edits of the system prompt and the tools once, before any task."""
    apply: Apply | None
    """None for a component that an agent applies itself."""
    _: KW_ONLY
    about: str
    values: str = "unchanged, TEXT"
    neutral: str | None = UNCHANGED
    """At this value it edits nothing, and an arm has the same id as without the component."""
    replaces: bool = False
    """The edit gives a prompt or a description a new text, which an ablation or a search starts from."""
    spell: Callable[[str, str], str] = lambda name, value: value
    """Checks a component's value, and gives it one spelling."""

    def target_in(self, name: str) -> str | None:
        """Return what a component's name has in place of the capitals. None if it has another form."""
        found = self._pattern.fullmatch(name)
        return "".join(found.groups()) if found else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"[A-Z]+", "(.+)", re.escape(self.form)), re.S)


def switch(form: str, part: Part, apply: Apply | None, *, about: str) -> Edit:
    """Make an edit that takes its targets out when it is off."""
    return Edit(form, part, apply, about=about, values="on, off", neutral="on", spell=on_or_off)


def on_or_off(name: str, value: str) -> str:
    if value.lower() in ("on", "true", "yes", "1"):
        return "on"
    if value.lower() in ("off", "false", "no", "0"):
        return "off"
    raise UserError(f"The component {name} cannot be {value!r}. It takes: on, off.")


@cache
def every_edit() -> list[Edit]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [edit for name in names for edit in getattr(import_module(f".{name}", __package__), "EDITS", ())]


@cache
def edit_named(name: str) -> Edit | None:
    return next((edit for edit in every_edit() if edit.target_in(name) is not None), None)


def spell_edit(name: str, value: str) -> str:
    edit = edit_named(name)
    return edit.spell(name, value) if edit else value


class Edits:
    """The edits of one arm, picked from all its component values."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.neutral: dict[str, str] = {}
        self.values: dict[str, str] = {}
        """The components that can act."""
        groups: dict[tuple[Edit, str], dict[str, str]] = defaultdict(dict)
        for name, value in sorted(values.items()):
            edit = edit_named(name)
            if edit and value == edit.neutral:
                self.neutral[name] = value
            elif edit:
                self.values[name] = value
                groups[edit, value][name] = edit.target_in(name) or ""
        self._groups = sorted(groups.items(), key=lambda group: every_edit().index(group[0][0]))

    def of(self, *parts: Part) -> "Edits":
        """Pick the edits of these parts of a request."""
        return self._picked(lambda edit: edit.part in parts)

    def replacements(self) -> "Edits":
        """Pick the edits that put one text in place of another, and none that cuts or adds."""
        return self._picked(lambda edit: edit.replaces)

    def without(self, *names: str) -> "Edits":
        return Edits({name: value for name, value in self.values.items() if name not in names})

    def _picked(self, is_wanted: Callable[[Edit], bool]) -> "Edits":
        return Edits(
            {name: value for (edit, value), names in self._groups if is_wanted(edit) for name in names}
        )

    def apply(self, request: Request, acted: set[str] | None = None) -> Request:
        """Return the edited request, and add to `acted` the components that changed it."""
        for (edit, value), targets in self._groups:
            if edit.apply is None:
                continue
            edited = edit.apply(request, value, list(targets.values()))
            if acted is not None and edited != request:
                for name in targets.keys() - acted:
                    if len(targets) == 1 or edit.apply(request, value, [targets[name]]) != request:
                        acted.add(name)
            request = edited
        return request
