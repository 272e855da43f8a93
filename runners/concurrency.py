"""Small pieces of asyncio that behave well under Ctrl-C, in notebooks, and beside code that hangs."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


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


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, one that hangs does not keep the program from ending."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


async def in_thread(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(function))


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, also where a loop is already running. Ctrl-C cancels it and lets it clean up."""
    running: Future[asyncio.Task[Any] | None] = Future()

    async def main() -> T:
        running.set_result(asyncio.current_task())
        return await coroutine

    finished = start_thread(lambda: asyncio.run(main()))
    try:
        return finished.result()
    except KeyboardInterrupt:
        if (task := running.result()) and not finished.done():
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([finished])
        raise
