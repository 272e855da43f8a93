"""A study: arms x tasks x samples. Flags, a TOML file and Python all build this one description."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
)

from ...traces.errors import UserError, unknown
from ..boundary.budget import Price
from ..envs.base import Environment
from ..loop.components import spell
from ..loop.request_fields import REQUEST_PREFIX
from ..loop.sections import Grain
from ..loop.strategies import Strategy
from ..models.base import Backend

BUILT_IN_STUDIES = {path.stem: path for path in sorted((Path(__file__).parent / "built_in").glob("*.toml"))}
_OF_A_DESIGN = (
    *("ablate", "grain", "pin", "design", "at_once", "draws", "budget"),
    *("holdout", "confirm", "keep", "margin", "proposals"),
)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [value]


def _dotted(table: Any, prefix: str = "") -> Any:
    """TOML reads `prompt.react = ...` as a table inside a table."""
    if not isinstance(table, dict):
        return table
    flat = {}
    for key, value in table.items():
        name = f"{prefix}{key}" if prefix else key
        flat |= _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _as_json(name: Any, value: Any) -> Any:
    """Only a request's field can hold a list, an object or None."""
    is_json = str(name).startswith(REQUEST_PREFIX) and isinstance(value, list | dict | None)
    return json.dumps(value, default=str) if is_json else value


def _fixed(table: Any) -> Any:
    flat = _dotted(table)
    return {name: _as_json(name, value) for name, value in flat.items()} if isinstance(flat, dict) else flat


def _varied(table: Any) -> Any:
    if not isinstance(flat := _dotted(table), dict):
        return flat
    return {name: [_as_json(name, each) for each in _listed(values)] for name, values in flat.items()}


OneOrMore = BeforeValidator(_listed)
Value = Annotated[
    str, BeforeValidator(lambda value: value if isinstance(value, list | dict) else spell(value))
]
Values = Annotated[dict[str, Value], BeforeValidator(_fixed)]


Word = BeforeValidator(lambda value: value.lower().replace("_", "-") if isinstance(value, str) else value)


class FirstRequest(BaseModel):
    """What an agent tells its model before any task."""

    system: str = ""
    tools: list[dict[str, Any]] = []
    passing: list[str] = []
    """The sections that another task's prompt lacks."""


