"""Turn a served model's thinking on or off, and see that the server obeys."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ....schema.messages import Message
from ....traces.errors import UserError
from ....traces.wire.response import Json
from ...messages import ConstraintKind, ContextOverflow, Reply, Request
from ...syntax.chat_template import THINK
from ..abilities import with_room
from ..base import Backend
from .failures import ServerError

TEMPLATE_SWITCH = "chat_template_kwargs.enable_thinking"

# An empty think block takes a few tokens.
_EMPTY_THOUGHT_TOKENS = 4
# A model may answer without thinking now and then, but not this often from the start.
_THOUGHTLESS_REPLIES = 4


class Switch(NamedTuple):
    name: str | None = None
    fields: Json = {}
    following: str | None = None
    """The one to try if this one fails."""

    @classmethod
    def among(cls, switches: dict[str, Json], name: str | None) -> "Switch":
        """The first, if none is named."""
        names = [*switches]
        place = names.index(name) if name else 0
        return cls(names[place], switches[names[place]], next(iter(names[place + 1 :]), None))


class SwitchCheck:
    """Servers ignore a switch that they do not know, and then only their replies tell."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._has_thought: Counter[bool] = Counter()

    def another_needed(self, is_on: bool, switch: Switch, reply: Reply) -> str | None:
        text = reply.reasoning or THINK.split(reply.text).thought or ""
        thought = bool(text.strip()) or (reply.reasoning_tokens or 0) > _EMPTY_THOUGHT_TOKENS
        if is_on and switch.name == TEMPLATE_SWITCH:
            self._has_thought[thought] += 1
            if not self._has_thought[True] and self._has_thought[False] >= _THOUGHTLESS_REPLIES:
                raise UserError(
                    f"{self._url} ignored thinking=on: no reply has shown any. Use a model that thinks, or "
                    "give the server's own switch, as in --set request.reasoning_effort=high."
                )
        # Under `between_tools`, Claude's notes between calls come as thinking.
        if is_on or not thought or switch.name == "between_tools":
            return None
        if switch.following is None:
            raise UserError(
                f"{self._url} ignored thinking=off. Use openai-text:MODEL@URL, which applies it here."
            )
        return switch.following


_QUESTION = "Say hello."
_PROOF = "zq7-constraint-holds"
_SCHEMA = {
    "type": "object",
    "properties": {"proof": {"type": "string", "enum": [_PROOF]}},
    "required": ["proof"],
    "additionalProperties": False,
}


async def prove(backend: Backend, kind: ConstraintKind, url: str) -> None:
    abilities = backend.abilities()
    messages = [Message.of("user", _QUESTION)]
    asked = Request(prompt=_QUESTION) if abilities.text else Request(messages=messages)
    asked = replace(asked, constraint=(kind, _SCHEMA if kind == "json_schema" else f'root ::= "{_PROOF}"'))
    await backend.open(1)
    try:
        said = (await backend.generate(with_room(asked) if abilities.thinks else asked)).text
    except (ServerError, ContextOverflow) as error:
        raise UserError(
            f"The request that tests constrain=on failed: {str(error) or 'its context is too small'} "
            "Try again or, if the server takes no constraints, use --vary constrain=off."
        ) from None
    finally:
        await backend.close()
    if _PROOF not in said:
        raise UserError(
            f"{url} did not honour a {kind} constraint (it gave: {said[:200]!r}), so "
            "constrain=on would show as having no effect. Use --vary constrain=off."
        )
