"""Continuous batching: every decode advances all generations, and what the cache holds is not decoded again.

Each sequence of the KV cache is a slot that remembers its tokens. A generation starts from the longest prefix
that any slot holds, which is its own episode's last step, or else the exemplars that all episodes share.
Generations that agree so far, such as the draws of a vote, ride in one slot until their tokens part.
"""

import codecs
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import llguidance
import numpy as np
from numpy.typing import NDArray

from ....schema.request_log import common_prefix
from ...messages import ContextOverflow, Reply, Request
from ..base import OnText, StopStrings

# Waiting for another generation's prefill costs a turn of the batch, so it has to save this many tokens.
_WORTH_WAITING_FOR = 16
# Drawing a block and then a token in it takes a hundredth of the random numbers.
_BLOCK = 256

Row = tuple[int, int, int, bool]
"""A token to decode, its position, its sequence, and whether its logits are wanted."""


class Vocabulary(Protocol):
    @cached_property
    def guidance(self) -> llguidance.LLTokenizer: ...

    def tokenize(self, text: str) -> list[int]: ...

    def piece(self, token: int) -> bytes: ...

    def ends_text(self, token: int) -> bool: ...


class Context(Protocol):
    """A model with a KV cache for many sequences."""

    sequences: int
    batch_tokens: int
    can_share: bool
    """A sequence can be cut back to a prefix, and lend it to another."""

    def decode(self, rows: Sequence[Row]) -> bool:
        """The rows of a sequence follow each other. Return False if the cache is full."""
        ...

    def logits(self, row: int) -> NDArray[np.float32]: ...

    def holds(self, sequence: int, length: int) -> bool:
        """Say whether a sequence can go on from its first `length` tokens."""
        ...

    def cut(self, sequence: int, length: int) -> None: ...

    def copy(self, source: int, target: int, length: int) -> None: ...


