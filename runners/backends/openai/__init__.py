"""Any server with OpenAI's chat or text completions."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from ....traces.errors import UserError, log, require
from ...common.files import read_text
from ...common.urls import refuse_credentials
from ..base import Backend, Settings

MODELS = {
    "openai:MODEL@URL": "a server's chat completions",
    "openai-text:MODEL@URL": "a server's text completions",
}


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    kind, _, rest = name.partition(":")
    model, *given = re.split(r"@(?=https?://)", rest, maxsplit=1)
    url = given[0] if given else os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    url = url.rstrip("/")
    refuse_credentials(url, repr(model), settings.api_key_env)
    # With no URL the request goes to OpenAI, which is not what a name with a broken one means.
    if not model or not urlsplit(url).hostname or (not given and re.search("@|://", model)):
        raise UserError(
            f"Unknown model {name!r}. Write {kind}:MODEL@URL, as in {kind}:qwen@http://localhost:8080/v1."
        )
    if kind == "openai" and settings.chat_template:
        log.warning(f"chat_template cannot act on {name}, whose server renders it. Use openai-text.")
    require("openai", extra="openai", purpose="A served model")
    from .backend import Served, ServedChat

    template = settings.chat_template and read_text(folder, settings.chat_template, "chat_template")
    return (ServedChat if kind == "openai" else Served)(kind, model, url, settings, template)
