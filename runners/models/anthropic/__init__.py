"""Any server with Anthropic's Messages API."""

import os
from pathlib import Path

from ....traces.errors import require
from ..base import Backend, Settings
from ..served.address import address_of

MODELS = {"anthropic:MODEL@URL": "a server's Messages API; Anthropic's, with no URL"}


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    default_url = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    address = address_of(name, default_url, "ANTHROPIC_API_KEY")
    require("anthropic", extra="anthropic", purpose="This model")
    from .backend import ServedMessages

    # The SDK adds the /v1.
    return ServedMessages(address._replace(url=address.url.removesuffix("/v1")), settings)
