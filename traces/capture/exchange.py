"""One request that passed by, and as much of its response as has come."""

import time
from contextlib import suppress
from typing import Any

from ...schema import Verdict
from ...schema.base import now
from ...schema.messages import Message
from ..transcript import parse_arguments
from ..wire.formats import Wire
from ..wire.response import Json, limit_in

MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError)
"""What a codec raises at JSON that is not in its format. Whoever gets that JSON will report it."""


class Exchange:
    def __init__(self, wire: Wire, edit: str) -> None:
        self.wire, self.edit, self.response = wire, edit, wire.response()
        self.started_at = now()
        self.began = self.ended = time.monotonic()
        self.shared = False
        self.cost_usd: float | None = None
        self.verdict: Verdict | None = None
        """Set by one that judges the reply more closely than the log does."""
        self.repaired: Message | None = None
        """What the agent was given in place of the reply."""
        self.replaces: Exchange | None = None
        """The one whose reply was rejected, if this asks again for the same step."""
        self.response_id: str | None = None
        self._given: tuple[Message, Json, bool] | None = None

    def receive(self, event: Json | None) -> None:
        """Take a whole response, or one event of a stream."""
        if event is not None:
            self.ended = time.monotonic()
            with suppress(*MISSHAPEN):
                self.response.receive(event)
                self.response_id = event.get("response", event).get("id", self.response_id)

    def give(self, message: Message, usage: Json, *, is_cut: bool) -> None:
        """Take a reply that no server sent just now: a shared one, a recorded one or a local model's."""
        self._given, self.ended = (message, usage, is_cut), time.monotonic()

    @property
    def answered(self) -> bool:
        return bool(self._given) or self.response.answered

    @property
    def abort(self) -> str | None:
        """The server's word for having given up. A stream that merely stops may have lost its client."""
        return self.response.finish_reason if self.response.ending(None) == "aborted" else None

    @property
    def message(self) -> Message:
        return self.repaired or (self._given[0] if self._given else self.response.message)

    @property
    def usage(self) -> Json:
        return self._given[1] if self._given else self.response.usage

    def attempt(self, request: Json) -> dict[str, Any]:
        verdict = self.verdict or self._judged(request)
        return {**self.usage, "verdict": verdict, "shared": self.shared, "cost_usd": self.cost_usd}

    def _judged(self, request: Json) -> Verdict:
        ending = "cut" if self._given and self._given[2] else self.response.ending(limit_in(request))
        if ending in ("cut", "rejected"):
            return "truncated" if ending == "cut" else "malformed"
        reply, tools = self.message, {}
        with suppress(*MISSHAPEN):
            tools = self.wire.read_tools(request)
        for call in reply.calls:
            is_function = tools.get(call.name or "") is not None
            if is_function and not isinstance(parse_arguments(call.arguments), dict):
                return "malformed"
            if tools and call.name not in tools and None not in tools.values():
                return "unknown_tool"
        return "accepted" if reply.calls or reply.text else "empty"
