"""Where tools come from: canned results, a mock, Python functions or an MCP server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import to_json

from ....schema.base import storable
from ....traces.errors import UserError, unknown
from ...messages import Call, Result, Tool
from ..base import Session
from ..records import Filled, read_records
from .ids import implied_ids

MAX_RESULT_BYTES = 4 << 20
"""More than any model can read."""
TOO_LARGE = "The result is over {} bytes, too large to show. Ask for less."
SONOS_RESULT_BYTES = 8000
"""agent-web's limit, which the first release had for every tool."""
_LONGEST_ERROR = 8000


class Toolbox(ABC):
    tools: Sequence[Tool]
    side_effects: bool = True
    result_bytes: int = MAX_RESULT_BYTES
    settings: Mapping[str, Any] = {}
    code: Sequence[object] = ()
    content_hash: str | None = None

    @abstractmethod
    async def open(self, timeout: float) -> Session: ...

    def rehearse(self, call: Call) -> Result | None:
        """What a first call would return, if that can be known without acting on anything."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class Declared(BaseModel):
    """A tool as tools.json or an MCP server describes it."""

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
        for name in set(self.ids or ()) - schema["properties"].keys():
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
    """A tool's value as the model reads it. Too much is dropped here, before anything copies or stores it."""
    text = value if isinstance(value, str) else to_json(storable(value), fallback=str).decode()
    if len(text) > limit or len((text := storable(text)).encode()) > limit:
        return Result(TOO_LARGE.format(limit), is_error=True, excused=True)
    return Result(text)


def failed(message: str) -> Result:
    cut = message[:_LONGEST_ERROR].encode(errors="replace")[:_LONGEST_ERROR]
    return Result(cut.decode(errors="ignore"), is_error=True)


def timed_out(seconds: float) -> Result:
    return Result(f"The tool gave no result in {seconds:g} seconds.", is_error=True, excused=True)
