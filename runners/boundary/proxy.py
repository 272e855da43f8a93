"""A server on loopback, at which outside agents find their model. Each episode has a secret address."""

import asyncio
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from ...traces.capture.exchange import MISSHAPEN
from ...traces.errors import log
from ...traces.wire.formats import MESSAGES, Wire, wire_at
from ...traces.wire.response import STREAM, object_in
from ...traces.wire.threads import Threads
from ..messages import Reply
from ..models.hosting import AgentHost, Answer, NoReply, RawReply, RawRequest, refusal
from .supervisor import Supervisor

OWN_MODEL = "x-whyloop-own-model"
"""A request with this header keeps the model that it names."""

_LARGEST_REQUEST = 256 << 20
# An agent that hangs up sooner than this was not kept waiting by the server.
_PATIENCE_S = 10
# A shorter input may be in any text by chance.
_SHORTEST_TELLING = 20
# Anthropic's SDK adds a /v1 of its own to the one that OpenAI's needs.
_PATH = re.compile(r"/([^/]*)(?:/+v1(?=/))*(.*)")


@dataclass(eq=False)
class Address:
    """Where one episode's agent sends its requests."""

    host: AgentHost
    generate: Callable[[RawRequest], Awaitable[Reply]]
    supervisor: Supervisor
    input: str = ""
    """The task's, by which another episode's requests are told from its own."""
    seed: int = 0
    may_mix: bool = False
    """Its agent shares a process with those of other episodes, and so may share a client."""
    url: str = ""
    fault: Exception | None = None
    """Why its latest request for a generation got none."""
    requests: int = 0
    threads: Threads = field(default_factory=Threads)
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)


class Proxy:
    def __init__(self) -> None:
        self._open: dict[str, Address] = {}
        self._finished: set[str] = set()
        self._warned: set[str] = set()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listening = asyncio.ensure_future(
            asyncio.get_running_loop().create_server(self._server, sock=self._socket, backlog=1024)
        )

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[Address]:
        """When it ends, so do the requests that are under way."""
        secret = secrets.token_hex(16)
        address.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{secret}"
        self._open[secret] = address
        try:
            yield address
        finally:
            del self._open[secret]
            if not address.supervisor.outcome:  # An agent that was stopped may well ask once more.
                self._finished.add(secret)
            for handler in address.handlers:
                handler.cancel()
            await asyncio.gather(*address.handlers, return_exceptions=True)

    async def aclose(self) -> None:
        (await self._listening).close()
        self._server.pre_shutdown()
        await self._server.shutdown(timeout=1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        parts = _PATH.fullmatch(request.path)
        secret, path = parts.groups() if parts else ("", "")
        if secret in self._finished:
            self._warn(f"A request came under an episode that had finished, and was refused. {_KEPT_CLIENT}")
        if (address := self._open.get(secret)) is None or address.supervisor.outcome:
            return _response(_GONE)
        address.handlers.add(handler := asyncio.create_task(self._serve(request, address, path)))
        handler.add_done_callback(address.handlers.discard)
        try:
            await asyncio.wait([handler])
        finally:
            handler.cancel()  # The agent may have hung up.
        if handler.cancelled() and request.writer.output_size and request.transport:
            request.transport.close()
        return _response(_GONE) if handler.cancelled() else handler.result()

    async def _serve(self, request: web.BaseRequest, address: Address, path: str) -> web.StreamResponse:
        if request.headers.get("upgrade"):
            return _response(refusal(426, "The proxy speaks HTTP alone, and no WebSocket."))
        if request.headers.get("expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content = await request.clone(client_max_size=_LARGEST_REQUEST).read()
        if request.method == "POST" and (wire := wire_at(path)):
            if (body := object_in(content)) is None:
                return _response(refusal(400, "The body of the request is not a JSON object."))
            if address.may_mix and self._is_foreign(address, wire, body):
                self._warn(f"A request came under another task's episode, and was refused. {_KEPT_CLIENT}")
                return _response(refusal(409, f"This is the address of another episode. {_KEPT_CLIENT}"))
            address.requests += 1
            return await self._generate(request, address, wire, body)
        if ".." in path:
            return _response(refusal(404, f"There is nothing at {path}."))
        if request.method == "POST" and not path.endswith("/count_tokens"):
            self._warn(f"The agent's requests to {path} are passed on, and neither recorded nor priced.")
        path = f"{path}?{request.rel_url.raw_query_string}"
        return _response(await address.host.pass_on(request.method, path, request.headers, content))

    async def _generate(
        self, request: web.BaseRequest, address: Address, wire: Wire, body: dict[str, Any]
    ) -> web.StreamResponse:
        stream, relayed = web.StreamResponse(headers={"content-type": STREAM}), 0

        async def relay(text: str) -> None:
            nonlocal relayed
            with suppress(ConnectionError):  # The handler is about to be cancelled.
                await stream.prepare(request)
                await stream.write(data := text.encode())
                relayed += len(data)

        headers = {name.lower(): value for name, value in request.headers.items()}
        if headers.pop(OWN_MODEL, None) is None and address.host.model:
            body["model"] = address.host.model
        unfolded = address.threads.unfolded(body) if wire is MESSAGES else None
        query = request.rel_url.raw_query_string
        raw = RawRequest(
            wire.format, unfolded or body, headers, query, address.seed + address.requests, relay
        )
        began = time.monotonic()
        try:
            reply = await address.generate(raw)
            assert isinstance(reply, RawReply)
            if unfolded:
                address.threads.hold(unfolded, reply.body)
            address.fault, answer = (
                None,
                Answer(200, {"content-type": reply.content_type}, reply.body.encode()),
            )
        except NoReply as refused:
            address.fault, answer = refused.meaning, refused.answer
        except asyncio.CancelledError:
            if not relayed and (waited := time.monotonic() - began) > _PATIENCE_S:
                address.fault = TimeoutError(f"The agent waited {waited:.0f} s for a reply, and hung up.")
            raise
        except Exception as error:  # Ours, and so never the agent's.
            address.fault, answer = error, refusal(500, str(error))
        if not stream.prepared:
            return _response(answer)
        with suppress(ConnectionError):
            if answer.status == 200:
                await stream.write_eof(answer.body[relayed:])
            elif request.transport:  # The agent has to see that the stream broke.
                request.transport.close()
        return stream

    def _is_foreign(self, address: Address, wire: Wire, body: dict[str, Any]) -> bool:
        """It lacks this task's input, and has that of an episode whose own address has heard nothing."""
        silent = {each.input for each in self._open.values() if not each.requests} - {address.input, ""}
        with suppress(*MISSHAPEN):
            messages = wire.read_request(body) if silent else []
            said = [each.text or "" for each in messages if each.role == "user"]
            if not any(_holds(each.text or "", address.input) for each in messages):
                return any(_holds(text, other) for text in said for other in silent)
        return False

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


_KEPT_CLIENT = "An agent has to make its client anew in each episode, from task.base_url."
_GONE = refusal(410, f"No episode is being played at this address. {_KEPT_CLIENT}")


def _holds(text: str, given: str) -> bool:
    return given.strip() in text if len(given) >= _SHORTEST_TELLING else given == text


def _response(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)
