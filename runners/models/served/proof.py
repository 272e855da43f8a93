"""Servers ignore what they do not know, so force a string that no model would write by itself."""

from dataclasses import replace

from ....schema.messages import Message
from ....traces.errors import UserError
from ....traces.wire.chat_completions import write_message
from ...messages import ConstraintKind, ContextOverflow, Request
from ..abilities import with_room
from ..base import Backend
from .failures import ServerError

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
    messages = [write_message(Message.of("user", _QUESTION))]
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
