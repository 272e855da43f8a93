"""A model that is a Python function. It is for testing logic, never for a finding."""

import inspect
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import cast

from ...traces.errors import UserError
from ..files import load
from ..messages import Reply, Request, changed
from .abilities import Abilities
from .base import Backend, OnText, Settings

MODELS = {"py:MODULE:FACTORY": "your own Backend, or a function from request to reply"}

Script = Callable[[Request], str | Reply | Awaitable[str | Reply]]


class Scripted(Backend):
    name = "scripted"
    is_local = True

    def __init__(self, script: Script, label: str = "scripted", abilities: Abilities | None = None) -> None:
        """Two scripts from one source file are told apart by their labels."""
        self._script, self._abilities = script, abilities or Abilities()
        self.label, self.identity, self.code = label, {"script": label}, [script]

    def abilities(self) -> Abilities:
        return self._abilities

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        started = time.perf_counter()
        reply = self._script(request)
        reply = await reply if inspect.isawaitable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        if on_text:
            on_text(reply.text)
        return changed(reply, seconds=time.perf_counter() - started)


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    spec = name.removeprefix("py:")
    factory = load(spec, folder)
    try:
        inspect.signature(factory).bind()
    except TypeError:
        raise UserError(
            f"{spec} must take no argument, and return a Backend or a function of a request."
        ) from None
    made = factory()
    if not (isinstance(made, Backend) or callable(made)):
        raise UserError(f"{spec} made a {type(made).__name__}. It has to return a Backend or a function.")
    backend = (
        made if isinstance(made, Backend) else Scripted(cast(Script, made), label=spec.rpartition("/")[2])
    )
    backend.code = [*backend.code, factory]
    return backend
