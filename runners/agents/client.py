"""The `openai` client that a Python agent is handed. It leads to the proxy."""

from contextvars import ContextVar
from typing import Any

import httpx2
import openai

from ...traces.capture.openai_tap import keep_open
from ..boundary.proxy import OWN_MODEL, Address
from .variables import NO_KEY

_playing: ContextVar[Address] = ContextVar("playing")


def client_for(address: Address, *, is_async: bool) -> Any:
    """Make it where the agent runs. Kept for a later episode, it then finds that one's address."""
    _playing.set(address)

    def route(request: httpx2.Request) -> None:
        current = _playing.get(address)
        current.supervisor.check()
        request.url = httpx2.URL(str(request.url).replace(address.url, current.url, 1))

    def check(response: httpx2.Response) -> None:
        _playing.get(address).supervisor.check()

    async def route_async(request: httpx2.Request) -> None:
        route(request)

    # With no certificates to load and no connection kept, it is quick to make and needs no closing.
    plain: Any = {"verify": False, "trust_env": False, "limits": httpx2.Limits(max_keepalive_connections=0)}
    options: Any = {
        "base_url": f"{address.url}/v1",
        "api_key": NO_KEY,
        "default_headers": {OWN_MODEL: "yes"},
        "timeout": None,  # The proxy keeps the time, and a local model may have a long queue.
        "max_retries": address.host.retries,
    }
    if is_async:
        waiting = httpx2.AsyncClient(event_hooks={"request": [route_async]}, **plain)
        return openai.AsyncOpenAI(http_client=keep_open(waiting), **options)
    blocking = httpx2.Client(event_hooks={"request": [route], "response": [check]}, **plain)
    return openai.OpenAI(http_client=keep_open(blocking), **options)
