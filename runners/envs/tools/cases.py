"""A case: a request, and the ways of meeting it that count."""

import difflib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ....traces.errors import UserError, unknown
from ...messages import Tool
from ..records import Filled, read_records

PLAY_PREFIX = "play_"


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _folded(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


Phrases = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], BeforeValidator(_listed)]
Mode = Annotated[
    Literal["exact", "exact_args", "subset", "no_mutation", "any_play"], BeforeValidator(_folded)
]
Ranges = dict[str, tuple[int | float, int | float]]


class Expected(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: Filled
    args: Annotated[dict[str, JsonValue], BeforeValidator(lambda args: {} if args is None else args)] = Field(
        default={}, validation_alias=AliasChoices("args", "arguments")
    )
    arg_ranges: Ranges = {}

    def __str__(self) -> str:
        return spelled(self.name, self.args, self.arg_ranges)


class Acceptance(BaseModel):
    """Other keys are kept, for a scorer of the user's own."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, JsonValue]  # pyright: ignore[reportIncompatibleVariableOverride]

    expected: Annotated[list[Expected], BeforeValidator(_listed)] = []
    accept: Mode = "subset"
    arg_ranges: Ranges = {}
    """Ranges that hold for each expected call whose tool has the parameter."""
    answer_contains_any: Phrases = []
    answer_contains_all: Phrases = []

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for ranges in [self.arg_ranges, *(call.arg_ranges for call in self.expected)]:
            for name, (low, high) in ranges.items():
                if low > high:
                    raise ValueError(f"the range of {name} has to be [lowest, highest]")
        return self

    def lacking(self, tools: Mapping[str, Tool]) -> list[str]:
        """Name the tools that this way to pass needs, and that are not among `tools`."""
        if self.accept == "any_play" and not any(name.startswith(PLAY_PREFIX) for name in tools):
            return [f"{PLAY_PREFIX}*"]
        return list(dict.fromkeys(call.name for call in self.expected if call.name not in tools))

    def calls(self, tools: Mapping[str, Tool]) -> list[Expected]:
        def with_ranges(call: Expected) -> Expected:
            shared = {k: v for k, v in self.arg_ranges.items() if k in tools[call.name].properties}
            return call.model_copy(update={"arg_ranges": shared | call.arg_ranges})

        return [with_ranges(call) for call in self.expected]


class Case(Acceptance):
    id: Filled
    utterance: Filled
    kind: str | None = None
    split: str | None = None
    alternatives: Annotated[list[Acceptance], BeforeValidator(_listed)] = []

    def ways(self, tools: Mapping[str, Tool]) -> list[Acceptance]:
        """Return the ways to pass that these tools allow."""
        return [way for way in [self, *self.alternatives] if not way.lacking(tools)]


def read_cases(given: str | Path | Iterable[Mapping[str, Any]]) -> list[Case]:
    if isinstance(given, str | Path):
        return list(read_records(Path(given), Case, unique="id"))
    cases = []
    for number, fields in enumerate(given, 1):
        try:
            cases.append(Case.model_validate(fields))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ", ".join([f"Case {number}", *map(str, fault["loc"])])
            raise UserError(f"{place}: {fault['msg']}. Mend it or remove it.") from None
    return cases


def check(case: Case, tools: Mapping[str, Tool]) -> None:
    """Refuse what would make the built-in modes pass every episode, or none, without a word."""
    for way in [case, *case.alternatives]:
        for key in way.model_extra or {}:
            if meant := difflib.get_close_matches(key.lower(), Acceptance.model_fields, n=1, cutoff=0.75):
                raise UserError(f"Case {case.id} has the key {key!r}. Did you mean {meant[0]!r}? Rename it.")
        if not way.model_fields_set & Acceptance.model_fields.keys():
            raise UserError(
                f"Case {case.id} checks nothing. Give it expected, accept or answer_contains_any."
            )
    for way in case.ways(tools):
        for call in way.expected:
            if mistake := _mistake(call, tools[call.name]):
                raise UserError(f"Case {case.id}: {mistake}")


def _mistake(call: Expected, tool: Tool) -> str | None:
    from jsonschema import Draft202012Validator

    for name in [*call.args, *call.arg_ranges]:
        if tool.properties and name not in tool.properties:
            return str(unknown(f"{tool.name} parameter", name, tool.properties))
    for name, value in call.args.items():
        match tool.properties.get(name):
            case {"type": kind} if not Draft202012Validator({"type": kind}).is_valid(value):
                return f"{tool.name} takes {name} as {kind}, so no call can match {value!r}. Mend its type."
    return None


def group_parameters(tool: Tool) -> tuple[str, ...]:
    """Return the parameters that can name where a `play_*` tool plays."""
    return ("group_id",) if "group_id" in tool.properties else tool.ids


def spelled(name: str, arguments: Any, ranges: Ranges | None = None) -> str:
    given = arguments if isinstance(arguments, dict) else {}
    parts = {key: json.dumps(value, ensure_ascii=False) for key, value in given.items()}
    parts |= {key: f"{low} to {high}" for key, (low, high) in (ranges or {}).items()}
    return f"{name}({', '.join(f'{key}={value}' for key, value in parts.items())})"
