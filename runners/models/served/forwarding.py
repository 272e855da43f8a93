"""Pass an outside agent's requests on to a server, with the real key, and its replies back as they come."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

import httpx2

from ....traces.capture.exchange import Exchange
from ....traces.errors import UserError
from ....traces.redaction import redact
from ....traces.wire.formats import CHAT, MESSAGES
from ....traces.wire.response import DONE, Json, Lines, event_in, limit_in, object_in
from ...messages import reply_from
from ..hosting import Answer, NoReply, RawReply, RawRequest, refusal
from .failures import Failure, said_in

# These describe one connection, or a body that is passed on decoded.
_FRAMING = {
    *("host", "connection", "keep-alive", "upgrade", "expect", "te", "proxy-authorization"),
    *("content-length", "content-encoding", "transfer-encoding", "accept-encoding"),
}
KEY_HEADERS = {"authorization", "x-api-key", "api-key"}
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
# A response that is read to its end leaves its connection for the next request.
_DRAINING_S = 0.05


@dataclass
class Upstream:
    http: httpx2.AsyncClient
    url: str
    """Up to and with its `/v1`."""
    key: str
    key_variable: str
    timeout: float
    api_version: str | None = None
    stand_in: str | None = None
    """If given, a request that carries another key than this keeps it."""
    _reached: bool = False
    _tells_usage: bool = True

    async def forward(self, request: RawRequest, exchange: Exchange) -> RawReply:
        body, options = request.body, request.body.get("stream_options") or {}
        # A stream of chat completions tells its tokens only when it is asked to.
        is_silent = request.wire is CHAT and body.get("stream") and "include_usage" not in options
        if asks_usage := bool(is_silent and self._tells_usage):
            body = body | {"stream_options": options | {"include_usage": True}}
        path, content = f"{request.wire.path}?{request.query}", json.dumps(body).encode()
        try:
            async with aclosing(await self._send("POST", path, request.headers, content)) as response:
                if response.is_success:
                    return await self._read(response, request, exchange, hides_usage=asks_usage)
                answer = await self._answer(response)
        except httpx2.HTTPError as error:
            raise self._lost(error) from None
        failure = Failure(
            said_in(object_in(answer.body), answer.body.decode(errors="replace")), answer.status
        )
        if asks_usage and failure.is_refusal and failure.names(["stream_options", "include_usage"]):
            self._tells_usage = False
            return await self.forward(request, exchange)
        if answer.status == 404 and request.wire is not CHAT:
            raise NoReply(answer, self._not_spoken(request, failure))
        raise NoReply(answer, failure.meaning(self.url, self.key_variable))

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        try:
            async with aclosing(await self._send(method, path, headers, body)) as response:
                return await self._answer(response)
        except httpx2.HTTPError as error:
            return self._lost(error).answer

    async def _send(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> httpx2.Response:
        path, _, query = path.partition("?")
        sent = {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING}
        own = {sent[name].rpartition(" ")[2] for name in KEY_HEADERS & sent.keys()}
        if self.stand_in is None or self.stand_in in own:
            is_anthropic = path.startswith(MESSAGES.path) or "anthropic-version" in sent
            names = (
                ["x-api-key"] if is_anthropic else ["authorization", *["api-key"] * bool(self.api_version)]
            )
            sent = {name: value for name, value in sent.items() if name not in KEY_HEADERS}
            sent |= {name: "Bearer " * (name == "authorization") + self.key for name in names if self.key}
        if self.api_version:
            query = urlencode(dict(parse_qsl(query)) | {"api-version": self.api_version})
        url = f"{self.url}{path}?{query}".removesuffix("?")
        request = self.http.build_request(method, url, headers=sent, content=body, timeout=self.timeout)
        response = await self.http.send(request, stream=True)
        self._reached = True
        return response

    async def _answer(self, response: httpx2.Response) -> Answer:
        """A server that refuses a key may quote it."""
        body = await response.aread()
        if not response.is_success:
            body = self._redacted(response.text).encode()
        headers = {name: value for name, value in response.headers.items() if name not in _FRAMING}
        return Answer(response.status_code, headers, body)

    async def _read(
        self, response: httpx2.Response, request: RawRequest, exchange: Exchange, *, hides_usage: bool
    ) -> RawReply:
        kind, heard = response.headers.get("content-type", ""), exchange.response
        if is_stream := "event-stream" in kind:
            body, last = await self._stream(response.aiter_bytes(), request, exchange, hides_usage)
        else:
            body = self._redacted((await response.aread()).decode(errors="replace"))
            exchange.receive(last := object_in(body))
        if exchange.abort or not (heard.finish_reason if is_stream else heard.answered):
            told = f"the server ended the reply with {exchange.abort}." if exchange.abort else None
            failure = Failure(told or said_in(last, "the response ended before the reply did."))
            answer = Answer(200, {"content-type": kind}, body.encode())
            raise NoReply(answer, failure.meaning(self.url, self.key_variable))
        is_cut = heard.ending(limit_in(request.body)) == "cut"
        reply = reply_from(heard.message, truncated=is_cut, **heard.usage)
        return RawReply(**vars(reply), content_type=kind, body=body)

    async def _stream(
        self, blocks: AsyncIterator[bytes], request: RawRequest, exchange: Exchange, hides_usage: bool
    ) -> tuple[str, Json | None]:
        """The body and its last event. An agent goes on once it has the end, so that is not relayed."""
        lines, body, last, has_ended = Lines(), [], None, False
        while not has_ended:
            block, relayed = await anext(blocks, None), len(body)
            has_ended = block is None
            for line in map(self._redacted, lines.add(block or b"", last=has_ended)):
                exchange.receive(event := event_in(line))
                last = event or last
                has_ended |= line.startswith(DONE) or bool(event and event.get("type") in _LAST_EVENTS)
                if not (hides_usage and event and event.get("usage") and not event.get("choices")):
                    body.append(line)
            if request.relay and not has_ended and (fresh := "".join(body[relayed:])):
                await request.relay(fresh)
        with suppress(TimeoutError, httpx2.HTTPError):
            async with asyncio.timeout(_DRAINING_S):
                async for _ in blocks:
                    pass
        whole = "".join(body)
        return whole if whole.endswith(("\n\n", "\n\r\n")) else f"{whole}\n", last

    def _lost(self, error: httpx2.HTTPError) -> NoReply:
        is_down = "Connect" in type(error).__name__ and not self._reached
        failure = Failure(self._redacted(f"{type(error).__name__}: {error}"), unreachable=is_down)
        meaning = failure.meaning(self.url, self.key_variable)
        return NoReply(refusal(502, str(meaning), final=is_down), meaning)

    def _not_spoken(self, request: RawRequest, failure: Failure) -> UserError:
        return UserError(
            f"The agent speaks {request.format}, and {self.url}{request.wire.path} answered 404: "
            f"{failure.quoted} Check the model's name and the URL. Requests are not translated, so the "
            "server has to speak the agent's format."
        )

    def _redacted(self, text: str) -> str:
        return redact(text, [self.key])
