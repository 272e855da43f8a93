"""Pass an outside agent's requests on to a server, with the real key, and its replies back as they come."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

import httpx2

from ....schema.messages import HttpResponse, Reply
from ....traces.capture.exchange import Exchange
from ....traces.credentials import masked, note_key
from ....traces.errors import UserError
from ....traces.wire.formats import CHAT, MESSAGES
from ....traces.wire.response import DONE, Json, Lines, event_in, limit_in, object_in
from ...messages import HttpRequest, Request
from ..base import OnText, Settings
from ..hosting import NoModel, NoReply, refusal
from . import endpoint_of
from .connection import bounding
from .failures import Failure, said_in
from .server import BEARER_VARIABLE

# These describe one connection, or a body that is passed on decoded.
_FRAMING = {
    "host",
    "connection",
    "keep-alive",
    "upgrade",
    "expect",
    "te",
    "proxy-authorization",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "accept-encoding",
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

    async def forward(self, request: HttpRequest) -> Reply:
        body, options = request.body, request.body.get("stream_options") or {}
        # A stream of chat completions tells its tokens only when it is asked to.
        is_silent = request.wire is CHAT and body.get("stream") and "include_usage" not in options
        if asks_usage := bool(is_silent and self._tells_usage):
            body = body | {"stream_options": options | {"include_usage": True}}
        path, content = f"{request.wire.path}?{request.query}", json.dumps(body).encode()
        try:
            async with aclosing(await self._send("POST", path, request.headers, content)) as response:
                if response.is_success:
                    return await self._read(response, request, hides_usage=asks_usage)
                answer = await self._answer(response)
        except httpx2.HTTPError as error:
            raise self._lost(error) from None
        failure = Failure(said_in(object_in(answer.body), answer.body), answer.status)
        if asks_usage and failure.is_refusal and failure.names(["stream_options", "include_usage"]):
            self._tells_usage = False
            return await self.forward(request)
        if answer.status == 404 and request.wire is not CHAT:
            raise NoReply(answer, self._not_spoken(request, failure))
        raise NoReply(answer, failure.meaning(self.url, self.key_variable))

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        try:
            async with aclosing(await self._send(method, path, headers, body)) as response:
                return await self._answer(response)
        except httpx2.HTTPError as error:
            return self._lost(error).response

    async def _send(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> httpx2.Response:
        path, _, query = path.partition("?")
        sent = {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING}
        own = {sent[name].rpartition(" ")[2] for name in KEY_HEADERS & sent.keys()}
        if self.stand_in is None or self.stand_in in own:
            is_anthropic = path.startswith(MESSAGES.path) or "anthropic-version" in sent
            sent = {name: value for name, value in sent.items() if name not in KEY_HEADERS}
            if self.key and is_anthropic and self.key_variable != BEARER_VARIABLE:
                sent["x-api-key"] = self.key
            elif self.key:
                sent["authorization"] = f"Bearer {self.key}"
                if self.api_version:
                    sent["api-key"] = self.key
        if self.api_version:
            query = urlencode(dict(parse_qsl(query)) | {"api-version": self.api_version})
        url = f"{self.url}{path}?{query}".removesuffix("?")
        request = self.http.build_request(method, url, headers=sent, content=body, timeout=self.timeout)
        response = await self.http.send(request, stream=True)
        self._reached = True
        return response

    async def _answer(self, response: httpx2.Response) -> HttpResponse:
        """A server that refuses a key may quote it."""
        body = (await response.aread()).decode(errors="surrogateescape")  # It may be no text at all.
        if not response.is_success:
            body = masked(response.text)
        headers = {name: value for name, value in response.headers.items() if name not in _FRAMING}
        return HttpResponse(response.status_code, headers, body)

    async def _read(self, response: httpx2.Response, request: HttpRequest, *, hides_usage: bool) -> Reply:
        exchange = request.exchange
        assert exchange
        kind, heard = response.headers.get("content-type", ""), exchange.response
        if is_stream := "event-stream" in kind:
            body, last = await self._stream(response.aiter_bytes(), request, exchange, hides_usage)
        else:
            body = (await response.aread()).decode(errors="replace")
            last = object_in(body)
            exchange.receive(last)
        answer = HttpResponse(200, {"content-type": kind}, body)
        if exchange.abort or not (heard.finish_reason if is_stream else heard.answered):
            told = f"the server ended the reply with {exchange.abort}." if exchange.abort else None
            failure = Failure(told or said_in(last, "the response ended before the reply did."))
            raise NoReply(answer, failure.meaning(self.url, self.key_variable))
        is_cut = heard.ending(limit_in(request.body)) == "cut"
        seconds = time.monotonic() - exchange.began
        # A request on the side may name another model than the arm's.
        bills = [each | {"model": each.get("model") or request.body.get("model")} for each in heard.bills]
        return Reply.of(
            heard.message, truncated=is_cut, seconds=seconds, http=answer, bills=bills, **heard.usage
        )

    async def _stream(
        self, blocks: AsyncIterator[bytes], request: HttpRequest, exchange: Exchange, hides_usage: bool
    ) -> tuple[str, Json | None]:
        """Return the body and its last event. An agent goes on once it has the end, so that is held back."""
        lines, body, last, has_ended = Lines(), [], None, False
        while not has_ended:
            block, relayed = await anext(blocks, None), len(body)
            has_ended = block is None
            for line in lines.add(block or b"", last=has_ended):
                event = event_in(line)
                exchange.receive(event)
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
        failure = Failure(masked(f"{type(error).__name__}: {error}"), unreachable=is_down)
        meaning = failure.meaning(self.url, self.key_variable)
        return NoReply(refusal(502, str(meaning), final=is_down), meaning)

    def _not_spoken(self, request: HttpRequest, failure: Failure) -> UserError:
        return UserError(
            f"The agent speaks {request.wire.format}, and {self.url}{request.wire.path} answered 404: "
            f"{failure.quoted} Check the model's name and the URL. Requests are translated only for a model "
            "that is named with openai:, openai-responses: or anthropic:."
        )


class OwnServers(NoModel):
    """The servers that a program would use by itself, with the models that it names."""

    def __init__(self, stand_in: str) -> None:
        """The program has `stand_in` for the keys that we hold."""
        super().__init__()
        self._stand_in = stand_in
        self._http = httpx2.AsyncClient(event_hooks={"response": [bounding(Settings().reply_timeout)]})
        openai = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        anthropic = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        self._openai = self._upstream(openai or "https://api.openai.com/v1", "OPENAI_API_KEY")
        self._anthropic = self._upstream(
            f"{anthropic.rstrip('/').removesuffix('/v1')}/v1", "ANTHROPIC_API_KEY"
        )
        self.hidden = [each.key_variable for each in (self._openai, self._anthropic) if each.key]

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        assert request.http
        return await self._for(request.http.wire is MESSAGES, request.http.headers).forward(request.http)

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        return await self._for("anthropic-version" in headers, headers).pass_on(method, path, headers, body)

    async def close(self) -> None:
        await self._http.aclose()

    def _upstream(self, url: str, key_variable: str) -> Upstream:
        endpoint, key = endpoint_of("record:own", url, key_variable), os.environ.get(key_variable, "").strip()
        timeout = 2 * Settings().timeout  # As long as the SDKs wait.
        return Upstream(
            self._http, endpoint.url, key, key_variable, timeout, endpoint.api_version, self._stand_in
        )

    def _for(self, is_anthropic: bool, headers: Mapping[str, str]) -> Upstream:
        for name in KEY_HEADERS:
            note_key(headers.get(name, "").rpartition(" ")[2])
        return self._anthropic if is_anthropic else self._openai
