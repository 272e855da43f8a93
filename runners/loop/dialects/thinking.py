"""A reasoning model's think block."""

from typing import NamedTuple

from ....traces.errors import UserError
from ..components import Components

OPEN, CLOSE = "<think>", "</think>"


class Thinking(NamedTuple):
    thought: str | None
    rest: str
    unclosed: bool = False


def split_thinking(text: str, opened: bool = False) -> Thinking:
    """Only a block at the very start is one. `opened` says that the prompt began it."""
    body = text.lstrip()
    if not (opened or body.startswith(OPEN)):
        return Thinking(None, text)
    thought, closed, rest = body.removeprefix(OPEN).partition(CLOSE)
    return Thinking(thought.strip() or None, rest, not closed)


def closed(text: str) -> str:
    """Text that ends inside a block, with the block closed as templates close it."""
    return f"{text.rstrip()}\n{CLOSE}\n\n"


def thinking_for_chat(components: Components) -> bool | None:
    """`Request.thinking`, for a server that renders the template itself."""
    if isinstance(components.thinking, int):
        raise UserError("A chat endpoint cannot cap thinking. Use openai-text:MODEL@URL, or a .gguf file.")
    return {"off": False, "on": True}.get(components.thinking)
