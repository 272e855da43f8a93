"""Which server is at a URL: a provider that is known by its host, or a program that tells of itself."""

from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

from ....traces.errors import UserError

_ASKING_S = 10


class Provider(NamedTuple):
    key_variable: str
    switch: str
    """The field that turns thinking on and off in its chat completions."""


PROVIDERS = {
    "api.openai.com": Provider("OPENAI_API_KEY", "reasoning_effort"),
    "openai.azure.com": Provider("AZURE_OPENAI_API_KEY", "reasoning_effort"),
    "api.anthropic.com": Provider("ANTHROPIC_API_KEY", "thinking.type"),
    "generativelanguage.googleapis.com": Provider("GEMINI_API_KEY", "reasoning_effort"),
    "api.deepseek.com": Provider("DEEPSEEK_API_KEY", "thinking.type"),
    "api.mistral.ai": Provider("MISTRAL_API_KEY", "reasoning_effort"),
    "api.groq.com": Provider("GROQ_API_KEY", "reasoning_effort"),
    "openrouter.ai": Provider("OPENROUTER_API_KEY", "reasoning.enabled"),
    "api.x.ai": Provider("XAI_API_KEY", "reasoning_effort"),
}


def provider_at(url: str) -> Provider | None:
    host = f".{urlsplit(url).hostname}"
    return next((each for name, each in PROVIDERS.items() if host.endswith(f".{name}")), None)


class Server:
    def __init__(self, url: str, key: str) -> None:
        self.provider, self._url, self._key = provider_at(url), url, key

    @cached_property
    def llama_server(self) -> dict[str, Any] | None:
        """What llama-server tells of itself. None for any other server."""
        told = self._page("props")
        if "Loading model" in str(told.get("error")):
            raise UserError(f"{self._url} is still loading its model. Run again when it is up.")
        return told if told.get("chat_template") else None

    @cached_property
    def is_ollama(self) -> bool:
        return not self.llama_server and self._page("api/version").keys() == {"version"}

    def _page(self, path: str) -> dict[str, Any]:
        if self.provider:
            return {}
        url, headers = f"{self._url.removesuffix('/v1')}/{path}", {"authorization": f"Bearer {self._key}"}
        try:
            told = httpx2.get(url, headers=headers, timeout=_ASKING_S, follow_redirects=True).json()
        except (httpx2.HTTPError, ValueError):
            return {}
        return told if isinstance(told, dict) else {}
