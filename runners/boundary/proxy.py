"""A server on loopback, at which outside agents find their model. Each episode has a secret address."""

import asyncio
import json
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from ...schema.messages import HttpResponse
from ...traces.errors import log
from ...traces.wire.anthropic_messages import Threads
from ...traces.wire.formats import MESSAGES, Wire, wire_at
from ...traces.wire.response import STREAM, object_in
from ..messages import HttpRequest, Request
from ..models.hosting import AgentHost, NoReply, refusal
from .alias import Alias
from .supervisor import Supervisor

_COUNTING = ("/count_tokens", "/input_tokens")
_LARGEST_REQUEST = 256 << 20
# An agent that hangs up sooner than this was not kept waiting by the server.
_PATIENCE_S = 10
# An agent that leaves a request sooner than this never meant to wait for it, even in a queue.
_LEAST_PATIENCE_S = 0.4
# A shorter input may be in any text by chance.
_SHORTEST_TELLING = 20
# Anthropic's SDK adds a /v1 of its own to the one that OpenAI's needs.
_PATH = re.compile(r"/([^/]*)(?:/+v1(?=/))*(.*)")


@dataclass(eq=False)
class _Wait:
    """A request for a generation of which the agent has heard nothing."""

    may_be_queued: bool
    """Another episode was being played meanwhile."""
    began: float = field(default_factory=time.monotonic)
    hung_up_at: float | None = None
    is_overtaken: bool = False
    """Another of the agent's requests has been answered meanwhile."""

    @property
    def seconds(self) -> float:
        return (self.hung_up_at or time.monotonic()) - self.began


@dataclass(eq=False)
class Route:
    """Where one episode's agent sends its requests."""

    host: AgentHost
    generate: Callable[[Request], Awaitable[HttpResponse]]
    pass_on: Callable[[str, str, Mapping[str, str], bytes], Awaitable[HttpResponse]]
    supervisor: Supervisor
    input: str = ""
    """The task's input tells the episode's own requests from another's."""
    seed: int = 0
    model_for: Callable[[str], str] = lambda asked: asked
    """Gives the model that is sent in place of one that the agent names."""
    alias: Alias | None = None
    """The model sees this in place of the name of a command's folder."""
    was_reached: bool = False
    may_mix: bool = False
    """The agent shares a process with those of other episodes, and so may share a client."""
    may_have_strayed: bool = False
    """A request came under the wrong address while it was open, and it may have been this agent's."""
    url: str = ""
    fault: Exception | None = None
    """Why the latest request for a generation got none, or a later one to `failed_path` failed."""
    failed_path: str | None = None
    requests: int = 0
    threads: Threads = field(default_factory=Threads)
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)
    waits: list[_Wait] = field(default_factory=list)

    def answered(self, wait: _Wait) -> None:
        """Forget this wait, and those that the agent gave up before it got this answer."""
        self.waits = [each for each in self.waits if each is not wait and each.hung_up_at is None]
        for each in self.waits:
            each.is_overtaken = True

    def queueing(self, *, has_answered: bool) -> TimeoutError | None:
        """Return the fault, if the agent has ended by giving up on a request that may have been queued."""
        for wait in self.waits:
            # An agent that has what it needs may leave a request on the side, such as one for a title.
            is_spare = has_answered and wait.is_overtaken
            if wait.may_be_queued and wait.seconds > _LEAST_PATIENCE_S and not is_spare:
                return TimeoutError(
                    f"The agent hung up after {wait.seconds:.1f} s on a request that may have been queued "
                    "behind other episodes. Give it a longer timeout, or add --concurrency 1."
                )
        return None


