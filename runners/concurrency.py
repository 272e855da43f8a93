"""Small pieces of asyncio that behave well under Ctrl-C, in notebooks, and beside code that hangs.

anyio's blocking portal does not serve here. It also cancels each `await` in a `finally`, so nothing could
clean up after Ctrl-C, and whoever starts a task on it waits for as long as the user's code blocks its loop.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
U = TypeVar("U")

_CLOSING_S = 2
_GRACE_S = 0.2
_STARTING = threading.Lock()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first failure cancels the other tasks, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def all_of(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    async with task_group() as group:
        tasks = [group.create_task(each) for each in coroutines]
    return [task.result() for task in tasks]


def settle(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, one that hangs does not keep the program from ending."""
    future: Future[T] = Future()
    threading.Thread(target=settle, args=(future, function), daemon=True).start()
    return future


async def in_thread(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(function))


class Background(Generic[T]):
    """A coroutine on an event loop of its own, so that it also works where one is already running."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task: Future[asyncio.Task[T]] = Future()

        async def main() -> T:
            task = asyncio.create_task(coroutine)
            self._task.set_result(task)
            return await task

        self.result = start_thread(lambda: asyncio.run(main()))

    def start(self, coroutine: Coroutine[Any, Any, U]) -> Future[U]:
        """Run another coroutine on the same event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._task.result().get_loop())

    def cancel(self) -> None:
        """Stop the first coroutine, if it is still going, and wait until it has cleaned up."""
        task = self._task.result()
        with suppress(RuntimeError):  # Its loop is closed.
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([self.result])


class OtherLoop:
    """An event loop for code that may block it."""

    def __init__(self) -> None:
        self._background = Background(asyncio.Event().wait())

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Cancelling this cancels the function, and waits for it to clean up."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        async def main() -> T:
            try:
                return await function()
            except SystemExit as error:  # It would stop the loop, with all that is on it.
                raise RuntimeError(f"It called exit({error.code!r}).") from None
            finally:
                ended.set_result(None)

        try:
            return await asyncio.wrap_future(self._background.start(main()))
        except asyncio.CancelledError:
            await asyncio.wrap_future(ended)
            raise

    async def aclose(self) -> None:
        with suppress(TimeoutError):  # What is still blocking it is left behind.
            await asyncio.wait_for(in_thread(self._background.cancel), _CLOSING_S)


class SideLoop:
    """One event loop runs coroutine after coroutine, since their clients are tied to their loop."""

    def __init__(self) -> None:
        self._loop: Background[Any] | None = None

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self.start(coroutine))

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with _STARTING:
            loop = self._loop = self._loop or Background(asyncio.Event().wait())
        return loop.start(coroutine)

    async def leave_if_blocked(self) -> None:
        """A coroutine that blocks cannot be cancelled. Later ones get a new loop."""
        if loop := self._loop:
            answer = loop.start(asyncio.sleep(0))
            await asyncio.sleep(_GRACE_S)
            if not answer.done() and self._loop is loop:
                self._loop = None


_USERS_LOOP = SideLoop()


def awaited(result: T | Awaitable[T]) -> T:
    """Return a user's function's result, async or not. One loop serves all, as clients are tied to one."""

    async def wait(pending: Awaitable[T]) -> T:
        return await pending

    if not inspect.isawaitable(result):
        return cast(T, result)
    return _USERS_LOOP.start(wait(result)).result()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, also in a notebook. Ctrl-C cancels it and lets it clean up."""
    background = Background(coroutine)
    try:
        return background.result.result()
    finally:
        background.cancel()
