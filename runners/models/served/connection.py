"""Send requests through a maker's SDK, which does the retrying and honours `Retry-After`."""

import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from types import ModuleType
from typing import Any

import httpx2

from ....traces.credentials import masked, note_key
from ....traces.wire.response import Json
from ..base import Settings
from . import Endpoint
from .failures import Failure, said_in
from .server import BEARER_VARIABLE, is_usual_server, key_variable_for


class Connection:
    def __init__(self, sdk: ModuleType, endpoint: Endpoint, settings: Settings, usual_variable: str) -> None:
        self._sdk, self._url, self._reached = sdk, endpoint.url, False
        named = settings.api_key_env if "api_key_env" in settings.model_fields_set else None
        self.key_variable = key_variable_for(endpoint.url, usual_variable, named)
        self._hooks = {"response": [bounding(settings.reply_timeout), _keep_rejections]}
        self.key = os.environ.get(self.key_variable, "").strip() or "none"
        note_key(self.key)
        is_bearer = self.key_variable == BEARER_VARIABLE and sdk.__name__ == "anthropic"
        self.options: dict[str, Any] = {
            "base_url": endpoint.url,
            "auth_token" if is_bearer else "api_key": self.key,
            "timeout": settings.timeout,
            "max_retries": settings.retries,
        }
        if sdk.__name__ == "anthropic" and not is_usual_server(endpoint.url, usual_variable):
            # The SDK would send these to any server, and they often hold a gateway's key.
            lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
            self.options["default_headers"] = {line.partition(":")[0].strip(): sdk.omit for line in lines}
        if endpoint.api_version:
            self.options["default_query"] = {"api-version": endpoint.api_version}
            self.options["default_headers"] = {"api-key": self.key}

    def open(self, client: Callable[..., Any]) -> None:
        self.http = self._sdk.DefaultAsyncHttpxClient(event_hooks=self._hooks)
        self._client = client(http_client=self.http, **self.options)

    async def close(self) -> None:
        await self._client.close()

    async def events(self, path: str, body: Json) -> AsyncGenerator[Json]:
        """Yield a stream's events, or the whole response if there is no stream. It raises `Failure`."""
        try:
            stream = await self._client.post(
                path, body=body, cast_to=object, stream=True, stream_cls=self._sdk.AsyncStream[Any]
            )
            self._reached = True
            async with stream:
                if stream.response.headers.get("content-type", "").startswith("application/json"):
                    whole = json.loads(await stream.response.aread())
                    if whole.get("error"):
                        raise Failure(masked(str(whole["error"])))
                    yield whole
                else:
                    async for event in stream:
                        yield event
        except Endless as error:
            raise Failure(str(error)) from None
        except self._sdk.APIError as error:
            raise self._failure(error) from None

    def _failure(self, error: Any) -> Failure:
        """From the SDK's `APIError`."""
        if isinstance(error.__cause__, Endless):
            return Failure(str(error.__cause__))
        is_down = type(error) is self._sdk.APIConnectionError and "Connect" in type(error.__cause__).__name__
        return Failure(
            masked(said_in(error.body, error.message)),
            getattr(error, "status_code", None),
            unreachable=is_down and not self._reached,
        )


async def _keep_rejections(response: httpx2.Response) -> None:
    """Ollama answers 500 to a bad call. To try that again would give the model tries that no one counts."""
    if response.status_code >= 500:
        await response.aread()
        if Failure(response.text).is_rejected_call:
            response.headers["x-should-retry"] = "false"


MOST_BYTES = 64 << 20


class Endless(httpx2.HTTPError):
    pass


def bounding(seconds: float) -> Callable[[httpx2.Response], Awaitable[None]]:
    """A client's hook for responses. Its own timeout bounds the wait for each piece."""

    async def bound(response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, seconds)

    return bound


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, seconds: float) -> None:
        self._stream, self._seconds = stream, seconds

    async def __aiter__(self) -> AsyncIterator[bytes]:
        deadline, size = time.monotonic() + self._seconds, 0
        async for block in self._stream:
            if (size := size + len(block)) > MOST_BYTES:
                raise Endless(f"its reply grew past {MOST_BYTES >> 20} MiB, and was cut off.")
            if time.monotonic() > deadline:
                raise Endless(
                    f"its reply had not ended after {self._seconds:g} seconds. "
                    "If it needs longer, raise that with --set reply_timeout=SECONDS."
                )
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()
