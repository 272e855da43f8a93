"""Let a `ChatLog` watch an `openai` client.

It listens at the HTTP layer, so `create`, `parse`, `stream`, `with_raw_response` and `with_options` all
record, and each returns just what it always does.
"""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

from ..credentials import note_key
from ..errors import UserError, log
from ..wire.formats import wire_at
from ..wire.response import Lines, event_in, object_in
from .chat_log import ChatLog
from .exchange import Exchange

Client = TypeVar("Client")


def tap(client: Client, chat_log: ChatLog) -> Client:
    """A copy of the client, of the same class and on the same connections. Closing it leaves those open."""
    theirs: Any = client
    if not hasattr(theirs, "with_options") or not hasattr(theirs, "chat"):
        raise UserError(f"Cannot record a {type(client).__name__}. Pass an openai.OpenAI or AsyncOpenAI.")
    if isinstance(theirs.api_key, str):
        note_key(theirs.api_key)
    # Start from the untapped connection, so that `client = episode.wrap(client)` in a loop does not pile up.
    inner = getattr(theirs._client, "untapped", theirs._client)

    def send(request: Any, **options: Any) -> Any:
        listener = _listen(request, chat_log)
        response = inner.send(request, **options)
        return listener.follow(response) if listener else response

    async def send_async(request: Any, **options: Any) -> Any:
        listener = _listen(request, chat_log)
        response = await inner.send(request, **options)
        return listener.follow(response) if listener else response

    http = keep_open(copy.copy(inner))
    http.untapped = inner
    http.send = send_async if inspect.iscoroutinefunction(inner.send) else send
    return theirs.with_options(http_client=http)


def keep_open(http: Any) -> Any:
    """An HTTP client whose connections are another's, so that closing it does nothing."""

    async def stay_open() -> None: ...

    http.close, http.aclose = lambda: None, stay_open
    return http


class _Listener:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._is_stream = False
        self._lines, self._body = Lines(), bytearray()

    def follow(self, response: Any) -> Any:
        if not response.is_success:
            return response
        self._is_stream = "event-stream" in response.headers.get("content-type", "")
        if response.is_closed:
            self._hear(response.content, last=True)
            return response
        read, read_async = response.iter_bytes, response.aiter_bytes

        def iter_bytes(*args: Any, **options: Any) -> Iterator[bytes]:
            del response.iter_bytes  # A body is heard once, however often it is read.
            for block in read(*args, **options):
                self._hear(block)
                yield block
            self._hear(b"", last=True)

        async def aiter_bytes(*args: Any, **options: Any) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            async for block in read_async(*args, **options):
                self._hear(block)
                yield block
            self._hear(b"", last=True)

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
        return response

    def _hear(self, block: bytes, *, last: bool = False) -> None:
        if self._is_stream:
            for line in self._lines.add(block, last=last):
                self._exchange.receive(event_in(line))
        else:
            self._body += block
            if last:
                self._exchange.receive(object_in(bytes(self._body)))


def _listen(request: Any, chat_log: ChatLog) -> _Listener | None:
    """None unless the HTTP request asks for a generation."""
    for header in ("authorization", "api-key"):
        note_key(request.headers.get(header, "").rpartition(" ")[2])
    if request.method == "POST" and (wire := wire_at(request.url.path)):
        return _Listener(chat_log.begin(wire, json.loads(request.content)))
    if request.method == "POST" and request.url.path.endswith("/completions"):
        log.warning(f"Text completions are not recorded, and so neither is this call of {request.url.path}.")
    return None
