"""A real MCP server: `server.py PID_FILE` on stdio, or `server.py PID_FILE SOCKET_FD` over HTTP."""

import asyncio
import os
import socket
import sys
import time

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ResourceLink, ToolAnnotations

server = MCPServer("notes")
notes = []


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_notes() -> list[dict]:
    """List the notes."""
    return [{"id": "first"}, {"id": "second"}]


@server.tool()
def tag(note_id: str) -> str:
    notes.append(note_id)
    return f"{len(notes)}{os.environ.get('NOTES_SUFFIX', '')}"


@server.tool(structured_output=False)
async def misbehave(how: str) -> str | ResourceLink:
    match how:
        case "hang":
            await asyncio.sleep(600)
        case "block":
            time.sleep(600)
        case "flood":
            return "x" * 100_000_000
        case "link":
            return ResourceLink(uri="notes://first", name="First", description="The first note.")
        case "die":
            os._exit(1)
    raise ValueError(how)


if __name__ == "__main__":
    with open(sys.argv[1], "a") as pids:  # noqa: PTH123
        print(os.getpid(), file=pids)
    if len(sys.argv) > 2:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
    else:
        server.run()
