"""Send an outside agent's request as it is, or translated if the server does not speak its format."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

import httpx2

from ....schema.messages import HttpResponse, Reply
from ....traces.errors import UserError
from ....traces.wire.formats import MESSAGES, Wire
from ....traces.wire.response import JSON, object_in
from ...messages import ContextOverflow, HttpRequest
from ..hosting import NoReply, refusal
from ..translation import COUNT_TOKENS, Translation, Translator, overflow
from ..translation.writing import has_broken_arguments
from .failures import RejectedCall, ServerError
from .forwarding import Upstream

# A gateway may ask for a key before it looks at the path, and each format has its own header for that.
_NOT_SPOKEN = (401, 403, 404, 405, 501)
_ASKING_S = 10


def _is_unknown_path(response: HttpResponse, http: HttpRequest) -> bool:
    """Some servers answer any path with a 200, and with JSON that is no reply in its format."""
    if response.status == 200 and http.exchange:
        return object_in(response.body) is not None and not http.exchange.response.answered
    return response.status in _NOT_SPOKEN


class Relay:
    def __init__(
        self,
        model: str,
        wire: Wire,
        upstream: Callable[[httpx2.AsyncClient], Upstream],
        generate: Callable[[Translation], Awaitable[Reply]],
    ) -> None:
        """`wire` is the format that the model's name promises. Its server may well speak the others too."""
        self._model, self._wire, self._upstream, self._generate = model, wire, upstream, generate
        self._translator = Translator(model, wire)
        self._speaks = {wire: True}
        self._probed: dict[Wire, bool] = {}
        self._probing = asyncio.Lock()

    async def generate(self, http: HttpRequest, upstream: Upstream) -> Reply:
        if self._speaks.get(http.wire, True):
            try:
                reply = await upstream.forward(http)
            except NoReply as refused:
                if self._speaks.get(http.wire) or not _is_unknown_path(refused.response, http):
                    raise
            else:
                self._speaks[http.wire] = True
                return reply
        reply = await self._translated(http)
        # Only now is it sure that the format was refused, and not the key or the name of a model.
        self._speaks.setdefault(http.wire, False)
        return reply

    async def check(self, http: HttpRequest) -> None:
        """The model is not open yet, so its server is asked whether it knows the format, if that matters."""
        wire = http.wire
        if self._speaks.get(wire, self._probed.get(wire)) or not self._translator.has_news(http):
            return
        async with self._probing:
            if wire not in self._probed:
                self._probed[wire] = await self._may_speak(wire)
        if not self._speaks.get(wire, self._probed[wire]):
            self._translator.check(http)

    async def pass_on(
        self, upstream: Upstream, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> HttpResponse:
        response = await upstream.pass_on(method, path, headers, body)
        is_count = path.partition("?")[0] == COUNT_TOKENS
        if is_count and response.status in _NOT_SPOKEN and not self._speaks.get(MESSAGES):
            return self._translator.estimate(body)
        return response

    async def _may_speak(self, wire: Wire) -> bool:
        """An empty request costs nothing. A server that knows its path finds fault with its body."""
        async with httpx2.AsyncClient() as client:
            upstream = replace(self._upstream(client), timeout=_ASKING_S)
            response = await upstream.pass_on("POST", wire.path, {"content-type": JSON}, b"{}")
        is_excuse = response.status == 200 and "error" in (object_in(response.body) or {})
        return response.status not in _NOT_SPOKEN and not is_excuse

    async def _translated(self, http: HttpRequest) -> Reply:
        translation = self._translator.translate(http)
        model = http.body.get("model")
        try:
            reply = await self._generate(translation)
        except ContextOverflow:
            raise overflow() from None
        except UserError as error:
            # A server of another format hardly has the model of a request on the side. The arm's stands in.
            raise NoReply(refusal(400 if model == self._model else 404, str(error)), error) from None
        except ServerError as error:
            raise NoReply(refusal(502, str(error)), error) from None  # It has been tried again already.
        finally:
            if http.exchange:
                http.exchange.ended = time.monotonic()
        for call in reply.calls:
            # With empty arguments in place of broken ones, the agent would run a call that nobody made.
            is_unfit = call.name is None or (http.wire is MESSAGES and has_broken_arguments(call))
            if is_unfit and not reply.truncated:
                said = f"The server could not take the model's call: {call.arguments}"
                raise NoReply(refusal(400, said), RejectedCall(str(call.arguments)))
        self._translator.name(reply.adjustments or {})
        bills = [each | {"model": each.get("model") or model} for each in reply.bills]
        calls = [call for call in reply.calls if call.name]
        return translation.reply(replace(reply, calls=calls, bills=bills))