class Proxy:
    def __init__(self) -> None:
        self._open: dict[str, Route] = {}
        self._finished: set[str] = set()
        self._warned: set[str] = set()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listening = asyncio.ensure_future(
            asyncio.get_running_loop().create_server(self._server, sock=self._socket, backlog=1024)
        )

    @asynccontextmanager
    async def serving(self, route: Route) -> AsyncIterator[Route]:
        """Open a route for a while. When it closes, the requests that are under way end."""
        secret = secrets.token_hex(16)
        route.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{secret}"
        for other in self._open.values():
            for wait in other.waits:
                wait.may_be_queued |= wait.hung_up_at is None
        self._open[secret] = route
        try:
            yield route
        finally:
            del self._open[secret]
            if not route.supervisor.outcome:  # An agent that was stopped may well ask once more.
                self._finished.add(secret)
            for handler in route.handlers:
                handler.cancel()
            await asyncio.gather(*route.handlers, return_exceptions=True)

    async def aclose(self) -> None:
        (await self._listening).close()
        self._server.pre_shutdown()
        await self._server.shutdown(timeout=1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        parts = _PATH.fullmatch(request.path)
        secret, path = parts.groups() if parts else ("", "")
        if secret in self._finished:
            self._note_stray("an episode that had finished")
        if (route := self._open.get(secret)) is None or route.supervisor.outcome:
            return _response(_GONE)
        handler = asyncio.create_task(self._serve(request, route, path))
        route.handlers.add(handler)
        handler.add_done_callback(route.handlers.discard)
        try:
            await asyncio.wait([handler])
        finally:
            handler.cancel()  # The agent may have hung up.
        if handler.cancelled() and request.writer.output_size and request.transport:
            request.transport.close()
        return _response(_GONE) if handler.cancelled() else handler.result()

    async def _serve(self, request: web.BaseRequest, route: Route, path: str) -> web.StreamResponse:
        route.was_reached = True
        if request.headers.get("upgrade"):
            return _response(refusal(426, "The proxy speaks HTTP alone, and no WebSocket."))
        if request.headers.get("expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content = await request.clone(client_max_size=_LARGEST_REQUEST).read()
        if route.alias:
            content = route.alias.hide(content)
        if request.method == "POST" and (wire := wire_at(path)):
            if (body := object_in(content)) is None:
                return _response(refusal(400, "The body of the request is not a JSON object."))
            return await self._generate(request, route, wire, body)
        if ".." in path:
            return _response(refusal(404, f"There is nothing at {path}."))
        if path.endswith(_COUNTING) and (body := object_in(content)):
            content = json.dumps(body | {"model": route.model_for(str(body.get("model") or ""))}).encode()
        elif request.method == "POST":
            self._warn(f"The agent's requests to {path} are passed on, and are not among its steps.")
        path = f"{path}?{request.rel_url.raw_query_string}"
        try:
            with route.supervisor.requesting(is_generation=False):
                answer = await route.pass_on(request.method, path, request.headers, content)
            if route.failed_path == path:
                route.fault = route.failed_path = None
        except NoReply as refused:
            route.fault, route.failed_path, answer = refused.meaning, path, refused.response
        return _response(answer)

    async def _generate(
        self, request: web.BaseRequest, route: Route, wire: Wire, body: dict[str, Any]
    ) -> web.StreamResponse:
        stream, relayed = web.StreamResponse(headers={"content-type": STREAM}), 0
        wait = _Wait(may_be_queued=len(self._open) > 1)
        restore = route.alias.restorer() if route.alias else str

        async def relay(text: str) -> None:
            nonlocal relayed
            route.answered(wait)
            with suppress(ConnectionError):  # The handler is about to be cancelled.
                await stream.prepare(request)
                data = restore(text).encode()
                await stream.write(data)
                relayed += len(data)

        headers = {name.lower(): value for name, value in request.headers.items()}
        unfolded = route.threads.unfolded(body) if wire is MESSAGES else None
        http = HttpRequest(wire, unfolded or body, headers, request.rel_url.raw_query_string, relay)
        asked = Request.read(http, seed=route.seed + route.requests + 1)
        if route.may_mix and self._is_foreign(route, asked):
            self._note_stray("another task's episode")
            return _response(refusal(409, f"This is the address of another episode. {_KEPT_CLIENT}"))
        route.requests += 1
        route.waits.append(wait)
        try:
            with route.supervisor.requesting():
                answer = await route.generate(asked)
            route.fault = None
            if unfolded:
                route.threads.hold(unfolded, answer.body)
        except NoReply as refused:
            route.fault, answer = refused.meaning, refused.response
        except asyncio.CancelledError:
            wait.hung_up_at = time.monotonic()
            if not relayed and wait.seconds > _PATIENCE_S:
                route.fault = TimeoutError(f"The agent waited {wait.seconds:.0f} s for a reply, and hung up.")
            raise
        except Exception as error:  # Ours, and so never the agent's.
            route.fault, answer = error, refusal(500, str(error))
        route.answered(wait)
        if route.alias:
            answer = answer._replace(body=route.alias.restorer()(answer.body))
        if not stream.prepared:
            return _response(answer)
        with suppress(ConnectionError):
            if answer.status == 200:
                await stream.write_eof(answer.body.encode(errors="surrogateescape")[relayed:])
            elif request.transport:  # The agent has to see that the stream broke.
                request.transport.close()
        return stream

    def _is_foreign(self, route: Route, request: Request) -> bool:
        """Whether a request lacks this task's input, and has that of an episode which has asked nothing."""
        silent = {each.input for each in self._open.values() if not each.requests} - {route.input, ""}
        if not silent or any(_holds(each.text or "", route.input) for each in request.messages):
            return False
        said = [each.text or "" for each in request.messages if each.role == "user"]
        return any(_holds(text, other) for text in said for other in silent)

    def _note_stray(self, under: str) -> None:
        self._warn(f"A request came under {under}, and was refused. {_KEPT_CLIENT}")
        for route in self._open.values():
            route.may_have_strayed = route.may_mix

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


_KEPT_CLIENT = "An agent has to make its client anew in each episode, from task.base_url."
_GONE = refusal(410, f"No episode is being played at this address. {_KEPT_CLIENT}")


def _holds(text: str, given: str) -> bool:
    return given.strip() in text if len(given) >= _SHORTEST_TELLING else given == text


def _response(answer: HttpResponse) -> web.Response:
    return web.Response(
        status=answer.status, headers=answer.headers, body=answer.body.encode(errors="surrogateescape")
    )
