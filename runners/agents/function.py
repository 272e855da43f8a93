"""The user's own loop, in place of ours."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from ...traces.errors import UserError
from ..files import load
from .loop.components import spell

F = TypeVar("F", bound=Callable[..., Any])

_DECLARED = "_whyloop_switches"


def switches(**values: Sequence[Any]) -> Callable[[F], F]:
    """Declare an agent's switches for `--vary`, each with its values, the default first."""
    for name, each in values.items():
        if isinstance(each, str) or not isinstance(each, Sequence) or not each:
            raise UserError(f"The component {name} needs a list of values, as in {name}=[False, True].")

    def declare(function: F) -> F:
        vars(function)[_DECLARED] = values
        return function

    return declare


@dataclass(frozen=True, kw_only=True)
class AgentTask:
    """What an agent is told. The right answer is no part of it."""

    id: str
    input: str
    model: str
    """The model's name at the server."""
    seed: int
    """The same for this task and sample in every arm."""
    tools: list[dict[str, Any]]
    """The environment's, as chat completions take them."""
    call: Callable[[str, Any], Any] = field(repr=False)
    """Run a tool by name, with arguments as a dict or JSON, and return its text. An async agent awaits it."""
    base_url: str = field(default="", repr=False)
    """This episode's address at the proxy, for a client of your own. It takes any API key."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The task's other columns."""
    messages: list[dict[str, str]] = field(default_factory=list)
    """`input` as chat messages: one, or with a simulated user the conversation so far."""


@dataclass(frozen=True)
class PythonAgent:
    function: Callable[[AgentTask, dict[str, Any], Any], Any]

    time_limit: ClassVar[float | None] = None

    @classmethod
    def load(cls, given: str | Callable[..., Any], folder: Path) -> Self:
        function = load(given, folder) if isinstance(given, str) else given
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise UserError(
                f"The agent {given} has to be a function of (task, components, client)."
            ) from None
        return cls(function)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def code(self) -> list[object]:
        return [self.function]

    @property
    def is_async(self) -> bool:
        return any(
            map(
                inspect.iscoroutinefunction,
                [self.function, inspect.unwrap(self.function), type(self.function).__call__],
            )
        )

    @property
    def components(self) -> Mapping[str, Sequence[Any]]:
        function = self.function
        while isinstance(function, partial) and not hasattr(function, _DECLARED):
            function = function.func
        return getattr(function, _DECLARED, {})

    def declared(self, values: Mapping[str, str]) -> dict[str, Any]:
        """An arm's values, as the objects that the agent declared."""
        return {
            name: next(v for v in each if spell(v) == values[name]) for name, each in self.components.items()
        }
