"""Which server is at a URL: a provider that is known by its host, or a program that tells of itself."""

import os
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


BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_USUAL_SERVERS = {
    "OPENAI_API_KEY": ("OPENAI_BASE_URL", "https://api.openai.com"),
    "ANTHROPIC_API_KEY": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
}


def provider_at(url: str) -> Provider | None:
    host = f".{urlsplit(url).hostname}"
    return next((each for name, each in PROVIDERS.items() if host.endswith(f".{name}")), None)


def key_variable_for(url: str, usual: str, named: str | None = None) -> str:
    """Name the variable whose key this server may have, or return "" if it may have none.

    `usual` is the variable that the SDK reads, and `named` is the study's `api_key_env`.
    """
    provider = provider_at(url)
    own = provider.key_variable if provider and urlsplit(url).scheme == "https" else ""
    # A study has one `api_key_env`, and may compare a gateway with a provider that has its own key.
    is_anothers = named in {BEARER_VARIABLE, *(each.key_variable for each in PROVIDERS.values())}
    if named and not (is_anothers and os.environ.get(own)):
        return named
    if not is_usual_server(url, usual):
        return own
    if usual == "ANTHROPIC_API_KEY" and os.environ.get(BEARER_VARIABLE):
        return own if os.environ.get(own) else BEARER_VARIABLE
    return own if os.environ.get(own) else usual


def is_usual_server(url: str, usual: str) -> bool:
    """Say whether the SDK would send its key there by itself, as the user's variables stand."""
    variable, default = _USUAL_SERVERS[usual]
    ours, theirs = urlsplit(url), urlsplit(os.environ.get(variable) or default)
    return (ours.scheme, ours.netloc.lower()) == (theirs.scheme, theirs.netloc.lower())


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
