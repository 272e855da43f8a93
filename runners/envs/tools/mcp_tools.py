"""The tools of an MCP server. For a command, a connection to the server is also its lifetime."""

import asyncio
import logging
import os
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import httpx2
from anyio import create_task_group, fail_after
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import CallToolResult, EmbeddedResource

from ....traces.cache import content_hash
from ....traces.credentials import masked
from ....traces.errors import UserError, unknown
from ...concurrency import SideLoop
from ...files import refuse_credentials
from ...messages import Call, Result, Tool
from ..base import Session
from .toolbox import Declared, Toolbox, failed, returned, timed_out

TOKEN_VARIABLE = "WHYLOOP_MCP_TOKEN"

_START_S = 60
_PROBE_S = 3
_MAX_EVENT_BYTES = 2**28
_LOG_TAIL_BYTES = 400

_SIDE_LOOP = SideLoop()

# Without a handler, a server's stray print() would show as a traceback of ours.
logging.getLogger("mcp").addHandler(logging.NullHandler())

_SOURCE_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar"}


class ServerGone(Exception):
    """A lost server ends the episode as an `error`, which a resumed run tries again."""


@dataclass(frozen=True)
class Server:
    text: str
    """A server is named by a URL or by a command line."""
    folder: Path | None = None
    variables: Sequence[str] = ()

    @property
    def command(self) -> list[str]:
        """A URL has an empty command."""
        if self.text.lower().startswith(("http://", "https://")):
            refuse_credentials(self.text, "the MCP server", TOKEN_VARIABLE)
            return []
        try:
            return shlex.split(self.text, posix=os.name == "posix")
        except ValueError as error:
            raise UserError(f"Cannot read the command in mcp: {error}. Mend its quotes.") from None

    @asynccontextmanager
    async def transport(self, log: TextIO) -> AsyncIterator[Any]:
        if self.command:
            program, *arguments = self.command
            passed = {name: os.environ[name] for name in self.variables}
            parameters = StdioServerParameters(command=program, args=arguments, cwd=self.folder, env=passed)
            async with stdio_client(parameters, log) as streams:
                yield streams
            return
        token = _token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(_START_S, read=None)) as http,
            streamable_http_client(
                self.text,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


class Connection:
    """A connection has a loop of its own, so that it can be made and closed without the scheduler's."""

    def __init__(self, server: Server) -> None:
        self.closing = False
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 (closed by `_hold`)
        self._last_words = ""
        self._stop = asyncio.Event()
        self._client: Future[Client] = Future()
        self._client.set_running_or_notify_cancel()  # One waiter that gives up cancels it for no other.
        self._held = _SIDE_LOOP.start(self._hold(server))

    async def ready(self) -> None:
        await asyncio.wrap_future(self._client)

    def tools(self) -> list[dict[str, Any]]:
        async def listed(client: Client) -> list[dict[str, Any]]:
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=cursor))
            return [
                tool.model_dump(by_alias=True, exclude_none=True) for page in pages for tool in page.tools
            ]

        return _SIDE_LOOP.start(asyncio.wait_for(listed(self._client.result()), _START_S)).result()

    async def call(self, call: Call) -> CallToolResult:
        return await _SIDE_LOOP.run(self._client.result().call_tool(call.name, call.arguments))

    async def answers(self) -> bool:
        try:
            async with asyncio.timeout(_PROBE_S):
                await _SIDE_LOOP.run(self._client.result().list_tools())
        except Exception:
            return False
        return True

    def gone(self, error: BaseException) -> ServerGone:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = f" Its last output: {words}" if (words := self._read_log()) else ""
        message = f"The MCP server does not answer ({str(error) or type(error).__name__}).{said}"
        return ServerGone(masked(message))

    def close(self) -> Future[None]:
        """The future is done when the server's process has ended."""

        async def stop() -> None:
            self._stop.set()

        self.closing = True
        _SIDE_LOOP.start(stop())
        return self._held

    async def _hold(self, server: Server) -> None:
        async def serve() -> None:
            client = Client(server.transport(self._log), cache=None, validate_tool_results=False)
            with fail_after(_START_S) as starting:
                async with client:
                    starting.deadline = float("inf")
                    self._client.set_result(client)
                    await self._stop.wait()

        try:
            async with create_task_group() as group:
                group.start_soon(serve)
                await self._stop.wait()
                if not self._client.done():
                    group.cancel_scope.cancel()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(self.gone(error))
        finally:
            self.closing, self._last_words = True, self._read_log()
            self._log.close()

    def _read_log(self) -> str:
        try:
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES))
            return "".join(self._log.read().strip().splitlines()[-1:])
        except ValueError:  # It is closed.
            return self._last_words


