"""The environment variables by which a program finds the proxy."""

import os
from collections.abc import Collection

from ...traces.redaction import redact

NO_KEY = "whyloop"
"""What an agent has for an API key. Its secret is its address."""


def leading_to(url: str, hidden: Collection[str]) -> dict[str, str]:
    """Our own, with the proxy for a server, and without the keys in `hidden` under whatever name."""
    keys = [os.environ.get(name, "").strip() for name in hidden]
    variables = {name: redact(text, keys, NO_KEY) for name, text in os.environ.items()}
    direct = variables.get("no_proxy") or variables.get("NO_PROXY") or "localhost"
    return (
        variables
        | dict.fromkeys(hidden, NO_KEY)
        # LiteLLM and LangChain look at the older names first.
        | dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{url}/v1")
        | dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"], url)
        | dict.fromkeys(["no_proxy", "NO_PROXY"], direct if direct == "*" else f"{direct},127.0.0.1")
    )