class Generation:
    """A request is answered token by token, under its constraint and with its own random numbers."""

    def __init__(self, request: Request, vocabulary: Vocabulary, on_text: OnText | None = None) -> None:
        self.tokens = vocabulary.tokenize(request.prompt or "")
        self.prompt_length = len(self.tokens)
        self.reused = self.prompt_length - 1
        """Reused tokens are those of the prompt that were never prefilled on this request's account."""
        self.seconds = 0.0
        self.reply: Future[Reply] = Future()
        self._request, self._vocabulary = request, vocabulary
        self._random = np.random.default_rng(request.seed)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = StopStrings(request.stop, on_text)
        self._matcher, self._allowed = None, None
        if request.constraint:
            grammar = llguidance.grammar_from(*request.constraint)  # type: ignore[arg-type]
            self._matcher = llguidance.LLMatcher(vocabulary.guidance, grammar, log_level=0)
            self._check_constraint()

    @property
    def is_forced(self) -> bool:
        """A token is forced when the constraint allows no other, so that any logits give the same."""
        return self._matcher is not None and np.count_nonzero(self._mask(self._matcher)) == 1

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        """Choose the next token, and return the reply if that ends it."""
        token = self._choose(logits)
        self._allowed = None
        self.tokens.append(token)
        ended = self._vocabulary.ends_text(token) or self._text.add(
            self._decoder.decode(self._vocabulary.piece(token))
        )
        if self._matcher and not ended:
            self._matcher.consume_token(token)
            self._check_constraint()
            ended = self._matcher.is_stopped()
        written = len(self.tokens) - self.prompt_length
        if not ended and written < self._request.max_tokens:
            return None
        return Reply(
            self._text.finish(),
            truncated=not ended,
            prompt_tokens=self.prompt_length,
            completion_tokens=written,
            reused_tokens=self.reused,
            seconds=self.seconds,
        )

    def _choose(self, logits: NDArray[np.float32]) -> int:
        if self._matcher:
            logits = np.where(self._mask(self._matcher)[: len(logits)], logits, -np.inf)
        if self._request.temperature == 0:
            return int(logits.argmax())
        weights = np.exp((logits - logits.max()) / self._request.temperature)
        start = _BLOCK * self._race(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._race(weights[start : start + _BLOCK])

    def _mask(self, matcher: llguidance.LLMatcher) -> NDArray[np.uint8]:
        if self._allowed is None:
            bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            self._allowed = np.unpackbits(bits, bitorder="little")
        return self._allowed

    def _race(self, weights: NDArray[np.float32]) -> int:
        """Draw by exponential clocks. When batching moves the weights a little, only a near-tie changes.

        A running sum of the weights would carry every such move into all the tokens after it.
        """
        return int((weights / self._random.standard_exponential(len(weights))).argmax())

    def _check_constraint(self) -> None:
        if self._matcher and self._matcher.is_error():
            raise ValueError(f"llguidance cannot follow the constraint: {self._matcher.get_error()[:300]}")


@dataclass
class Slot:
    sequence: int
    tokens: list[int] = field(default_factory=list)
    """The tokens in the cache."""
    prompt_length: int = 0
    riders: list[Generation] = field(default_factory=list)
    started: int = 0
    """The count of admissions at which the slot last got a first rider orders slots by age."""

    @property
    def goal(self) -> list[int]:
        return self.riders[0].tokens

    @property
    def unread(self) -> int:
        return len(self.goal) - len(self.tokens)


class Engine:
    def __init__(self, context: Context, longest: int) -> None:
        self._context, self._longest = context, longest
        self._slots = [Slot(sequence) for sequence in range(context.sequences)]
        self._waiting: deque[Generation] = deque()
        self._admitted = 0
        self._crowded = False

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._busy())

    def submit(self, generation: Generation) -> None:
        if generation.prompt_length >= self._longest:
            _settle(generation, ContextOverflow())
        elif not generation.prompt_length:
            _settle(generation, ValueError("The prompt is empty, so the model has nothing to go on from."))
        else:
            self._waiting.append(generation)

    def step(self) -> None:
        """Decode once: a token for each generation that is under way, and as much prefill as fits."""
        for slot in self._busy():
            self._seat(slot, [rider for rider in slot.riders if not rider.reply.cancelled()])
        self._admit()
        rows: list[Row] = []
        spans: list[tuple[Slot, list[int], int]] = []
        for slot in sorted(self._busy(), key=lambda slot: (slot.unread > 1, slot.started)):
            start, last = len(slot.tokens), len(slot.goal) - 1
            if new := slot.goal[start : start + self._context.batch_tokens - len(rows)]:
                rows += [(token, at, slot.sequence, at == last) for at, token in enumerate(new, start)]
                spans.append((slot, new, len(rows) - 1))
        if not rows:
            return
        started = time.perf_counter()
        if not self._context.decode(rows):
            return self._make_room()
        per_token = (time.perf_counter() - started) / len(rows)
        for slot, new, row in spans:
            slot.tokens += new
            for rider in slot.riders:
                rider.seconds += per_token * min(len(new), max(0, len(slot.tokens) - rider.reused))
            if not slot.unread:
                logits = self._context.logits(row)
                self._advance(slot, logits)
                # Forced tokens are read later, together and without logits of their own.
                while slot.riders and all(rider.is_forced for rider in slot.riders):
                    self._advance(slot, logits)

    def fail_all(self, error: Exception) -> None:
        for generation in [*self._waiting, *(rider for slot in self._slots for rider in slot.riders)]:
            _settle(generation, error)
        self._waiting.clear()
        for slot in self._slots:
            self._seat(slot, [])
            self._cut(slot, 0)

    def _busy(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.riders]

    def _advance(self, slot: Slot, logits: NDArray[np.float32]) -> None:
        going_on = []
        for rider in slot.riders:
            try:
                outcome = rider.advance(logits)
            except Exception as error:
                outcome = error
            if outcome is None and len(rider.tokens) >= self._longest:
                outcome = ContextOverflow()
            if outcome is None:
                going_on.append(rider)
            else:
                _settle(rider, outcome)
        staying = [rider for rider in going_on if rider.tokens[-1] == going_on[0].tokens[-1]]
        self._waiting.extendleft(rider for rider in going_on if rider not in staying)
        self._seat(slot, staying)

    def _admit(self) -> None:
        for _ in range(len(self._waiting)):
            generation = self._waiting.popleft()
            if not generation.reply.cancelled() and (self._crowded or not self._place(generation)):
                self._waiting.append(generation)

    def _ride(self, generation: Generation) -> bool:
        if same := next((slot for slot in self._busy() if slot.goal == generation.tokens), None):
            same.riders.append(generation)
        return same is not None

    def _place(self, generation: Generation) -> bool:
        # The last token is always decoded, since its logits are needed.
        wanted = generation.tokens[:-1] if self._context.can_share else []
        if wanted and self._ride(generation):
            return True
        busy = self._busy()
        free = [slot for slot in self._slots if not slot.riders]
        held = {slot.sequence: self._reusable(slot, wanted) for slot in self._slots}
        source = max(self._slots, key=lambda slot: (held[slot.sequence], not slot.riders))
        length = held[source.sequence]
        coming = max((common_prefix(slot.goal, wanted) for slot in busy if slot.unread > 1), default=0)
        if not free or coming >= length + _WORTH_WAITING_FOR:
            return False
        if not source.riders and length >= source.prompt_length - 1:
            target = source  # The next step of the episode that was here.
        else:
            target = min(free, key=lambda slot: (bool(slot.tokens), slot.started))
        self._cut(target, length if target is source else 0)
        if target is not source and length:
            self._context.copy(source.sequence, target.sequence, length)
            target.tokens = wanted[:length]
        self._admitted += 1
        target.riders, target.started = [generation], self._admitted
        target.prompt_length = generation.prompt_length
        generation.reused = min(generation.reused, length)
        return True

    def _reusable(self, slot: Slot, wanted: list[int]) -> int:
        length = common_prefix(slot.tokens, wanted)
        return length if length and self._context.holds(slot.sequence, length) else 0

    def _make_room(self) -> None:
        """The cache is full. Forget the stalest idle slot, or else make the newest generation wait."""
        if stale := [slot for slot in self._slots if slot.tokens and not slot.riders]:
            return self._cut(min(stale, key=lambda slot: slot.started), 0)
        busy = self._busy()
        slot = max(busy, key=lambda slot: slot.started)
        riders = slot.riders
        self._seat(slot, [])
        self._cut(slot, 0)
        if len(busy) > 1:
            self._waiting.extendleft(riders)
            self._crowded = True
        else:
            for rider in riders:
                _settle(rider, RuntimeError("One episode does not fit in the KV cache. Raise kv_tokens."))

    def _seat(self, slot: Slot, riders: list[Generation]) -> None:
        slot.riders = riders
        if not riders:
            self._crowded = False

    def _cut(self, slot: Slot, length: int) -> None:
        self._context.cut(slot.sequence, length)
        del slot.tokens[length:]


def _settle(generation: Generation, outcome: Reply | Exception) -> None:
    with suppress(InvalidStateError):  # It was aborted meanwhile.
        if isinstance(outcome, Reply):
            generation.reply.set_result(outcome)
        else:
            generation.reply.set_exception(outcome)
