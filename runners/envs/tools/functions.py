"""Typed Python functions as tools. They run away from the scheduler, so one that hangs holds up no other."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError, validate_call
from pydantic.json_schema import GenerateJsonSchema

from ....traces.errors import UserError
from ....traces.plugins import describe
from ...concurrency import SideLoop, settle, start_thread
from ...messages import Call, Result, Tool
from ..base import Session
from .toolbox import Declared, Toolbox, failed, returned, timed_out

T = TypeVar("T")

_SIDE_LOOP = SideLoop()


class ToolThread:
    """One thread makes call after call, since state such as an SQLite connection is tied to its thread.

    An executor would not do: a call that hangs in its thread keeps the program from ending.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        start_thread(self._work)

    async def run(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((function, future))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for function, future in iter(self._jobs.get, None):
            settle(future, function)


class Functions(Toolbox):
    def __init__(self, given: Any) -> None:
        """`given` is a list of functions, or what makes a fresh list or a fresh object with methods."""
        if not (callable(given) or isinstance(given, list | tuple)):
            raise UserError(
                f"All episodes would share this one {type(given).__name__}, and meet each other's changes. "
                "Give its class, or a function that makes one."
            )
        self._fresh = callable(given)
        self._make: Callable[[], Any] = given if callable(given) else lambda: given
        try:
            state = self._make()
            functions = _functions(state)
        except Exception as error:
            raise UserError(
                f"Cannot make the tools: {describe(error)}. "
                "Give a list of functions, or a class that takes no arguments."
            ) from error
        self.tools = [_tool(function) for function in functions]
        self.code = [given, state, *(getattr(each, "func", each) for each in functions)]
        if self._fresh and inspect.iscoroutine(closing := _close(state)):
            closing.close()

    async def open(self, timeout: float) -> Session:
        worker = ToolThread()
        try:
            state = await asyncio.wait_for(worker.run(self._make), timeout)
        except BaseException:
            worker.stop()
            raise
        return FunctionSession(state, worker, timeout, owned=self._fresh)


class FunctionSession(Session):
    def __init__(self, state: Any, worker: ToolThread, timeout: float, *, owned: bool) -> None:
        self._functions = {_name(function): function for function in _functions(state)}
        self._state, self._worker, self._timeout, self._owned = state, worker, timeout, owned

    async def call(self, call: Call) -> Result:
        return await self._run(lambda: validate_call(self._functions[call.name])(**call.arguments))

    async def close(self) -> None:
        try:
            if self._owned:
                await self._run(partial(_close, self._state))
        finally:
            self._worker.stop()

    async def _run(self, function: Callable[[], Any]) -> Result:
        try:
            async with asyncio.timeout(self._timeout):
                result = await self._worker.run(partial(_called, function))
                return result if isinstance(result, Result) else await _SIDE_LOOP.run(_awaited(result))
        except TimeoutError:
            self._worker.stop()
            self._worker = ToolThread()
            await _SIDE_LOOP.leave_if_blocked()
            return timed_out(self._timeout)


def _called(function: Callable[[], Any]) -> Result | Awaitable[Any]:
    try:
        value = function()
        return value if inspect.isawaitable(value) else _result(value)
    except BaseException as error:  # Not even sys.exit() in a tool ends the run.
        return _failure(error)


async def _awaited(value: Awaitable[Any]) -> Result:
    try:
        return _result(await value)
    except BaseException as error:
        return _failure(error)


def _result(value: Any) -> Result:
    return returned({"ok": True} if value is None else value)


def _failure(error: BaseException) -> Result:
    """The message names no file or line, which would make the model's next prompt depend on the machine."""
    if isinstance(error, ValidationError):
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        return failed("; ".join(faults))
    return failed(f"{type(error).__name__}: {error}")


def _functions(state: Any) -> list[Callable[..., Any]]:
    if isinstance(state, list | tuple):
        return list(state)
    classes = [each for each in reversed(type(state).__mro__) if each is not BaseModel]
    members = {name: each for kind in classes for name, each in vars(kind).items()}
    return [
        getattr(state, name)
        for name, member in members.items()
        if inspect.isfunction(getattr(member, "__func__", member)) and name[0] != "_" and name != "close"
    ]


def _close(state: Any) -> Any:
    return state.close() if hasattr(state, "close") else None


def _name(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__name__", repr(function))


class _Untitled(GenerateJsonSchema):
    """A title only repeats the name, at a cost in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _tool(function: Any) -> Tool:
    name = _name(function)
    if not (inspect.isroutine(function) or isinstance(function, partial)) or not name.isidentifier():
        raise UserError(f"The tool {name} is not a named function. Define it with def.")
    try:
        schema = TypeAdapter(cast(Any, function)).json_schema(schema_generator=_Untitled)
    except (PydanticUserError, NameError, ValueError) as error:
        raise UserError(
            f"The parameters of the tool {name} have no JSON schema: {str(error).splitlines()[0]} "
            "Annotate them with JSON types or pydantic models."
        ) from None
    if schema.get("type") != "object":
        raise UserError(f"The tool {name} has positional-only parameters or *args. Give each one a name.")
    for bound in getattr(function, "keywords", ()):  # A partial's, such as a key, are not the model's to see.
        schema["properties"].pop(bound, None)
    description = inspect.getdoc(getattr(function, "func", function)) or ""
    return Declared.model_validate({"name": name, "description": description, "parameters": schema}).tool()
