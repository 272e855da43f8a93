"""Answer an outside agent's first requests from a recording, and let the model answer after them."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ....schema import Trajectory
from ....schema.base import digest, to_json
from ....schema.messages import Message
from ....schema.request_log import common_prefix
from ....traces.errors import UserError
from ....traces.transcript import parse_arguments
from ....traces.wire.formats import Wire
from ....traces.wire.response import Json
from ...agents.command_episode import COPY_PREFIX
from ...boundary.boundary import AskModel, Interceptor, Place
from ...messages import Reply, Request, recorded_reply
from ...models.hosting import RawRequest
from .change import Change

_COPY = re.compile(rf"{COPY_PREFIX}\w{{8}}")
_CALL_AS_SHOWN = re.compile(r"([\w.-]+)\((.*)\)")
_QUOTED = 60


@dataclass(frozen=True)
class _Asked:
    step: int
    attempt: int
    body: Json


class RequestPlayback(Interceptor):
    """Requests that were sent at once may come in another order, so each is found by what it says."""

    def __init__(
        self, original: Trajectory, changes: Sequence[Change], take_over: Callable[[int], None]
    ) -> None:
        """`take_over` is told how many of the changes hold, whenever a request has been answered."""
        self._original, self._changes, self._take_over = original, changes, take_over
        order = _in_order(original)
        self._starts = [_start(order, each.step) for each in changes]
        asked = [
            _Asked(step, attempt, original.request(step, attempt) or {})
            for step in order
            for attempt in range(len(original.steps[step].attempts))
        ]
        self._rank = {step: rank for rank, step in enumerate(order)}
        self._waiting = [each for each in asked if self._rank[each.step] < self._starts[-1]]
        self._later, self._is_live = asked[len(self._waiting) :], False
        self._failure: UserError | None = None
        if self._waiting and any(
            each.body.get("previous_response_id") or each.body.get("conversation") for each in asked
        ):
            raise self._unrestorable("the agent leaves its history at the server")

    def check(self) -> None:
        """When the agent has ended, however it took a refusal."""
        if self._waiting and not self._failure:
            raise self._unrestorable(f"the agent ended before it asked for step {self._waiting[0].step}")
        if self._failure:
            raise self._failure

    async def generate(self, request: Request | RawRequest, place: Place, proceed: AskModel) -> Reply:
        assert isinstance(request, RawRequest)
        if self._failure:
            raise self._failure
        if self._is_live:
            return await proceed()
        wire, now = request.wire, _read(request.wire, request.body)
        if found := next((each for each in self._waiting if _read(wire, each.body) == now), None):
            self._waiting.remove(found)
            self.hand_over()
            return self._recorded(found, request)
        if self._waiting and all(_read(wire, each.body) != now for each in self._later):
            raise self._differs(self._waiting[0], wire, now)
        if not self._waiting:
            self._is_live = True
            self._check_results(wire, now)
            if (action := self._changes[-1].action) is not None:
                return _said(action)
        return await proceed()

    def hand_over(self) -> None:
        rank = self._rank[self._waiting[0].step] if self._waiting else len(self._rank)
        self._take_over(sum(start <= rank for start in self._starts))

    def _recorded(self, asked: _Asked, request: RawRequest) -> Reply:
        """A reply that names the episode's copy of its folder now has to name this one."""
        step = self._original.steps[asked.step]
        attempt = step.attempts[asked.attempt]
        if copy := _COPY.search(json.dumps(request.body)):
            texts = {"reply": attempt.reply, "parts": attempt.parts}
            attempt = attempt.model_copy(update={k: v and _COPY.sub(copy[0], v) for k, v in texts.items()})
        seconds = step.timing.model_s and step.timing.model_s / len(step.attempts)
        return recorded_reply(attempt, truncated=attempt.verdict == "truncated", seconds=seconds, shared=True)

    def _check_results(self, wire: Wire, now: list[tuple[str, str]]) -> None:
        """The first live request may differ by the change, but not in what the tools have just given."""
        if self._later and now[-1][0].endswith("(tool)"):
            before = [_read(wire, each.body) for each in self._later]
            # Past the shortest `max_result`, a result differs by the change itself.
            settings = [self._original.arm.components, *(each.set for each in self._changes)]
            limits = (str(each.get("max_result")) for each in settings)
            end = min((int(each) for each in limits if each.isdigit()), default=None)
            is_new = all(each[-1][1][:end] != now[-1][1][:end] for each in before)
            if before[0][-1][0].endswith("(tool)") and is_new:
                raise self._differs(self._later[0], wire, [*before[0][:-1], now[-1]])

    def _differs(self, asked: _Asked, wire: Wire, now: list[tuple[str, str]]) -> UserError:
        pairs = zip_longest(_read(wire, asked.body), now, fillvalue=("", ""))
        (where, was), (other, text) = next((old, new) for old, new in pairs if old != new)
        start = max(0, common_prefix(was, text) - _QUOTED // 3)
        was, text = (each[start : start + _QUOTED] for each in (was, text))
        self._failure = self._unrestorable(
            f"at step {asked.step} the agent asks something else. "
            f"In {where or other}, {was!r} is now {text!r}"
        )
        return self._failure

    def _unrestorable(self, why: str) -> UserError:
        step = self._changes[-1].step
        return UserError(
            f"The episode cannot be restored to step {step}: {why}. Replay it from an earlier step."
        )


def _in_order(episode: Trajectory) -> list[int]:
    """The model's steps as they were asked for. Those of several segments may have taken turns."""
    times = {n: step.timing.started_at for n, step in enumerate(episode.steps) if step.attempts}
    return sorted(times, key=lambda n: (time.timestamp() if (time := times[n]) else 0, n))


def _start(order: Sequence[int], step: int) -> int:
    """How many of the model's steps come before this step."""
    following = [each for each in order if each >= step]
    return order.index(min(following)) if following else len(order)


def _read(wire: Wire, body: Json) -> list[tuple[str, str]]:
    """What the model reads, each part under a name. Other fields hold ids that differ from run to run."""
    body = json.loads(_COPY.sub(COPY_PREFIX, json.dumps(body)))
    messages = [
        (f"message {n} ({each.role})", _shown(each)) for n, each in enumerate(wire.read_request(body))
    ]
    return [("the tools", to_json(body.get("tools") or [])), *messages]


def _shown(message: Message) -> str:
    calls = (f"{each.name}({to_json(parse_arguments(each.arguments))})" for each in message.calls)
    return "\n".join(filter(None, [message.text, *calls]))


def _said(action: str) -> Reply:
    """An action as `traces show` prints one: calls, or else an answer."""
    lines = [_CALL_AS_SHOWN.fullmatch(line.strip()) for line in action.splitlines()]
    calls = [
        {"id": digest(action, n)[:9], "name": line[1], "arguments": line[2] or "{}"}
        for n, line in enumerate(lines)
        if line and isinstance(parse_arguments(line[2]), dict)
    ]
    return Reply(calls=calls) if len(calls) == len(lines) else Reply(action)