def _token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


class McpTools(Toolbox):
    def __init__(self, server: Server, chosen: Sequence[Declared] | None, *, fresh: bool | None) -> None:
        """`chosen` picks among the server's tools.

        With `fresh`, each episode has its own connection. By default it has, unless all the tools only read.
        """
        if unset := [name for name in server.variables if name not in os.environ]:
            raise UserError(
                f"mcp_env names the variable {unset[0]}, which is not set. Set it, or leave it out."
            )
        self._server = server
        self._connections: list[Connection] = []
        served = {each.name: each for each in self._list()}
        if chosen is None:
            chosen = list(served.values())
        self.tools = [_as_served(each, served) for each in chosen]
        writers = [tool.name for tool in self.tools if tool.mutates or not _says_it_reads(served[tool.name])]
        if writers and fresh is None and not server.command:
            raise UserError(
                f"{writers[0]} does not say that it only reads, and a server at a URL cannot be restarted, "
                "so episodes would meet each other's changes. Give mcp the command that starts the server. "
                "If each session has a state of its own, or there is none, add --set mcp_fresh=true."
            )
        self.fresh = bool(writers) if fresh is None else fresh
        self.settings = {"mcp": _identity(server), "fresh": self.fresh}

    async def open(self, timeout: float) -> Session:
        return McpSession(self, timeout)

    def connection(self) -> Connection:
        if not self._connections or self.fresh or self._connections[-1].closing:
            self._connections.append(Connection(self._server))
        return self._connections[-1]

    def close(self) -> None:
        wait([each.close() for each in self._connections])
        self._connections.clear()

    def _list(self) -> list[Declared]:
        """The connection is closed again, since nothing closes an environment whose study is then refused."""
        try:
            return [Declared.model_validate(each) for each in self.connection().tools()]
        except (ServerGone, MCPError, TimeoutError) as error:
            cure = (
                "Check that the command runs by itself. It is not given to a shell."
                if self._server.command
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
            # A call that blocks the whole server would cost every later one.
            if not await connection.answers():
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


def _says_it_reads(tool: Declared) -> bool:
    return (tool.annotations or {}).get("readOnlyHint") is True


def _as_served(chosen: Declared, served: Mapping[str, Declared]) -> Tool:
    """What tools.json says of a tool replaces what the server says, but for the parameters."""
    if chosen.name not in served:
        raise unknown("MCP tool in tools.json", chosen.name, served)
    changes = chosen.model_dump(exclude_defaults=True, exclude={"parameters"})
    return served[chosen.name].model_copy(update=changes).tool()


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
    labels = (getattr(block, name, None) for name in ("uri", "name", "description"))
    return " ".join(map(str, filter(None, labels))) or "[content that is not text]"


def _identity(server: Server) -> list[str]:
    """A source file counts by its content, and the program by its name: moving either changes no arm."""
    words = []
    for place, word in enumerate(server.command):
        path = (server.folder or Path()) / word
        is_source = path.suffix in _SOURCE_SUFFIXES and path.is_file()
        words.append(content_hash(path) if is_source else word if place else path.name)
    return words or [server.text]
