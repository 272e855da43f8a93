"""Answer at the boundary from a stored episode up to a step, and let the model answer after it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from ....schema import Trajectory
from ....schema.base import digest, storable, to_json
from ....schema.messages import CallPart, Message, Reply
from ....schema.request_log import common_prefix
from ....traces.errors import UserError
from ....traces.redaction import Redactor
from ....traces.transcript import parse_arguments
from ....traces.wire.formats import Wire
from ....traces.wire.response import Json
from ...agents.base import Agent
from ...agents.outside import OutsideAgent
from ...boundary.boundary import QUEUED, AskModel, Interceptor, Place, RunCalls
from ...messages import Action, Call, Request, Result, calls_shown, recorded_reply

_QUOTED = 60
_PAST_THE_RECORD = Place(segment=1)

Reading = list[tuple[str, str]]
"""What a model reads in a request, each part under a name."""


@dataclass(frozen=True)
class Change:
    """What is different from one step on."""

    step: int = 0
    set: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    action: str | None = None
    observation: str | None = None
    seed: int | None = None

    def __str__(self) -> str:
        others = {name: value for name, value in vars(self).items() if name not in ("step", "set")}
        return ", ".join(
            f"{name}={value}" for name, value in (self.set | others).items() if value is not None
        )


class Diverged(Exception):
    """The episode does not go as the stored one did."""


class Playback(Interceptor):
    """Up to the last change, replies are the recorded ones, and the agent has to do as it did."""

    def __init__(self, original: Trajectory, changes: Sequence[Change], agents: Sequence[Agent]) -> None:
        """`agents` are the original's agent, and then the agent after each change."""
        self._changes, self._agents = changes, agents
        is_outside = isinstance(agents[0], OutsideAgent)
        places = _places_in_time(original) if is_outside else _places_in_segments(original)
        self._steps = {
            place: step for place, step in zip(places, original.steps, strict=True) if step.attempts
        }
        self._starts = [places[change.step] if places else Place() for change in changes]
        self._finder = _Finder(original, places, self._starts[-1], changes) if is_outside else None
        self._failure: UserError | None = None
        # The wait in a queue did not count toward the original's time limit, and must not in its replay.
        model_s = sum(step.timing.model_s or 0 for step in original.steps)
        self._unqueued = max(0, 1 - float(original.metadata.get(QUEUED, 0)) / model_s) if model_s else 1

    def agent_at(self, place: Place | None) -> Agent:
        if place is None:
            assert self._finder
            place = self._finder.next_place
        return self._agents[sum(start <= place for start in self._starts)]

    def check(self) -> None:
        """Call this when the agent has ended, since it may have swallowed a refusal."""
        if self._failure:
            raise self._failure
        if self._finder and self._finder.waiting:
            raise self._refuse(f"the agent ended before it asked for step {self._finder.waiting[0].step}")

    async def generate(self, request: Request, place: Place | None, proceed: AskModel) -> Reply:
        if self._failure:
            raise self._failure
        if place is None:
            assert self._finder
            try:
                place = self._finder.find(request)
            except Diverged as error:
                raise self._refuse(str(error)) from None
        start, change = self._starts[-1], self._changes[-1]
        if place == start and change.action is not None and not place.is_retry:
            thought = self._steps[place].thought if place in self._steps else None
            say = place.say or _say_natively
            return say(Action(answer=change.action, thought=thought, text=change.action))
        if place < start or (place == start and change.observation is not None and change.action is None):
            return self._recorded_reply(request, place)
        return await proceed()

    async def call(self, calls: Sequence[Call], place: Place | None, proceed: RunCalls) -> list[Result]:
        results = await proceed(calls)
        if place is None:  # An outside agent's next request shows what its tools gave.
            return results
        for start, change in zip(self._starts, self._changes, strict=True):
            if start == place and change.observation is not None:
                first, *others = results
                results = [
                    replace(first, text=change.observation),
                    *(replace(each, text="") for each in others),
                ]
        step, now = self._steps.get(place), storable("\n".join(result.text for result in results))
        redact = Redactor.of_environment().value
        is_as_stored = step is None or redact(step.observation) == redact(now)
        if step and place < self._starts[-1] and not is_as_stored:
            raise self._refuse(f"{step.action} now gives another result")
        return results

    def _recorded_reply(self, request: Request, place: Place) -> Reply:
        step = self._steps.get(place)
        if step is None or place.attempt >= len(step.attempts):
            raise self._refuse("its replies no longer lead to the same steps")
        attempt = step.attempts[place.attempt]
        seconds = step.timing.model_s and step.timing.model_s * self._unqueued / len(step.attempts)
        # An accepted reply that has a successor was a draft, which most often ends at a token limit.
        is_draft = attempt.verdict == "accepted" and place.attempt + 1 < len(step.attempts)
        is_cut = attempt.verdict == "truncated" or is_draft
        return recorded_reply(attempt, truncated=is_cut, seconds=seconds, shared=True)

    def _refuse(self, why: str) -> UserError:
        self._failure = UserError(
            f"The episode cannot be restored to step {self._changes[-1].step}: {why}. "
            "Replay it from an earlier step."
        )
        return self._failure


