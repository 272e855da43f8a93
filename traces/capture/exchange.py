"""One request that passed by, and as much of its response as has come."""

import time
from contextlib import suppress
from typing import Any

from ...schema import Verdict
from ...schema.base import now
from ...schema.messages import Message, Reply
from ..transcript import parse_arguments
from ..wire.formats import Wire
from ..wire.response import HOLLOW, MISSHAPEN, Json, limit_in
from ..wire.tools import read_tools


class Exchange:
    def __init__(self, wire: Wire, edit: str) -> None:
        self.wire, self.edit, self.response = wire, edit, wire.response()
        self.started_at = now()
        self.began = self.ended = time.monotonic()
        self.response_id: str | None = None
        self.reply: Reply | None = None
        """The whole reply as the agent gets it. A proxy sets it, since it may be shared or repaired."""
        self.cost_usd: float | None = None
        self.verdict: Verdict | None = None
        """Whoever judges the reply more closely than the log does sets this."""
        self.replaces: Exchange | None = None
        """The exchange whose reply was rejected, if this one asks again for the same step."""

    def receive(self, event: Json | None) -> None:
        """Take a whole response, or one event of a stream."""
        if event is not None:
            self.ended = time.monotonic()
            with suppress(*MISSHAPEN):
                self.response.receive(event)
                self.response_id = event.get("response", event).get("id", self.response_id)

    @property
    def answered(self) -> bool:
        return self.reply is not None or self.response.answered

    @property
    def abort(self) -> str | None:
        """The server's word for having given up. A stream that merely stops may have lost its client."""
        return {"aborted": self.response.finish_reason, "hollow": HOLLOW}.get(self.response.ending(None))

    @property
    def message(self) -> Message:
        return self.reply.message if self.reply else self.response.message

    def attempt(self, request: Json) -> dict[str, Any]:
        """Return the fields of the `Attempt` that records the reply."""
        verdict = self.verdict or self._judged(request)
        if self.reply:
            return {**self.reply.usage, "verdict": verdict, "shared": self.reply.shared}
        return {**self.response.usage, "verdict": verdict, "cost_usd": self.cost_usd}

    def _judged(self, request: Json) -> Verdict:
        ending = self.response.ending(limit_in(request))
        if ending == "cut" or (self.reply and self.reply.truncated):
            return "truncated"
        if ending == "rejected":
            return "malformed"
        message, has_schema = self.message, {}
        with suppress(*MISSHAPEN):
            has_schema = {tool.name: tool.has_schema for tool in read_tools(request)} if message.calls else {}
        for call in message.calls:
            if has_schema.get(call.name or "") and not isinstance(parse_arguments(call.arguments), dict):
                return "malformed"
            if has_schema and call.name not in has_schema and all(has_schema.values()):
                return "unknown_tool"
        return "accepted" if message.calls or message.text else "empty"
