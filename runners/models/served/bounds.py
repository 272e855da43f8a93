"""Cut off a response that would never end, whether it floods, trickles or only keeps its connection alive."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2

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
