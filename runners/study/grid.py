"""Cross a study's scaffolds and varied components into labelled sets of component values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from ...traces.errors import UserError, unknown
from ..agents.loading import Agent
from ..boundary.switches import ON_THE_WIRE
from ..loop.components import PROMPT_PREFIX, SCAFFOLDS, Components, named_values, spell
from ..loop.edits import KINDS, PROMPT, kind_of, spell_edit
from .levels import file_label, is_file, text_of, warn_of_slips
from .study import Study

Cell = tuple[str | None, dict[str, str]]
"""Values for the varied components, and a label if they are too many to be one."""


class Grid:
    def __init__(
        self,
        study: Study,
        defaults: Mapping[str, str],
        modules: Collection[str],
        settings: Collection[str],
        agent: Agent | None,
    ) -> None:
        """`settings` are the other keys of `set`. An agent has its own switches, and the wire's."""
        self._study = study
        self.switches = (
            {name: [*map(spell, values)] for name, values in agent.components.items()} if agent else {}
        )
        if agent:
            self._names = [*{**self.switches, **ON_THE_WIRE}]
            defaults = {name: values[0] for name, values in self.switches.items()}
        else:
            self._names = [*Components.model_fields, *(PROMPT_PREFIX + module for module in modules)]
            defaults = Components.parse(defaults).spelled()
        self._names += [kind.form for kind in KINDS if kind is not PROMPT]
        self._kind = "switch of the agent" if agent else "component"
        if agent and (
            ours := (study.set.keys() | study.vary.keys()) & Components.model_fields.keys() - {*self._names}
        ):
            raise UserError(
                f"An agent replaces whyloop's loop, so {', '.join(sorted(ours))} cannot act. Take that out "
                "of the study, or declare it with @switches. "
                f"The agent has: {', '.join(self._names)}."
            )
        fixed = {name: value for name, value in study.set.items() if self._is_known(name)}
        for name in study.set.keys() - {*fixed, *settings}:
            raise unknown(f"setting or {self._kind}", name, [*self._names, *settings])
        self._fixed = self.spelled(fixed)
        self.base = {**defaults, **self._fixed}
        for name in self.chosen - self.switches.keys():
            warn_of_slips(name, self._given(name), study.folder)

    def __iter__(self) -> Iterator[tuple[str, dict[str, str], set[str]]]:
        """Each arm's label, its values, and the names of those that are not defaults."""
        axes = self.axes
        return self.crossed([(None, dict(zip(axes, row, strict=True))) for row in product(*axes.values())])

    @property
    def axes(self) -> dict[str, list[str]]:
        """The levels of each varied component."""
        return {
            name: [
                *dict.fromkeys(
                    self.spelled({name: value})[name] for value in given or self._every_value(name)
                )
            ]
            for name, given in sorted(self._study.vary.items())
        }

    def crossed(self, cells: Sequence[Cell]) -> Iterator[tuple[str, dict[str, str], set[str]]]:
        """Each cell in each scaffold, as `__iter__` gives them."""
        for (scaffold, own), (name, cell) in product(self._scaffolds().items(), cells):
            overridden = {name: value for name, value in self._fixed.items() if own.get(name, value) != value}
            varied = overridden | cell
            values = self.base | own | varied
            label = ",".join(filter(None, [scaffold, name])) if name else self.label(scaffold, varied)
            yield label or _matching_scaffold(values), values, {*self._fixed, *own, *varied}

    def label(self, scaffold: str | None, values: Mapping[str, str]) -> str:
        shown = {**values, **{name: f"@{file}" for name, file in self.files(values).items()}}
        return ",".join(filter(None, [scaffold, *(f"{name}={value}" for name, value in shown.items())]))

    def files(self, values: Mapping[str, str]) -> dict[str, str]:
        """The label of each value that names a file."""
        return {
            name: file_label(value, self._given(name))
            for name, value in values.items()
            if self._names_file(name, value)
        }

    def read(self, values: Mapping[str, str]) -> dict[str, str]:
        """With what each file holds in place of `@FILE`. Exemplars are the environment's to read."""
        return {
            name: self._spelled(
                name, value[1:] if name == "exemplars" else text_of(name, value, self._study.folder)
            )
            if self._names_file(name, value)
            else value
            for name, value in values.items()
        }

    def _names_file(self, name: str, value: str) -> bool:
        return is_file(value) and value not in self.switches.get(name, ())

    def _given(self, name: str) -> list[str]:
        """The values that the study gives a component."""
        tables = [self._study.set, *self._scaffolds().values()]
        return [*self._study.vary.get(name, ()), *(table[name] for table in tables if name in table)]

    @property
    def chosen(self) -> set[str]:
        return {
            *self._fixed,
            *self._study.vary,
            *(name for own in self._scaffolds().values() for name in own),
        }

    def _scaffolds(self) -> dict[str, dict[str, str]]:
        given = self._study.scaffolds
        scaffolds = given if isinstance(given, dict) else {name: {} for name in given}
        for name, values in scaffolds.items():
            if not values and name not in SCAFFOLDS:
                raise unknown("scaffold", name, SCAFFOLDS)
        return {name: self.spelled(values or SCAFFOLDS[name]) for name, values in scaffolds.items()} or {
            "": {}
        }

    def _every_value(self, name: str) -> Sequence[str]:
        self._check_name(name)
        values = self.switches.get(name) or (name in Components.model_fields and named_values(name))
        if not values and (kind := kind_of(name)) and kind.is_switch:
            return ["on", "off"]
        if not values:
            raise UserError(f"{name} has no fixed set of values. List them, as in --vary {name}=A,B.")
        return values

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
        return spell_edit(name, value)

    def _declared_value(self, name: str, value: str) -> str:
        spellings = (value, value.lower(), {"true": "on", "false": "off"}.get(value.lower()))
        if not (found := next((each for each in spellings if each in self.switches[name]), None)):
            raise unknown(f"value of {name}", value, self.switches[name])
        return found

    def _is_known(self, name: str) -> bool:
        return name in self._names or kind_of(name) not in (None, PROMPT)

    def _check_name(self, name: str) -> None:
        if not self._is_known(name):
            raise unknown(self._kind, name, self._names)


def _matching_scaffold(values: Mapping[str, str]) -> str:
    return next((name for name, own in SCAFFOLDS.items() if own.items() <= values.items()), "default")
