"""What the component `thinking` asks of a model."""

from .....traces.errors import UserError
from ..components import Components


def thinking_for_template(components: Components) -> bool | None:
    """None leaves it to the template. A cap asks for thinking, since some models think only when asked."""
    return None if components.thinking == "template" else components.thinking != "off"


def thinking_for_chat(components: Components) -> bool | None:
    """`Request.thinking`, for a server that renders the template itself."""
    if isinstance(components.thinking, int):
        raise UserError("A chat endpoint cannot cap thinking. Use openai-text:MODEL@URL, or a .gguf file.")
    return {"off": False, "on": True}.get(components.thinking)
