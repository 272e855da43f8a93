"""One connection to an MCP server, which for a command is also the server's lifetime."""

import asyncio
import logging
import os
import shlex
import tempfile
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import httpx2
from anyio import create_task_group, fail_after
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult

from ....traces.errors import UserError
from ...files import refuse_credentials
from ...messages import Call
from .threads import SideLoop

TOKEN_VARIABLE = "WHYLOOP_MCP_TOKEN"

_START_S = 60
_PROBE_S = 3
_MAX_EVENT_BYTES = 2**28
_LOG_TAIL_BYTES = 400

_SIDE_LOOP = SideLoop()

# Without a handler, a server's stray print() would show as a traceback of ours.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ServerGone(Exception):
    """It ends the episode as an `error`, which a resumed run tries again."""


@dataclass(frozen=True)
class Address:
    text: str
    """A URL, or a command line."""
    folder: Path | None = None
    variables: Sequence[str] = ()

    @property
    def command(self) -> list[str]:
        """Empty for a URL."""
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
            server = StdioServerParameters(command=program, args=arguments, cwd=self.folder, env=passed)
            async with stdio_client(server, log) as streams:
                yield streams
            return
        headers = {"Authorization": f"Bearer {token}"} if (token := _token()) else {}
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
    """It lives on a loop of its own, so that it can be made and closed with or without the scheduler's."""

    def __init__(self, address: Address) -> None:
        self.closing = False
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 (closed by `_hold`)
        self._last_words = ""
        self._stop = asyncio.Event()
        self._client: Future[Client] = Future()
        self._client.set_running_or_notify_cancel()  # One waiter that gives up cancels it for no other.
        self._held = _SIDE_LOOP.start(self._hold(address))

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
        return ServerGone(message.replace(_token(), "***") if _token() else message)

    def close(self) -> Future[None]:
        """Done when the server's process has ended."""

        async def stop() -> None:
            self._stop.set()

        self.closing = True
        _SIDE_LOOP.start(stop())
        return self._held

    async def _hold(self, address: Address) -> None:
        async def serve() -> None:
            client = Client(address.transport(self._log), cache=None, validate_tool_results=False)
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
