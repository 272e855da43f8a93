"""The two evaluations of agent-web, on mocks that keep state within an episode."""

import tomllib
from dataclasses import replace
from pathlib import Path

from ....traces.errors import UserError
from ... import prompts
from ...envs.tools.toolbox import Canned, Mock, read_tools


def read_mock(signatures: Path, wording: str, state: type[Canned]) -> Mock:
    """Read a file of tools, with the descriptions in one of our prompt files in place of any of its own."""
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
    mock = Mock(tools, signatures.parent, state)
    try:
        state(mock.results)
    except (LookupError, TypeError) as error:
        folder = signatures.parent / "results"
        raise UserError(
            f"{folder} lacks the mock's starting state ({error!r}). Get the folder again."
        ) from None
    return mock
