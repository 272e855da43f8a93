"""Models behind a server, named as in `openai:MODEL@URL`. Each provider's SDK is imported when it is used."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ....traces.errors import UserError, require
from ...files import read_text, refuse_credentials
from ..base import Backend, Settings

MODELS = {
    "anthropic:MODEL@URL": "a server's Messages API; Anthropic's, with no URL",
    "openai:MODEL@URL": "a server's chat completions",
    "openai-responses:MODEL@URL": "a server's Responses API",
    "openai-text:MODEL@URL": "a server's text completions",
}

# Azure's older URLs need it. Any other query may hold a key.
_API_VERSION = re.compile(r"\?api-version=([\w.-]+)$")


class Endpoint(NamedTuple):
    kind: str
    model: str
    url: str
    api_version: str | None = None


def endpoint_of(name: str, default_url: str, key_variable: str) -> Endpoint:
    kind, _, rest = name.partition(":")
    model, *given = re.split(r"@(?=https?://)", rest, maxsplit=1)
    url = given[0] if given else default_url
    version = _API_VERSION.search(url)
    url = _API_VERSION.sub("", url).rstrip("/")
    refuse_credentials(url, repr(model), key_variable)
    # With no URL the request goes to the provider, which is not what a name with a broken one means.
    if not model or not urlsplit(url).hostname or (not given and re.search("@|://", model)):
        raise UserError(
            f"Unknown model {name!r}. Write {kind}:MODEL@URL, as in {kind}:qwen@http://localhost:8080/v1."
        )
    return Endpoint(kind, model, url, version[1] if version else None)


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    return _anthropic(name, settings) if name.startswith("anthropic:") else _openai(name, folder, settings)


def _anthropic(name: str, settings: Settings) -> Backend:
    default_url = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    endpoint = endpoint_of(name, default_url, "ANTHROPIC_API_KEY")
    require("anthropic", extra="anthropic", purpose="This model")
    from .anthropic import ServedMessages

    # The SDK adds the /v1.
    return ServedMessages(endpoint._replace(url=endpoint.url.removesuffix("/v1")), settings)


def _openai(name: str, folder: Path, settings: Settings) -> Backend:
    default_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    endpoint = endpoint_of(name, default_url, settings.api_key_env)
    require("openai", extra="openai", purpose="A served model")
    from .openai import ServedChat, ServedResponses, ServedText

    template = settings.chat_template and read_text(folder, settings.chat_template, "chat_template")
    kinds = {"openai": ServedChat, "openai-responses": ServedResponses, "openai-text": ServedText}
    return kinds[endpoint.kind](endpoint, settings, template)
