"""Thinking counts toward a reply's token limit, and the default limits are made for replies without it."""

from dataclasses import replace

from ..messages import Request
from .abilities import Abilities

THINKING_ROOM = 8192


def may_think(abilities: Abilities) -> bool:
    return abilities.template().has_thinking if abilities.text else abilities.thinks


def never_thinks(abilities: Abilities) -> bool:
    """Only a template that is rendered here can show that."""
    return abilities.text and not may_think(abilities)


def with_room(request: Request) -> Request:
    limit = max(request.max_tokens, THINKING_ROOM)
    return replace(request, max_tokens=limit, optional=request.optional | {"max_tokens"})
