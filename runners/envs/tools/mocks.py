"""Tools that act on nothing: they answer from a folder's results/NAME.json, or from a state of their own."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....schema.base import digest, storable
from ....traces.errors import UserError
from ... import prompts
from ...messages import Call, Result, Tool
from ..base import Session
from .toolbox import MAX_RESULT_BYTES, Toolbox, failed, read_tools, returned


class Rejected(Exception):
    """The mock refuses a call, as the real service would."""


class Canned(Session):
    """One episode's mock. A subclass keeps state, and must not change `results`."""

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
    side_effects = False

    def __init__(self, tools: Sequence[Tool], folder: Path, state: type[Canned] = Canned) -> None:
        paths = {path.stem: path for path in (folder / "results").glob("*") if path.suffix.lower() == ".json"}
        self.tools, self._state, self.result_bytes = tools, state, state.result_bytes
        self.results = {tool.name: _read(paths[tool.name]) for tool in tools if tool.name in paths}
        # As text, since the model reads the keys in their order.
        self.content_hash = digest({name: json.dumps(result) for name, result in self.results.items()})
        try:
            state(self.results)
        except (LookupError, TypeError) as error:
            raise UserError(
                f"{folder / 'results'} lacks the mock's starting state ({error!r}). Get the folder again."
            ) from None

    async def open(self, timeout: float) -> Session:
        return self._state(self.results)

    def rehearse(self, call: Call) -> Result:
        return self._state(self.results).answer(call)


def look_up(known: Mapping[str, Any], parameter: str, value: str) -> Any:
    if value not in known:
        raise Rejected(f"Unknown {parameter}: {value}")
    return known[value]


def described(signatures: Path, wording: str) -> list[Tool]:
    """The tools of a file, with the descriptions in one of our prompt files in place of any of its own."""
    descriptions = tomllib.loads(prompts.text(wording))
    tools = []
    for tool in (each.tool() for each in read_tools(signatures)):
        if tool.name not in descriptions:
            raise UserError(f"{signatures} has a tool that the mock lacks, {tool.name}. Use the tools study.")
        bare = {
            name: {key: value for key, value in schema.items() if key != "description"}
            for name, schema in tool.properties.items()
        }
        parameters = {**tool.parameters, "properties": bare}
        tools.append(replace(tool, description=descriptions[tool.name], parameters=parameters))
    return tools


def folder_with(data: Path | None, name: str, study: str) -> Path:
    if data is None or not (data / name).is_file():
        problem = f"There is no {data / name}. " if data else ""
        raise UserError(f"{problem}The {study} study needs --data with the folder that holds its {name}.")
    return data


def _read(path: Path) -> Any:
    try:
        return storable(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. It has to be one JSON value in UTF-8; put plain text in quotes."
        ) from None
