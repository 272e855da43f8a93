"""Requests that take tool calls to meet, on canned results or on an MCP server."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from ....traces.errors import UserError, log, require
from .env import MAX_CALLS, TIMEOUT_S, Tools
from .toolbox import Mock, Toolbox, folder_with, read_tools

HELPDESK = Path(__file__).parent / "helpdesk"


def environment(
    data: Path | None = None,
    *,
    mcp: str | None = None,
    mcp_dir: Path | None = None,
    mcp_env: str = "",
    mcp_fresh: bool | None = None,
    side_effects: bool | None = None,
    tool_timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = TIMEOUT_S,
    max_calls: PositiveInt = MAX_CALLS,
) -> Tools:
    if not mcp and (mcp_dir or mcp_env or mcp_fresh):
        raise UserError("mcp_dir, mcp_env and mcp_fresh need a server. Add --set mcp=COMMAND or mcp=URL.")
    folder = folder_with(data if mcp else data or HELPDESK, "cases.json", "tools")
    if mcp:
        require("mcp", extra="mcp", purpose="An MCP server")
        from .mcp_tools import McpTools, Server

        chosen = read_tools(folder / "tools.json") if (folder / "tools.json").is_file() else None
        box = McpTools(Server(mcp, mcp_dir, mcp_env.replace(",", " ").split()), chosen, fresh=mcp_fresh)
    else:
        box = _canned(folder_with(folder, "tools.json", "tools"))
    return Tools(
        box, folder / "cases.json", side_effects=side_effects, tool_timeout=tool_timeout, max_calls=max_calls
    )


def _canned(folder: Path) -> Toolbox:
    mock = Mock([each.tool() for each in read_tools(folder / "tools.json")], folder)
    if empty := [tool.name for tool in mock.tools if not tool.mutates and tool.name not in mock.results]:
        log.warning(f'{folder / "results"} has no file for {", ".join(empty)}. They return {{"ok":true}}.')
    return mock