class Proposal(BaseModel):
    design_id: str
    cuts: dict[str, list[str]]
    """The parts that each set lacks."""


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    env: str | Environment
    name: str | None = None
    description: str | None = None
    data: Path | None = None
    map: dict[str, str] = {}
    """For a table of tasks, its own name for each of our columns."""
    models: Annotated[list[str | Backend], OneOrMore] = []
    model_label: str | None = None
    strategies: Annotated[list[str | Strategy], OneOrMore] = ["react"]
    dialect: str | None = None
    agent: str | Callable[..., Any] | None = None
    scaffolds: Annotated[list[str] | dict[str, Values], OneOrMore] = []
    vary: Annotated[dict[str, list[Value]], BeforeValidator(_varied)] = {}
    ablate: Annotated[list[str], OneOrMore] = []
    """`system`, `tools` or the path of a file that the agent reads."""
    grain: Annotated[Grain | None, Word] = None
    pin: Annotated[list[str], OneOrMore] = []
    design: Annotated[Literal["full", "screen", "leave-one-out"] | None, Word] = None
    at_once: PositiveInt | None = None
    draws: PositiveInt | None = None
    budget: PositiveInt | None = None
    holdout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    confirm: bool = False
    keep: Annotated[list[str], OneOrMore] = []
    margin: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    first_request: FirstRequest | None = None
    """Of an outside agent. A run fills it in, so that a worker or a replay finds the same parts."""
    proposals: dict[str, Proposal] = {}
    """By the id of each model's whole arm. A run fills them in to plan its confirmation."""
    judge: Path | None = None
    """A file with the rubric by which `judge_model` passes or fails each episode."""
    judge_model: str | Backend | None = None
    concurrent_scoring: bool = True
    """Your scorer may be called from several threads at once."""
    users: Annotated[list[str | Backend], OneOrMore] = []
    """`script`, or models that play the user. Each makes arms of its own."""
    user_turns: PositiveInt = 5
    """How many messages a model may add to the task's input."""
    set: Values = {}
    tags: Values = {}
    sources: Annotated[list[str], OneOrMore] = []
    only: Annotated[list[Value], OneOrMore] = []
    limit: PositiveInt | None = None
    samples: PositiveInt = 1
    seed: Annotated[int, Field(ge=0, lt=2**62)] = 0
    aa: bool = False
    until_decided: bool = False
    share: bool = True
    share_agent: bool = False
    """An outside agent's arms share their generations too."""
    time_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds for each episode of an outside agent."""
    concurrency: PositiveInt | None = None
    shard: str | None = None
    prices: dict[str, Price] = {}
    max_cost: NonNegativeFloat | None = None
    folder: Path = Path()
    """Where its relative paths and `module:attribute` names start: the study file's folder."""

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise explained(error, Study) from None

    @property
    def has_design(self) -> bool:
        """Its arms are not simply the grid of what it varies."""
        return bool(self.ablate) or self.design not in (None, "full")

    def without_design(self) -> Self:
        """For what plays one arm, such as a conversation."""
        return self.updated(**{name: Study.model_fields[name].default for name in _OF_A_DESIGN})

    @classmethod
    def load(cls, study: str | os.PathLike[str], **changes: Any) -> Self:
        """A built-in study by name, or a TOML file, with `changes` as in `updated`."""
        path = BUILT_IN_STUDIES.get(str(study), Path(study))
        if path.suffix.lower() != ".toml" and not path.is_file():
            raise unknown("study", str(study), [*BUILT_IN_STUDIES, "FILE.toml"])
        folder = Path() if str(study) in BUILT_IN_STUDIES else path.parent
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            loaded = cls(**{"name": path.stem, **fields, "folder": folder})
        except OSError as error:
            raise UserError(
                f"Cannot read the study file {path}: {error.strerror}. Check its path."
            ) from error
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{path} is not valid TOML in UTF-8: {error}. Mend it there.") from error
        except UserError as error:
            raise UserError(f"In {path}: {error}") from error
        return loaded.updated(**changes)

    def updated(self, **changes: Any) -> Self:
        """`set`, `tags` and `map` add to the study's own. `scaffolds` and `vary` each replace both."""
        fields = dict(self)
        if changes.keys() & {"scaffolds", "vary"}:
            fields |= {"scaffolds": [], "vary": {}}
        if isinstance(self.scaffolds, dict) and isinstance(names := changes.get("scaffolds"), list):
            changes["scaffolds"] = {name: self.scaffolds.get(name, {}) for name in names}
        for table in changes.keys() & {"set", "tags", "map"}:
            changes[table] = fields[table] | changes[table]
        return type(self)(**fields | changes)


def config_of(study: Study) -> dict[str, Any]:
    """As JSON. An object given in Python is only named, so a replay needs it given again."""
    return study.model_dump(
        mode="json", exclude_defaults=True, fallback=lambda thing: f"<{type(thing).__name__}>"
    )


def explained(error: ValidationError, model: type[BaseModel]) -> UserError:
    errors = error.errors()
    first = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    key = ".".join(
        part for part in map(str, first["loc"]) if re.fullmatch(r"[^\[\]]+", part) and part != "str"
    )
    if first["type"] == "extra_forbidden":
        return unknown("key", key, model.model_fields if len(first["loc"]) == 1 else Price.model_fields)
    if first["type"] == "missing":
        return UserError(f"The key {key} is missing. Add it.")
    return UserError(f"{key} cannot be {first['input']!r}. {first['msg']}.")
