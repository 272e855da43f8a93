"""The tools of an MCP server."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import wait
from pathlib import Path

from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import CallToolResult, EmbeddedResource

from ....traces.cache import content_hash
from ....traces.errors import UserError, unknown
from ...messages import Call, Result
from ..base import Session
from .mcp_connection import TOKEN_VARIABLE, Address, Connection, ServerGone
from .toolbox import Declared, Toolbox, failed, returned, timed_out

_SOURCE_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar"}


class McpTools(Toolbox):
    def __init__(self, address: Address, chosen: Sequence[Declared] | None, *, fresh: bool) -> None:
        """`chosen` picks among the server's tools. With `fresh`, each episode has its own connection."""
        for name in set(address.variables) - os.environ.keys():
            raise UserError(f"mcp_env names the variable {name}, which is not set. Set it, or leave it out.")
        self._address, self.fresh = address, fresh
        self._connections: list[Connection] = []
        self.settings = {"mcp": _identity(address), "fresh": fresh}
        served = {each.name: each for each in self._list()}
        for name in {each.name for each in chosen or ()} - served.keys():
            raise unknown("MCP tool in tools.json", name, served)
        self.tools = [
            served[each.name]
            .model_copy(update=each.model_dump(exclude_defaults=True, exclude={"parameters"}))
            .tool()
            for each in (served.values() if chosen is None else chosen)
        ]

    async def open(self, timeout: float) -> Session:
        return McpSession(self, timeout)

    def connection(self) -> Connection:
        if self.fresh or not self._connections or self._connections[-1].closing:
            self._connections.append(Connection(self._address))
        return self._connections[-1]

    def close(self) -> None:
        wait([each.close() for each in self._connections])
        self._connections.clear()

    def _list(self) -> list[Declared]:
        """It closes again, since nothing closes an environment whose study is then refused."""
        try:
            return [Declared.model_validate(each) for each in self.connection().tools()]
        except (ServerGone, MCPError, TimeoutError) as error:
            cure = (
                "Check that the command runs by itself. It is not given to a shell."
                if self._address.command
                else f"Check the URL, which often ends in /mcp, and {TOKEN_VARIABLE} if it needs a token."
            )
            raise UserError(f"Cannot list the MCP server's tools. {str(error).rstrip('.')}. {cure}") from None
        finally:
            self.close()


class McpSession(Session):
    def __init__(self, tools: McpTools, timeout: float) -> None:
        self._tools, self._timeout = tools, timeout
        self._connection: Connection | None = None

    async def call(self, call: Call) -> Result:
        # An episode keeps its connection: on a restarted server, what it had done would be undone unseen.
        connection = self._connection = self._connection or self._tools.connection()
        await connection.ready()
        try:
            async with asyncio.timeout(self._timeout):
                return _result(await connection.call(call))
        except TimeoutError:
            if (
                not await connection.answers()
            ):  # The call blocks the whole server, and would cost every later one.
                await _closed(connection)
                self._connection = None
            return timed_out(self._timeout)
        except Exception as error:
            if not await connection.answers():
                await _closed(connection)
            elif not isinstance(error, ConnectionClosedError):
                return failed(str(error))
            raise connection.gone(error) from None

    async def close(self) -> None:
        if self._connection and self._tools.fresh:
            await _closed(self._connection)


async def _closed(connection: Connection) -> None:
    await asyncio.shield(asyncio.wrap_future(connection.close()))


def _result(result: CallToolResult) -> Result:
    blocks = [each.resource if isinstance(each, EmbeddedResource) else each for each in result.content]
    text = "\n".join(map(_as_text, blocks))
    if result.is_error:
        return failed(text or "The tool failed.")
    return returned(text if blocks else result.structured_content or {"ok": True})


def _as_text(block: object) -> str:
    """A link or a binary resource gives its URI, which the model may need for its next call."""
    if (text := getattr(block, "text", None)) is not None:
        return text
    told = (getattr(block, name, None) for name in ("uri", "name", "description"))
    return " ".join(map(str, filter(None, told))) or "[content that is not text]"


def _identity(address: Address) -> list[str]:
    """A source file counts by its content, and the program by its name: moving either changes no arm."""
    words = []
    for place, word in enumerate(address.command):
        path = (address.folder or Path()) / word
        is_source = path.suffix in _SOURCE_SUFFIXES and path.is_file()
        words.append(content_hash(path) if is_source else word if place else path.name)
    return words or [address.text]
