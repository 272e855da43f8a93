"""Where a served model is, from a name such as `openai:MODEL@URL`."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ....traces.errors import UserError
from ...files import refuse_credentials

# Azure's older URLs need it. Any other query may hold a key.
_API_VERSION = re.compile(r"\?api-version=([\w.-]+)$")


class Address(NamedTuple):
    kind: str
    model: str
    url: str
    api_version: str | None = None


def address_of(name: str, default_url: str, key_variable: str) -> Address:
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
    return Address(kind, model, url, version[1] if version else None)
