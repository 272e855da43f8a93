"""Cross a study's scaffolds and varied components into labelled sets of component values.

A level may be given as `@FILE`. The file's text is then the value, and its name is the label.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path, PurePath

from ...traces.errors import UserError, log, unknown
from ..agents.base import Agent
from ..agents.loop.components import SCAFFOLDS, Components, named_values, spell
from ..boundary.edits import edit_named, every_edit, on_or_off, spell_edit
from ..boundary.edits.prompt import MODULE_PROMPT
from ..commands.hunks import PREFIX as HUNK_PREFIX
from ..files import locate, read_text
from .study import Study

COMMIT = "commit"

Cell = tuple[str | None, dict[str, str]]
"""A cell has values for the varied components, and a label if they are too many to be one."""


class Grid:
    def __init__(self, study: Study, agents: Sequence[Agent], settings: Collection[str]) -> None:
        """`agents` differ only in their strategies. `settings` are the other keys of `set`."""
        self._study, defaults = study, agents[0].defaults
        self.switches = {name: [spell(each) for each in own] for name, own in agents[0].switches.items()}
        names = [name for agent in agents for name in agent.components]
        names += [edit.form for edit in every_edit() if edit is not MODULE_PROMPT]
        self._names = list(dict.fromkeys([*names, COMMIT]))
        self._kind = "switch of the agent" if study.agent else "component"
        self._check_keys(settings)
        self._fixed = self.spelled({name: value for name, value in study.set.items() if self._is_known(name)})
        self._scaffolds = self._find_scaffolds()
        self.base = {**defaults, **self._fixed}
        self.chosen = set(self._fixed).union(study.vary, *self._scaffolds.values())
        """The study gives values to these components."""
        for name in self.chosen - self.switches.keys() - {COMMIT}:
            _warn_of_slips(name, self._given(name), study.folder)
        self.axes = {name: self._levels(name) for name in sorted(study.vary)}
        """Each varied component has these levels."""

    def crossed(self, cells: Sequence[Cell]) -> Iterator[tuple[str, dict[str, str], set[str]]]:
        """Yield each cell in each scaffold: its label, its values, and the names of those that are chosen."""
        for (scaffold, own), (cell_label, cell) in product(self._scaffolds.items(), cells):
            overridden = {name: value for name, value in self._fixed.items() if own.get(name, value) != value}
            varied = overridden | cell
            values = self.base | own | varied
            label = _joined([scaffold, cell_label]) if cell_label else self.label(scaffold, varied)
            chosen = {*self._fixed, *own, *varied}
            yield label or _matching_scaffold(values, chosen), values, chosen

    def label(self, scaffold: str | None, values: Mapping[str, str]) -> str:
        shown = {**values, **{name: f"@{file}" for name, file in self.files(values).items()}}
        return _joined([scaffold, *(f"{name}={value}" for name, value in shown.items())])

    def files(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the label of each value that names a file."""
        return {
            name: _file_label(value, self._given(name))
            for name, value in values.items()
            if self._names_file(name, value)
        }

    def read(self, values: Mapping[str, str], find: Callable[[str], str]) -> dict[str, str]:
        """Put what each file holds in place of `@FILE`. Exemplars are the environment's to read."""
        read = dict(values)
        for name, value in values.items():
            if self._names_file(name, value):
                file = find(value[1:])
                text = file if name == "exemplars" else _text_of(name, f"@{file}", self._study.folder)
                read[name] = self._spelled(name, text)
        return read

    def _check_keys(self, settings: Collection[str]) -> None:
        study = self._study
        of_our_loop = (study.set.keys() | study.vary.keys()) & Components.model_fields.keys()
        if idle := sorted(of_our_loop.difference(self._names)):
            raise UserError(
                f"An agent replaces whyloop's loop, so {', '.join(idle)} cannot act. Take that out "
                "of the study, or declare it with @switches. "
                f"The agent has: {', '.join(self._names)}."
            )
        for name in study.set:
            if self._is_known(name) or name in settings:
                continue
            if (key := name.partition(".")[0]) in Study.model_fields:
                raise UserError(f"{key} is no setting. In a study file, move it above the line [set].")
            raise unknown(f"setting or {self._kind}", name, [*self._names, *settings])

    def _names_file(self, name: str, value: str) -> bool:
        return name != COMMIT and _is_file(value) and value not in self.switches.get(name, ())

    def _given(self, name: str) -> list[str]:
        """List the values that the study gives a component."""
        tables = [self._study.set, *self._scaffolds.values()]
        return [*self._study.vary.get(name, ()), *(table[name] for table in tables if name in table)]

    def _find_scaffolds(self) -> dict[str, dict[str, str]]:
        given = self._study.scaffolds
        if not given:
            return {"": {}}
        scaffolds = given if isinstance(given, dict) else {name: {} for name in given}
        for name, values in scaffolds.items():
            if not values and name not in SCAFFOLDS:
                raise unknown("scaffold", name, SCAFFOLDS)
        return {name: self.spelled(values or SCAFFOLDS[name]) for name, values in scaffolds.items()}

    def _levels(self, name: str) -> list[str]:
        values = self._study.vary[name] or self._every_value(name)
        return list(dict.fromkeys(self.spelled({name: value})[name] for value in values))

    def _every_value(self, name: str) -> Sequence[str]:
        self._check_name(name)
        if name in self.switches:
            return self.switches[name]
        if name in Components.model_fields and (values := named_values(name)):
            return values
        edit = edit_named(name)
        if edit and edit.neutral == "on":
            return ["on", "off"]
        raise UserError(f"{name} has no fixed set of values. List them, as in --vary {name}=A,B.")

    def spelled(self, values: Mapping[str, str]) -> dict[str, str]:
        """Check values, and give each its one spelling, so that `true` and `on` make the same arm."""
        for name in values:
            self._check_name(name)
        return {
            name: value if self._names_file(name, value) else self._spelled(name, value)
            for name, value in values.items()
        }

    def _spelled(self, name: str, value: str) -> str:
        if name in self.switches:
            return self._declared_value(name, value)
        if name in Components.model_fields:
            return Components.parse({name: value}).spelled()[name]
        return on_or_off(name, value) if self._is_hunk(name) else spell_edit(name, value)

    def _declared_value(self, name: str, value: str) -> str:
        for spelling in (value, value.lower(), {"true": "on", "false": "off"}.get(value.lower())):
            if spelling and spelling in self.switches[name]:
                return spelling
        raise unknown(f"value of {name}", value, self.switches[name])

    def _is_hunk(self, name: str) -> bool:
        return name.startswith(HUNK_PREFIX) and bool(self._study.commit_range)

    def _is_known(self, name: str) -> bool:
        return name in self._names or self._is_hunk(name) or edit_named(name) not in (None, MODULE_PROMPT)

    def _check_name(self, name: str) -> None:
        if not self._is_known(name):
            raise unknown(self._kind, name, self._names)


