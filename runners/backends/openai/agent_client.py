"""An `openai` client for an outside agent. Its requests cross the boundary, and streams are not held up."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

import httpx2
import openai

from ....traces.capture.openai_tap import chat_body, keep_open
from ....traces.wire.chat_completions import Completion
from ..hosting import Gateway, NoReply, RawReply, RawRequest

# The body is passed on decoded, so these would describe it wrongly.
_FRAMING = ("content-encoding", "content-length", "transfer-encoding")
_END_OF_STREAM = b"\ndata: [DONE]"


class _Head(NamedTuple):
    status: int
    headers: list[tuple[str, str]]


Put = Callable[[Any], object]
"""Hands the agent a `_Head`, and then the body's blocks."""


def agent_client(http: httpx2.AsyncClient, gateway: Gateway, options: dict[str, Any], is_async: bool) -> Any:
    """`http` holds the connections, which all episodes share."""
    gateway.secrets.add(options["api_key"])
    transport = _Transport(http, gateway)
    if is_async:
        return openai.AsyncOpenAI(http_client=keep_open(httpx2.AsyncClient(transport=transport)), **options)
    return openai.OpenAI(http_client=keep_open(httpx2.Client(transport=transport)), **options)


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, http: httpx2.AsyncClient, gateway: Gateway) -> None:
        self._http, self._gateway = http, gateway

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        pieces: queue.SimpleQueue[Any] = queue.SimpleQueue()
        forwarding = self._start(request, pieces.put)

        def read() -> Iterator[Any]:
            yield from iter(pieces.get, None)
            self._gateway.wait(forwarding)

        head = next(rest := read())
        return httpx2.Response(head.status, headers=head.headers, stream=_Body(rest, forwarding))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        pieces: asyncio.Queue[Any] = asyncio.Queue()
        forwarding = self._start(
            request, partial(asyncio.get_running_loop().call_soon_threadsafe, pieces.put_nowait)
        )

        async def read() -> AsyncIterator[Any]:
            try:
                while (piece := await pieces.get()) is not None:
                    yield piece
                self._gateway.wait(forwarding)
            finally:
                forwarding.cancel()

        head = await anext(rest := read())
        return httpx2.Response(head.status, headers=head.headers, stream=_Body(rest, forwarding))

    def _start(self, request: httpx2.Request, put: Put) -> Future[None]:
        forwarding = self._gateway.start(lambda: self._forward(request, put))
        forwarding.add_done_callback(lambda _: put(None))
        return forwarding

    async def _forward(self, request: httpx2.Request, put: Put) -> None:
        if (body := chat_body(request, self._gateway.secrets)) is None:
            async with aclosing(await self._http.send(request, stream=True)) as response:
                return await _relay(response, put)
        # The agent goes on once it has a reply's end, so that waits until the reply is recorded.
        end: list[Any] = []
        with suppress(NoReply):
            send = partial(self._send, request, put, end.append)
            reply = await self._gateway.generate(RawRequest(str(request.url), body, send))
            if reply.shared and isinstance(reply, RawReply):
                end += [_Head(200, [("content-type", reply.content_type)]), reply.body.encode()]
        for piece in end:
            put(piece)

    async def _send(
        self, request: httpx2.Request, put: Put, put_last: Put, completion: Completion
    ) -> RawReply:
        async with aclosing(await self._http.send(request, stream=True)) as response:
            if not response.is_success:
                await _relay(response, put_last)
                raise NoReply
            kind, body = response.headers.get("content-type", ""), bytearray()
            is_stream = "event-stream" in kind
            put(_head(response))
            async for block in response.aiter_bytes():
                body += block
                completion.hear(block, is_stream=is_stream)
                is_last = is_stream and body[-32:].rstrip().endswith(_END_OF_STREAM)
                (put_last if is_last else put)(block)
                if is_last:
                    break
        completion.hear(b"", is_stream=is_stream, last=True)
        if completion.is_aborted or not (completion.finish_reason if is_stream else completion.answered):
            raise NoReply
        return RawReply(content_type=kind, body=body.decode(errors="replace"), **completion.usage)


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Closing it early stops the generation."""

    def __init__(self, blocks: Any, forwarding: Future[None]) -> None:
        self._blocks, self._forwarding = blocks, forwarding

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._blocks

    def close(self) -> None:
        self._forwarding.cancel()

    async def aclose(self) -> None:
        self.close()


def _head(response: httpx2.Response) -> _Head:
    headers = [(name, value) for name, value in response.headers.multi_items() if name not in _FRAMING]
    return _Head(response.status_code, headers)


async def _relay(response: httpx2.Response, put: Put) -> None:
    put(_head(response))
    async for block in response.aiter_bytes():
        put(block)
