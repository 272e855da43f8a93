"""Edits of the tools that a model is offered."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....schema.messages import TextPart
from ....traces.errors import UserError
from ...messages import Request
from . import Edit, switch

# Claude Code only names most tools, one on each line, and sends one when the model has searched for it.
_DEFERRED = re.compile(r"(deferred tools are now available via ToolSearch\..*)((?:\n[\w.-]+$)+)", re.M)
# Codex names only the namespaces of such tools. Its `exec` runs code that calls the tools it describes.
_NAMESPACES = re.compile(r"Deferred tool namespaces:((?:\n- .*)+)")
_CALLED_FROM_CODE = re.compile(r"^declare const tools: \{ (\w+)\(", re.M)


def deferred_in(request: Request) -> list[str]:
    """List the tools that a request names in its text, for the model to load."""
    listings = [found[2] for text in _told(request) for found in _DEFERRED.finditer(text)]
    return " ".join(listings).split()


def out_of_reach_in(request: Request) -> list[str]:
    """List the tools and the namespaces that the model can use, and that no edit can take from it."""
    names = [name for tool in request.tools for name in _CALLED_FROM_CODE.findall(tool.description)]
    for text in _told(request):
        names += re.findall(r"^- ([\w.-]+)", "".join(_NAMESPACES.findall(text)), re.M)
    return names


def _told(request: Request) -> Iterator[str]:
    return (message.text or "" for message in request.messages if message.role in ("system", "user"))


def _refuse_out_of_reach(request: Request, names: Sequence[str]) -> None:
    for each in out_of_reach_in(request):
        for name in names:
            if name == each or name.startswith(f"{each}__"):
                raise UserError(
                    f"tool.{name} cannot be honoured, as the agent describes that tool only in text, "
                    "and would still run it. Change it in the agent's own settings."
                )


def _describe(request: Request, text: str, names: Sequence[str]) -> Request:
    _refuse_out_of_reach(request, names)
    # Space at the ends is no change, since a file's is not read.
    tools = [
        replace(tool, description=text)
        if tool.name in names and tool.description.strip() != text.strip()
        else tool
        for tool in request.tools
    ]
    return replace(request, tools=tools)


def _withhold(request: Request, value: str, names: Sequence[str]) -> Request:
    _refuse_out_of_reach(request, names)

    def unlisted(found: re.Match[str]) -> str:
        return found[1] + "".join(f"\n{name}" for name in found[2].split() if name not in names)

    messages = list(request.messages)
    for index, message in enumerate(messages):
        if message.role in ("system", "user"):
            parts = [
                TextPart(_DEFERRED.sub(unlisted, part.text)) if isinstance(part, TextPart) else part
                for part in message.parts
            ]
            messages[index] = replace(message, parts=parts)
    tools = [tool for tool in request.tools if tool.name not in names]
    return replace(request, messages=messages, tools=tools)


TOOL = switch("tool.NAME", "tools", _withhold, about="off: the model is not offered this tool")
DESCRIPTION = Edit("tool.NAME.description", "tools", _describe, about="a tool's description", replaces=True)
EDITS = [DESCRIPTION, TOOL]
