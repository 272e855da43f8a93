"""The servers that a program would use by itself, with the models that it names."""

import os
from collections.abc import Mapping

import httpx2

from ....traces.capture.exchange import Exchange
from ....traces.wire.formats import MESSAGES
from ..base import Settings
from ..hosting import Answer, RawReply, RawRequest
from ..none import NoModel
from .address import address_of
from .bounds import bounding
from .forwarding import KEY_HEADERS, Upstream


class OwnServers(NoModel):
    def __init__(self, stand_in: str, secrets: set[str]) -> None:
        """The program has `stand_in` for the keys that we hold. Each key that passes joins `secrets`."""
        super().__init__()
        self._stand_in, self._secrets = stand_in, secrets
        self._http = httpx2.AsyncClient(event_hooks={"response": [bounding(Settings().reply_timeout)]})
        openai = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        anthropic = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        self._openai = self._upstream(openai or "https://api.openai.com/v1", "OPENAI_API_KEY")
        self._anthropic = self._upstream(
            f"{anthropic.rstrip('/').removesuffix('/v1')}/v1", "ANTHROPIC_API_KEY"
        )
        self.hidden = [each.key_variable for each in (self._openai, self._anthropic) if each.key]

    async def forward(self, request: RawRequest, exchange: Exchange) -> RawReply:
        return await self._for(request.wire is MESSAGES, request.headers).forward(request, exchange)

    async def pass_on(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        return await self._for("anthropic-version" in headers, headers).pass_on(method, path, headers, body)

    async def close(self) -> None:
        await self._http.aclose()

    def _upstream(self, url: str, key_variable: str) -> Upstream:
        address, key = address_of("record:own", url, key_variable), os.environ.get(key_variable, "").strip()
        self._secrets.add(key)
        timeout = 2 * Settings().timeout  # As long as the SDKs wait.
        return Upstream(
            self._http, address.url, key, key_variable, timeout, address.api_version, self._stand_in
        )

    def _for(self, is_anthropic: bool, headers: Mapping[str, str]) -> Upstream:
        self._secrets.update(headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS)
        return self._anthropic if is_anthropic else self._openai
