"""One request that passed by, and as much of its response as has come."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...schema import Verdict
from ...schema.base import now
from ...schema.messages import HttpResponse, Message, Reply
from ..transcript import parse_arguments
from ..wire.formats import RESPONSES, Wire
from ..wire.response import HOLLOW, MISSHAPEN, Json, event_in, limit_in, object_in
from ..wire.tools import read_tools


class Exchange:
    def __init__(self, wire: Wire, edit: str, log: Sequence["Exchange"] = ()) -> None:
        """`log` has the episode's exchanges, and gains this one next."""
        self._log, self._place = log, len(log)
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

    def answer(self, request: Json) -> HttpResponse:
        """Return the response that the agent gets, and note the id by which it may refer to that."""
        assert self.reply
        response = self.reply.http or self.wire.write(self.reply, request)
        if self.wire is RESPONSES and not (self.reply.http and self.response_id):
            events = filter(None, map(event_in, response.body.split("\n")))
            first = object_in(response.body) or next(events, {})
            self.response_id = first.get("response", first).get("id")
        return response

    @property
    def earlier(self) -> Sequence["Exchange"]:
        return self._log[: self._place]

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
