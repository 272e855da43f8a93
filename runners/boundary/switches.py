"""An arm's components, applied to the requests that an outside agent writes and the replies that it gets."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from ...traces.capture.exchange import MISSHAPEN, Exchange
from ...traces.errors import UserError
from ...traces.wire import rewriting
from ...traces.wire.response import Json
from ..agents.loop.components import Components
from ..agents.loop.loop import RETRIES
from ..agents.loop.rules import rejection_in
from ..messages import Fault, Reply, changed, rejected_call
from ..models.hosting import NoReply, RawReply, RawRequest, message_of, written
from ..models.served.failures import RejectedCall
from ..prompts import notes
from .edits import Edits, neutral_in
from .edits.fields import REQUEST_PREFIX, with_fields
from .raw_calls import fault_in_calls, rescued

ON_THE_WIRE = {"window": "all", "max_result": "all", "regenerate": "off", "rescue": "off"}
"""The built-in components that work on the wire, each with the value at which it does nothing."""

WITHHELD_PREFIX = "withheld_"

Send = Callable[[RawRequest, Exchange | None], Awaitable[tuple[RawReply, Exchange]]]
"""Make one generation, in place of an earlier one if that is given."""


class WireSwitches:
    def __init__(self, values: Mapping[str, str]) -> None:
        """`values` are without the switches that the agent declares, which are its own to apply."""
        self.neutral = neutral_in(values) | dict(values.items() & ON_THE_WIRE.items())
        self._edits = Edits(values)
        self._components = Components.parse(
            ON_THE_WIRE | {name: values[name] for name in ON_THE_WIRE if name in values}
        )
        self.names = (self._edits.values.keys() | (ON_THE_WIRE.keys() & values)) - self.neutral.keys()
        """Those that can act."""
        if f"{REQUEST_PREFIX}stream" in self.names:
            raise UserError(f"{REQUEST_PREFIX}stream cannot be set, as the agent expects what it asked for.")

    @property
    def wording(self) -> dict[str, str]:
        """What it may say to the model. It is part of the arm."""
        used = {"window": "withheld", "max_result": "cut", "regenerate": "retry"}
        return {f"notes.{note}": notes[note] for name, note in used.items() if name in self.names}

    def check(self, model: str, fields: Collection[str] | None) -> None:
        """`fields` are those that a local model reads. A server is sent any."""
        for name in self._edits.fields:
            if fields is not None and name.partition(".")[0] not in fields:
                raise UserError(
                    f"{REQUEST_PREFIX}{name} cannot act, as {model} reads only: {', '.join(fields)}."
                )

    async def generate(self, request: RawRequest, send: Send, acted: set[str]) -> RawReply:
        """`acted` gains the components that changed something."""
        withheld: set[str] = set()
        try:
            request = replace(request, body=self._edited(request, acted, withheld))
        except MISSHAPEN:  # The server will tell the agent what is wrong with it.
            return (await send(request, None))[0]
        judges = self._components.regenerate or self._components.rescue
        if withheld or (judges and request.body.get("tools")):
            return await self._judged(replace(request, relay=None), send, acted, withheld)
        return (await send(request, None))[0]

    def _edited(self, request: RawRequest, acted: set[str], withheld: set[str]) -> Json:
        edits, window = self._edits, self._components.window

        def describe(tool: str, text: str) -> str | None:
            return (
                withheld.add(tool) if edits.withholds(tool, acted) else edits.description(tool, text, acted)
            )

        def hide(text: str, n_later: int) -> str:
            return text if window == "all" or n_later < window else notes["withheld"]

        def cut(text: str, n_later: int) -> str:
            return self._components.shown(text)

        def noted(name: str, new: Json) -> Json:
            acted.update([name] * (new != body))
            return new

        body = rewriting.with_system(request.body, request.format, partial(edits.instructions, acted=acted))
        body = rewriting.with_tools(body, describe)
        if (needing := self.names & {"window", "rescue"}) and rewriting.history_is_at_server(body):
            raise UserError(
                f"{min(needing)} cannot be honoured, as the agent leaves its history at the server. "
                "Have it send the whole conversation, with no previous_response_id."
            )
        for name, edit in (("max_result", cut), ("window", hide)):
            if name in self.names:
                body = noted(name, rewriting.with_results(body, request.format, edit))
        for name, value in edits.fields.items():
            body = noted(REQUEST_PREFIX + name, with_fields(body, {name: value}))
        return body

    async def _judged(self, request: RawRequest, send: Send, acted: set[str], withheld: set[str]) -> RawReply:
        """As in our loop, but the agent gets the last reply when the retries run out."""
        components, tools = self._components, request.wire.read_tools(request.body)
        asked, exchange, tries = request, None, 0
        while True:
            may_retry = components.regenerate and tries < RETRIES
            try:
                reply, exchange = await send(asked, exchange)
            except NoReply as refused:
                if not (may_retry and isinstance(refused.meaning, RejectedCall)):
                    raise
                fault = rejection_in(rejected_call(str(refused.meaning)))
            else:
                if components.rescue and (repaired := rescued(reply, request, tools)):
                    acted.add("rescue")
                    reply = _in_place(repaired, request, exchange)
                fault = fault_in_calls(reply, tools, withheld)
                if fault and components.regenerate:
                    exchange.verdict = fault.kind
                if not (fault and may_retry):
                    return _without(withheld, reply, request, exchange)
            assert isinstance(fault, Fault)
            acted.add("regenerate")
            tries += 1
            note = notes["retry"].format(detail=fault.detail)
            body = rewriting.with_note(request.body, request.format, note)
            asked = replace(request, body=body, seed=request.seed + tries)


def _without(withheld: set[str], reply: RawReply, request: RawRequest, exchange: Exchange) -> RawReply:
    """The agent still has a withheld tool, and would run it. Under another name, it meets an unknown one."""
    if not any(call.get("name") in withheld for call in reply.calls):
        return reply
    exchange.verdict = "unknown_tool"
    calls = [
        {**call, "name": WITHHELD_PREFIX + call["name"]} if call.get("name") in withheld else call
        for call in reply.calls
    ]
    return _in_place(changed(reply, calls=calls), request, exchange)


def _in_place(reply: Reply, request: RawRequest, exchange: Exchange) -> RawReply:
    exchange.repaired = message_of(reply)
    return written(reply, request)
