"""Judge and repair the calls in a reply to an outside agent, as our loop does its own."""

import re
from collections.abc import Collection
from contextlib import suppress

from ...schema.base import digest, to_json
from ...traces.wire.requests import Tools
from ..agents.loop.rules import rejection_in
from ..messages import Fault, Reply, Tool, changed
from ..models.hosting import RawRequest
from ..syntax.calls import TAGS
from ..syntax.chat_template import THINK
from ..syntax.parsing import Found, Malformed, as_call, fault_in, loose_calls

_OPENER = re.compile(r"(```\w*|<\w+>)$")


def fault_in_calls(reply: Reply, offered: Tools, withheld: Collection[str]) -> Fault | None:
    tools = _functions(offered)
    try:
        if not reply.calls:
            TAGS.read(
                THINK.split(reply.text).rest, tools
            )  # A call that the server could not read stays text.
        elif reply.truncated:
            return Fault("truncated", "It was cut at the token limit; be brief.")
        for given in reply.calls:
            name = given.get("name") or ""
            # One that the provider defines has no schema here, and may go by other names.
            if offered.get(name) is None and None in offered.values() and name not in withheld:
                continue
            if fault := rejection_in(reply) or _fault_in(given, tools):
                return fault
    except Malformed as error:
        return Fault("malformed", str(error))
    return None


def rescued(reply: Reply, request: RawRequest, offered: Tools) -> Reply | None:
    """With a call that it has as text made a real one. JSON that names no tool may well be the answer."""
    if reply.calls or reply.truncated or request.body.get("tool_choice") in ("none", {"type": "none"}):
        return None
    tools, text = _functions(offered), THINK.split(reply.text).rest
    found: Found | None = None
    with suppress(Malformed):
        found = TAGS.read(text, tools)
    found = found if found and found.calls else loose_calls(text)
    if not (found and found.calls and {call.name for call in found.calls} <= {tool.name for tool in tools}):
        return None
    # Arms that share the reply share the ids, and so what follows. Some templates want nine characters.
    calls = [
        {"id": digest(request.body, text, index)[:9], "name": call.name, "arguments": to_json(call.arguments)}
        for index, call in enumerate(found.calls)
    ]
    return changed(reply, text=_OPENER.sub("", found.before.rstrip()).strip(), calls=calls)


def _functions(offered: Tools) -> list[Tool]:
    return [Tool(name, parameters=schema) for name, schema in offered.items() if schema is not None]


def _fault_in(given: object, tools: list[Tool]) -> Fault | None:
    call = as_call(given)
    with suppress(
        Exception
    ):  # The agent's schema may be one that no validator takes, and the model is not to blame.
        return fault_in(call, tools)
