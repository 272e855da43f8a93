"""The `openai` client that a Python agent is handed. It leads to the proxy."""

from contextvars import ContextVar
from typing import Any

import httpx2
import openai

from ...traces.capture.openai_tap import keep_open
from ..boundary.proxy import Route
from .outside import NO_KEY

_playing: ContextVar[Route] = ContextVar("playing")


def client_for(route: Route, *, is_async: bool) -> Any:
    """Call this where the agent runs. A client that is kept for a later episode finds that one's route."""
    _playing.set(route)

    def redirect(request: httpx2.Request) -> None:
        current = _playing.get(route)
        current.supervisor.check()
        request.url = httpx2.URL(str(request.url).replace(route.url, current.url, 1))

    def check(response: httpx2.Response) -> None:
        _playing.get(route).supervisor.check()

    async def redirect_async(request: httpx2.Request) -> None:
        redirect(request)

    # With no certificates to load and no connection kept, it is quick to make and needs no closing.
    plain: Any = {"verify": False, "trust_env": False, "limits": httpx2.Limits(max_keepalive_connections=0)}
    options: Any = {
        "base_url": f"{route.url}/v1",
        "api_key": NO_KEY,
        "timeout": None,  # The proxy keeps the time, and a local model may have a long queue.
        "max_retries": route.host.retries,
    }
    if is_async:
        waiting = httpx2.AsyncClient(event_hooks={"request": [redirect_async]}, **plain)
        return openai.AsyncOpenAI(http_client=keep_open(waiting), **options)
    blocking = httpx2.Client(event_hooks={"request": [redirect], "response": [check]}, **plain)
    return openai.OpenAI(http_client=keep_open(blocking), **options)