def _say_natively(action: Action) -> Reply:
    """Read an action as `traces show` prints one: calls, or else an answer."""
    text = action.text or ""
    calls = [
        CallPart(call.name, to_json(call.arguments), digest(text, number)[:9])
        for number, call in enumerate(calls_shown(text))
    ]
    return Reply(calls=calls) if calls else Reply(text)


def _places_in_segments(episode: Trajectory) -> list[Place]:
    """Give each step the place that our loop would. A user's message has that of the step that answers it."""
    taken, places = Counter[int](), []
    for step in episode.steps:
        places.append(Place(step.segment, taken[step.segment]))
        if step.source != "user":
            taken[step.segment] += 1
    return places


def _places_in_time(episode: Trajectory) -> list[Place]:
    """Number the model's steps as they were asked for. Any other step has the place of the next of those."""
    times = {n: step.timing.started_at for n, step in enumerate(episode.steps) if step.attempts}
    order = sorted(times, key=lambda n: time.timestamp() if (time := times[n]) else 0)
    ranks = {number: rank for rank, number in enumerate(order)}
    places, rank = [], len(order)
    for number in reversed(range(len(episode.steps))):
        rank = ranks.get(number, rank)
        places.append(Place(0, rank))
    return places[::-1]


@dataclass(frozen=True)
class _Recorded:
    step: int
    place: Place
    body: Json


class _Finder:
    """Finds an outside agent's place by what it asks, since requests sent at once may come in any order."""

    def __init__(
        self, original: Trajectory, places: Sequence[Place], start: Place, changes: Sequence[Change]
    ) -> None:
        recorded = [
            _Recorded(
                number, replace(places[number], attempt=attempt), original.request(number, attempt) or {}
            )
            for number, step in enumerate(original.steps)
            for attempt in range(len(step.attempts))
        ]
        recorded.sort(key=lambda each: each.place)
        self.waiting = [each for each in recorded if each.place < start]
        """The agent has yet to send these requests again."""
        self._later, self._start, self._is_live = recorded[len(self.waiting) :], start, False
        # Past the shortest `max_result`, a result differs by the change itself.
        limits = [
            values.get("max_result", "") for values in (original.arm.components, *(c.set for c in changes))
        ]
        self._compared = min((int(limit) for limit in limits if limit.isdigit()), default=None)

    @property
    def next_place(self) -> Place:
        return self.waiting[0].place if self.waiting else _PAST_THE_RECORD

    def find(self, request: Request) -> Place:
        assert request.http
        if self._is_live:
            return _PAST_THE_RECORD
        wire = request.http.wire
        now = _read(wire, request.http.body)
        for each in self.waiting:
            if _read(wire, each.body) == now:
                self.waiting.remove(each)
                return each.place
        later = [_read(wire, each.body) for each in self._later]
        if not self.waiting:
            self._is_live = True
            self._check_results(later, now)
            return self._start
        if now not in later:
            raise _difference(self.waiting[0].step, _read(wire, self.waiting[0].body), now)
        return _PAST_THE_RECORD

    def _check_results(self, later: list[Reading], now: Reading) -> None:
        """The first live request may differ by the change, but not in what the tools have just given."""
        if later and all(reading[-1][0].endswith("(tool)") for reading in (now, later[0])):
            result = now[-1][1][: self._compared]
            if all(reading[-1][1][: self._compared] != result for reading in later):
                raise _difference(self._later[0].step, later[0], [*later[0][:-1], now[-1]])


def _read(wire: Wire, body: Json) -> Reading:
    """Leave out a request's other fields, which hold ids that differ from run to run."""
    messages = [
        (f"message {n} ({each.role})", _shown(each)) for n, each in enumerate(wire.read_request(body))
    ]
    return [("the tools", to_json(body.get("tools") or [])), *messages]


def _shown(message: Message) -> str:
    calls = (f"{each.name}({to_json(parse_arguments(each.arguments))})" for each in message.calls)
    return "\n".join(filter(None, [message.text, *calls]))


def _difference(step: int, before: Reading, now: Reading) -> Diverged:
    pairs = zip_longest(before, now, fillvalue=("", ""))
    (where, was), (other, text) = next((old, new) for old, new in pairs if old != new)
    start = max(0, common_prefix(was, text) - _QUOTED // 3)
    was, text = was[start : start + _QUOTED], text[start : start + _QUOTED]
    return Diverged(
        f"at step {step} the agent asks something else. In {where or other}, {was!r} is now {text!r}"
    )