def _joined(labels: Iterable[str | None]) -> str:
    return ",".join(label for label in labels if label)


def _matching_scaffold(values: Mapping[str, str], chosen: Collection[str]) -> str:
    """A scaffold is named for what it turns off, so it is no label for what is off by default."""
    named = {(name, value) for name, value in values.items() if value != "off" or name in chosen}
    return next((name for name, own in SCAFFOLDS.items() if own.items() <= named), "default")


def _is_file(value: str) -> bool:
    return value.startswith("@")


def _text_of(name: str, value: str, folder: Path) -> str:
    return read_text(folder, value[1:], name).strip()


def _file_label(value: str, others: Iterable[str]) -> str:
    """A file's label has as many of its folders as tell it from the component's other files."""
    parts = PurePath(value[1:]).parts
    rivals = {PurePath(each[1:]).parts for each in others if _is_file(each)} - {parts}
    depths = (n for n in range(1, len(parts)) if all(rival[-n:] != parts[-n:] for rival in rivals))
    return PurePath(*parts[-next(depths, 0) :]).as_posix()


def _warn_of_slips(name: str, values: Sequence[str], folder: Path) -> None:
    """A file's name without its `@`, and two files that hold the same, would each go unnoticed."""
    if name == "exemplars":
        return
    first: dict[str, str] = {}
    for value in values:
        if _is_file(value):
            twin = first.setdefault(_text_of(name, value, folder), value)
            if twin != value:
                log.warning(
                    f"{twin[1:]} and {value[1:]} hold the same text, so they are one level of {name}."
                )
        elif re.fullmatch(r"[\w./~-]{1,200}\.(md|txt)", value) and locate(folder, value).is_file():
            log.warning(f"{name} is set to the text {value!r}. For what that file holds, write @{value}.")
