"""Cross a study's scaffolds and varied components into labelled sets of component values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from ..traces.errors import UserError, unknown
from .components import PROMPT_PREFIX, SCAFFOLDS, Components, named_values
from .study import Study


class Grid:
    def __init__(
        self,
        study: Study,
        defaults: Mapping[str, str],
        modules: Collection[str],
        declared: Mapping[str, Sequence[str]],
        settings: Collection[str],
    ) -> None:
        """`declared` are an agent's own components, default first. `settings` are the other keys of `set`."""
        self._study, self._declared = study, declared
        self._names = [*Components.model_fields, *declared, *(PROMPT_PREFIX + module for module in modules)]
        for name in study.set.keys() - {*self._names, *settings}:
            raise unknown("component or setting", name, [*self._names, *settings])
        self._fixed = self._spelled({name: value for name, value in study.set.items() if name in self._names})
        own_defaults = {name: values[0] for name, values in declared.items()}
        self.base = Components.parse(defaults).spelled() | own_defaults | self._fixed

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        axes = [
            [self._spelled({name: value}) for value in values or self._every_value(name)]
            for name, values in sorted(self._study.vary.items())
        ]
        for (scaffold, own), *chosen in product(self._scaffolds().items(), *axes):
            overridden = {name: value for name, value in self._fixed.items() if own.get(name, value) != value}
            varied = overridden | {name: value for choice in chosen for name, value in choice.items()}
            values = self.base | own | varied
            label = ",".join(filter(None, [scaffold, *(f"{name}={value}" for name, value in varied.items())]))
            yield label or _matching_scaffold(values), values

    def _scaffolds(self) -> dict[str, dict[str, str]]:
        given = self._study.scaffolds
        scaffolds = given if isinstance(given, dict) else {name: {} for name in given}
        for name, values in scaffolds.items():
            if not values and name not in SCAFFOLDS:
                raise unknown("scaffold", name, SCAFFOLDS)
        return {name: self._spelled(values or SCAFFOLDS[name]) for name, values in scaffolds.items()} or {
            "": {}
        }

    def _every_value(self, name: str) -> Sequence[str]:
        self._check_name(name)
        values = self._declared.get(name) or (name in Components.model_fields and named_values(name))
        if not values:
            raise UserError(f"{name} has no fixed set of values. List them, as in --vary {name}=A,B.")
        return values

    def _spelled(self, values: Mapping[str, str]) -> dict[str, str]:
        """Check values, and give each its one spelling, so that `true` and `on` make the same arm."""
        for name, value in values.items():
            self._check_name(name)
            if value not in self._declared.get(name, [value]):
                raise unknown(f"value of {name}", value, self._declared[name])
        built_in = Components.parse({n: v for n, v in values.items() if n not in self._declared}).spelled()
        return {
            name: value if name in self._declared else built_in.get(name, value)
            for name, value in values.items()
        }

    def _check_name(self, name: str) -> None:
        if name not in self._names:
            raise unknown("component", name, self._names)


def _matching_scaffold(values: Mapping[str, str]) -> str:
    return next((name for name, own in SCAFFOLDS.items() if own.items() <= values.items()), "default")
