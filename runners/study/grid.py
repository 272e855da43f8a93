"""Cross a study's scaffolds and varied components into labelled sets of component values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from ...traces.errors import UserError, unknown
from ..agents.function import PythonAgent
from ..loop.components import PROMPT_PREFIX, SCAFFOLDS, Components, named_values, spell
from ..loop.request_fields import REQUEST_PREFIX, spell_field
from .study import Study


class Grid:
    def __init__(
        self,
        study: Study,
        defaults: Mapping[str, str],
        modules: Collection[str],
        settings: Collection[str],
        agent: PythonAgent | None,
    ) -> None:
        """`settings` are the other keys of `set`. An agent has only the components that it declares."""
        self._study = study
        self.switches = (
            {name: [*map(spell, values)] for name, values in agent.components.items()} if agent else {}
        )
        if agent:
            self._names, defaults = (
                [*self.switches],
                {name: values[0] for name, values in self.switches.items()},
            )
        else:
            self._names = [*Components.model_fields, *(PROMPT_PREFIX + module for module in modules)]
            defaults = Components.parse(defaults).spelled()
        self._has_agent = agent is not None
        self._kind = "switch of the agent" if agent else "component"
        if agent and (
            ours := (study.set.keys() | study.vary.keys()) & Components.model_fields.keys() - {*self._names}
        ):
            raise UserError(
                f"An agent replaces whyloop's loop, so {', '.join(sorted(ours))} cannot act. Take that out "
                "of the study, or declare it with @switches. "
                f"The agent has: {', '.join(self._names) or 'no switch'}."
            )
        fixed = {name: value for name, value in study.set.items() if self._is_known(name)}
        for name in study.set.keys() - {*fixed, *settings}:
            raise unknown(f"setting or {self._kind}", name, [*self._names, *settings])
        self._fixed = self.spelled(fixed)
        self.base = {**defaults, **self._fixed}

    def __iter__(self) -> Iterator[tuple[str, dict[str, str], set[str]]]:
        """Each arm's label, its values, and the names of those that are not defaults."""
        axes = [
            [self.spelled({name: value}) for value in values or self._every_value(name)]
            for name, values in sorted(self._study.vary.items())
        ]
        for (scaffold, own), chosen in product(self._scaffolds().items(), product(*axes)):
            overridden = {name: value for name, value in self._fixed.items() if own.get(name, value) != value}
            varied = overridden | {name: value for choice in chosen for name, value in choice.items()}
            values = self.base | own | varied
            label = ",".join(filter(None, [scaffold, *(f"{name}={value}" for name, value in varied.items())]))
            yield label or _matching_scaffold(values), values, {*self._fixed, *own, *varied}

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
        if not values:
            raise UserError(f"{name} has no fixed set of values. List them, as in --vary {name}=A,B.")
        return values

    def spelled(self, values: Mapping[str, str]) -> dict[str, str]:
        """Check values, and give each its one spelling, so that `true` and `on` make the same arm."""
        for name in values:
            self._check_name(name)
        if self.switches:
            return {name: self._declared_value(name, value) for name, value in values.items()}
        built_in = Components.parse(values).spelled()
        return {
            name: spell_field(name, value) if name.startswith(REQUEST_PREFIX) else built_in.get(name, value)
            for name, value in values.items()
        }

    def _declared_value(self, name: str, value: str) -> str:
        spellings = (value, value.lower(), {"true": "on", "false": "off"}.get(value.lower()))
        if not (found := next((each for each in spellings if each in self.switches[name]), None)):
            raise unknown(f"value of {name}", value, self.switches[name])
        return found

    def _is_known(self, name: str) -> bool:
        return name in self._names or (name.startswith(REQUEST_PREFIX) and not self._has_agent)

    def _check_name(self, name: str) -> None:
        if not self._is_known(name):
            raise unknown(self._kind, name, self._names)


def _matching_scaffold(values: Mapping[str, str]) -> str:
    return next((name for name, own in SCAFFOLDS.items() if own.items() <= values.items()), "default")
