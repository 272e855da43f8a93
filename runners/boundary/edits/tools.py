"""Edits of the tools that a model is offered."""

from collections.abc import Sequence
from dataclasses import replace

from ...messages import Request
from . import Edit, switch


def _describe(request: Request, text: str, names: Sequence[str]) -> Request:
    # Space at the ends is no change, since a file's is not read.
    tools = [
        replace(tool, description=text)
        if tool.name in names and tool.description.strip() != text.strip()
        else tool
        for tool in request.tools
    ]
    return replace(request, tools=tools)


def _withhold(request: Request, value: str, names: Sequence[str]) -> Request:
    return replace(request, tools=[tool for tool in request.tools if tool.name not in names])


TOOL = switch("tool.NAME", "tools", _withhold, about="off: the model is not offered this tool")
DESCRIPTION = Edit("tool.NAME.description", "tools", _describe, about="a tool's description", replaces=True)
EDITS = [DESCRIPTION, TOOL]
