"""The Toolbox protocol, how tools are declared, and the simplest toolbox: canned results in a folder."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import to_json

from ....schema.base import digest, storable
from ....traces.errors import UserError, unknown
from ...messages import Call, Result, Tool
from ..base import Session
from ..records import Filled, read_records
from .ids import implied_ids

MAX_RESULT_BYTES = 4 << 20
"""No model can read more than this."""
TOO_LARGE = "The result is over {} bytes, too large to show. Ask for less."
_LONGEST_ERROR = 8000


class Toolbox(ABC):
    tools: Sequence[Tool]
    side_effects: bool = True
    settings: Mapping[str, Any] = {}
    code: Sequence[object] = ()
    content_hash: str | None = None

    @abstractmethod
    async def open(self, timeout: float) -> Session: ...

    def rehearse(self, call: Call) -> Result | None:
        """Return what a first call would, if that can be known without acting on anything."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class Declared(BaseModel):
    """A tool is declared so in tools.json, and by an MCP server."""

    name: Filled
    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    parameters: dict[str, Any] = Field(
        default={}, validation_alias=AliasChoices("inputSchema", "input_schema", "parameters")
    )
    annotations: dict[str, Any] | None = None
    mutates: bool | None = None
    ids: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, fields: Any) -> Any:
        """OpenAI's form nests it."""
        return fields.get("function", fields) if isinstance(fields, dict) else fields

    def tool(self) -> Tool:
        from jsonschema import Draft202012Validator, SchemaError
        from jsonschema.validators import validator_for

        schema = {**self.parameters}
        schema.setdefault("type", "object")
        schema.setdefault("properties", {})
        try:
            validator_for(schema, Draft202012Validator).check_schema(schema)
        except SchemaError as error:
            raise UserError(
                f"The schema of the tool {self.name} is not valid at {error.json_path}: "
                f"{error.message}. Mend it."
            ) from None
        for name in self.ids or []:
            if name not in schema["properties"]:
                raise unknown(f"id parameter of {self.name}", name, schema["properties"])
        reads = (self.annotations or {}).get("readOnlyHint", self.name.startswith("get_"))
        return Tool(
            self.name,
            self.description,
            schema,
            ids=implied_ids(schema) if self.ids is None else tuple(self.ids),
            mutates=not reads if self.mutates is None else self.mutates,
        )


def read_tools(path: Path) -> list[Declared]:
    return list(read_records(path, Declared, unique="name"))


def returned(value: Any, limit: int = MAX_RESULT_BYTES) -> Result:
    """Turn a tool's value into text. Too much is dropped here, before anything copies or stores it."""
    text = value if isinstance(value, str) else to_json(storable(value), fallback=str).decode()
    if len(text) > limit or len((text := storable(text)).encode()) > limit:
        return Result(TOO_LARGE.format(limit), is_error=True, excused=True)
    return Result(text)


def failed(message: str) -> Result:
    cut = message[:_LONGEST_ERROR].encode(errors="replace")[:_LONGEST_ERROR]
    return Result(cut.decode(errors="ignore"), is_error=True)


def timed_out(seconds: float) -> Result:
    return Result(f"The tool gave no result in {seconds:g} seconds.", is_error=True, excused=True)


class Rejected(Exception):
    """The mock refuses a call, as the real service would."""


class Canned(Session):
    """Each episode has its own mock. A subclass keeps state, and must not change `results`."""

    result_bytes = MAX_RESULT_BYTES

    def __init__(self, results: Mapping[str, Any]) -> None:
        self.results = results

    def respond(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """A result of the form `{"by_PARAMETER": {VALUE: result}}` depends on that argument."""
        result = self.results.get(name, {"ok": True})
        while isinstance(result, dict) and len(result) == 1:
            [(key, table)] = result.items()
            parameter = key.removeprefix("by_")
            if parameter == key or parameter not in arguments or not isinstance(table, dict):
                break
            value = arguments[parameter]
            result = look_up(table, parameter, value if isinstance(value, str) else json.dumps(value))
        return result

    def answer(self, call: Call) -> Result:
        try:
            return returned(self.respond(call.name, call.arguments), self.result_bytes)
        except Rejected as rejection:
            return failed(str(rejection))

    async def call(self, call: Call) -> Result:
        return self.answer(call)


class Mock(Toolbox):
    """Tools that act on nothing, and answer from the folder's results/NAME.json."""

    side_effects = False

    def __init__(self, tools: Sequence[Tool], folder: Path, state: type[Canned] = Canned) -> None:
        paths = {path.stem: path for path in (folder / "results").glob("*") if path.suffix.lower() == ".json"}
        self.tools, self._state = tools, state
        self.results = {tool.name: _read_result(paths[tool.name]) for tool in tools if tool.name in paths}
        # As text, since the model reads the keys in their order.
        self.content_hash = digest({name: json.dumps(result) for name, result in self.results.items()})

    async def open(self, timeout: float) -> Session:
        return self._state(self.results)

    def rehearse(self, call: Call) -> Result:
        return self._state(self.results).answer(call)


def look_up(known: Mapping[str, Any], parameter: str, value: str) -> Any:
    if value not in known:
        raise Rejected(f"Unknown {parameter}: {value}")
    return known[value]


def folder_with(data: Path | None, name: str, study: str) -> Path:
    if data is None or not (data / name).is_file():
        problem = f"There is no {data / name}. " if data else ""
        raise UserError(f"{problem}The {study} study needs --data with the folder that holds its {name}.")
    return data


def _read_result(path: Path) -> Any:
    try:
        return storable(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. It has to be one JSON value in UTF-8; put plain text in quotes."
        ) from None
