"""Read logged messages and replies, in whichever provider's format they are."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...schema import Step
from ...schema.messages import Message
from ..transcript import DraftStep, Transcript
from ..wire.chat_completions import read_message
from ..wire.formats import CHAT, MESSAGES, RESPONSES
from ..wire.response import Json

_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "server_tool_use")


def is_item(value: Any) -> bool:
    """Say whether a value is an item of the Responses API that has no role, such as a call."""
    kind = str(value.get("type")) if isinstance(value, dict) and "role" not in value else ""
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def messages_in(logged: Sequence[Json]) -> list[Message]:
    if any(map(is_item, logged)):
        return RESPONSES.read_request({"input": logged})
    return [message for each in logged for message in (_blocks(each) or [read_message(each)])]


def reply_in(response: Json) -> tuple[Message, Json]:
    """Return a whole response's message, and the fields of its `Attempt`."""
    if "choices" in response:
        wire = CHAT
    elif "output" in response:
        wire = RESPONSES
    else:
        wire = MESSAGES
    decoded = wire.response()
    decoded.receive(response | {"type": "message" if wire is MESSAGES else None})
    verdict = "truncated" if decoded.ending(None) == "cut" else "accepted"
    return decoded.message, decoded.usage | {"verdict": verdict}


def usage_in(usage: Json | None) -> Json:
    """Anthropic counts cached tokens beside the input, and OpenAI within it."""
    if not usage or "input_tokens" not in usage:
        body = "choices"
    else:
        body = "output" if "input_tokens_details" in usage else "content"
    _, attempt = reply_in({body: [], "usage": usage})
    return {name: count for name, count in attempt.items() if name.endswith("_tokens")}


class Threads:
    """Keeps a history for an agent and for each sub-agent, with their steps in the order of the turns."""

    def __init__(self) -> None:
        self._threads: dict[str | None, tuple[int, str | None, Transcript]] = {None: (0, None, Transcript())}
        self._turns: dict[int, tuple[DraftStep, int, str | None]] = {}
        self._parents: dict[int, int] = {}

    def add(
        self,
        message: Message,
        thread: str | None = None,
        name: str | None = None,
        parent: str | None = None,
        **attempt: Any,
    ) -> DraftStep:
        """`thread` is None for the agent itself, and so is the `parent` that called it.

        `name` becomes the `module_id` of a sub-agent's steps.
        """
        new = len(self._threads), name or "subagent", Transcript()
        segment, module_id, transcript = self._threads.setdefault(thread, new)
        if segment:
            self._parents.setdefault(segment, self._threads.get(parent, self._threads[None])[0])
        turn = transcript.add(message, **attempt)
        self._turns.setdefault(id(turn), (turn, segment, module_id))
        return turn

    def steps(self) -> list[Step]:
        return [
            turn.step(segment=segment, parent_segment=self._parents.get(segment), module_id=name)
            for turn, segment, name in self._turns.values()
        ]


def as_object(arguments: Any) -> Json:
    """Other tools want a call's arguments as an object."""
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def own_steps(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step.segment == 0]


def _blocks(message: Json) -> list[Message]:
    content = message.get("content")
    if isinstance(content, list) and any(
        isinstance(each, dict) and each.get("type") in _BLOCKS for each in content
    ):
        return MESSAGES.read_request({"messages": [message]})
    return []
