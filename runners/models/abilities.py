"""What a model can do, which decides how a dialect speaks to it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from ..messages import ConstraintKind, Request
from ..syntax.chat_template import CHATML, ChatTemplate


@dataclass(frozen=True, kw_only=True)
class Abilities:
    text: bool = True
    """The model continues a prompt. If not, it takes messages."""
    template: Callable[[], ChatTemplate] = field(default=lambda: CHATML)
    """How messages become a prompt. It is asked for only by a dialect that has messages."""
    special_tokens: Collection[str] = ()
    """Tags that a grammar has to name as one token. Mapped to their ids, they need not look like <tag>."""
    native_tools: bool = False
    """Whether it takes tools beside the messages."""
    thinks: bool = False
    """The model takes messages, and may think before it replies. For a prompt, the template tells."""
    request_fields: bool = False
    """The backend sends `Request.fields` to a server."""
    constraints: tuple[ConstraintKind, ...] = ()
    only: tuple[str, str] | None = None
    """The one environment and dialect that the model was trained for."""


THINKING_ROOM = 8192


def may_think(abilities: Abilities) -> bool:
    return abilities.template().has_thinking if abilities.text else abilities.thinks


def never_thinks(abilities: Abilities) -> bool:
    """Only a template that is rendered here can show that."""
    return abilities.text and not may_think(abilities)


def with_room(request: Request) -> Request:
    limit = max(request.max_tokens, THINKING_ROOM)
    return replace(request, max_tokens=limit, optional=request.optional | {"max_tokens"})
