"""A segment's turns as chat messages, in each of the forms that calls travel in."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from ......schema.base import to_json
from ......schema.messages import CallPart, Message, ResultPart
from ......traces.wire.chat_completions import write_tool
from .....messages import Action, Call, Tool, Turn
from .....prompts import notes
from .....syntax.calls import TAGS, Syntax

Form = Literal["native", "listed", "tags", "json"]
"""`native` leaves tools and calls to the template or the server, and `listed` only tools and results.

The others put them all in the messages.
"""


def tool_spec(tool: Tool) -> dict[str, Any]:
    return write_tool(tool.name, tool.description, tool.parameters)


def spelled(calls: Sequence[Call], form: Form, syntax: Syntax = TAGS) -> str:
    if form == "json":
        return "\n".join(
            to_json({"action": {"name": call.name, "arguments": call.arguments}}) for call in calls
        )
    return syntax.write(calls)


def history(turns: Sequence[Turn], form: Form) -> Iterator[Message]:
    """Thinking, and text beside a call, are left out, but for what a provider wants back."""
    for number, turn in enumerate(turns):
        results = [notes["withheld"] if result.withheld else result.text for result in turn.results]
        if not isinstance(turn.action, Action):
            yield Message.of("assistant", turn.action.text or "")
            yield Message.of("user", "\n".join(results))
        elif turn.user is not None:
            answer = turn.action.answer
            yield Message.of(
                "assistant", to_json({"action": {"answer": answer}}) if form == "json" else answer
            )
            yield Message.of("user", turn.user)
        elif form == "native":
            ids = _distinct_ids(turn.action.calls, number)
            calls = zip(turn.action.calls, ids, strict=True)
            parts = [CallPart(call.name, call.arguments, id_) for call, id_ in calls]
            yield Message.of("assistant", "", [*parts, *turn.action.opaque])
            for call_id, result in zip(ids, results, strict=True):
                yield Message("tool", [ResultPart(result, call_id)])
        else:
            yield Message.of("assistant", spelled(turn.action.calls, form))
            if form == "listed":
                yield from (Message("tool", [ResultPart(result)]) for result in results)
            else:
                yield Message.of(
                    "user", "\n".join(f"<tool_response>\n{each}\n</tool_response>" for each in results)
                )


def _distinct_ids(calls: Sequence[Call], turn: int) -> list[str]:
    given = [call.call_id for call in calls if call.call_id]
    if len(set(given)) == len(calls):
        return given
    return [f"call{turn:03}{index:02}" for index in range(len(calls))]  # Some templates want nine characters.
