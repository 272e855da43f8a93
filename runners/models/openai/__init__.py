"""Any server with OpenAI's chat completions, text completions or Responses API."""

import os
from pathlib import Path

from ....traces.errors import require
from ...files import read_text
from ..base import Backend, Settings
from ..served.address import address_of

MODELS = {
    "openai:MODEL@URL": "a server's chat completions",
    "openai-responses:MODEL@URL": "a server's Responses API",
    "openai-text:MODEL@URL": "a server's text completions",
}


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    default_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    address = address_of(name, default_url, settings.api_key_env)
    require("openai", extra="openai", purpose="A served model")
    from .completions import ServedChat, ServedText
    from .responses import ServedResponses

    template = settings.chat_template and read_text(folder, settings.chat_template, "chat_template")
    kinds = {"openai": ServedChat, "openai-responses": ServedResponses, "openai-text": ServedText}
    return kinds[address.kind](address, settings, template)
