"""Continuous batching: every decode advances all generations, and no prefix is prefilled twice.

Each sequence of the KV cache is a slot that remembers its tokens. A generation starts from the longest prefix
that any slot holds, which is its own episode's last step, or else the exemplars that all episodes share.
"""

import time
from collections import deque
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from ....schema.request_log import common_prefix
from ...messages import ContextOverflow, Reply
from .generation import Generation
from .native import Context

# Waiting for another generation's prefill costs a turn of the batch, so it has to save this many tokens.
_WORTH_WAITING_FOR = 16


@dataclass
class Slot:
    sequence: int
    tokens: list[int] = field(default_factory=list)
    prompt_length: int = 0
    generation: Generation | None = None
    started: int = 0
    """When its latest generation began, as a count of admissions."""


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
        else:
            self._waiting.append(generation)

    def step(self) -> None:
        """One decode: a token for each generation that is under way, and as much prefill as fits."""
        for slot, generation in self._busy():
            if generation.reply.cancelled():
                self._release(slot)
        self._admit()
        rows: list[tuple[int, int, int, bool]] = []
        spans: list[tuple[Slot, Generation, list[int], int]] = []
        for slot, generation in sorted(self._busy(), key=lambda pair: (_unread(*pair) > 1, pair[0].started)):
            start, last = len(slot.tokens), len(generation.tokens) - 1
            if new := generation.tokens[start : start + self._context.batch_tokens - len(rows)]:
                rows += [(token, at, slot.sequence, at == last) for at, token in enumerate(new, start)]
                spans.append((slot, generation, new, len(rows) - 1))
        if not rows:
            return
        started = time.perf_counter()
        if not self._context.decode(rows):
            return self._make_room()
        per_token = (time.perf_counter() - started) / len(rows)
        for slot, generation, new, row in spans:
            slot.tokens += new
            generation.seconds += per_token * len(new)
            if not _unread(slot, generation):
                self._advance(slot, generation, row)

    def fail_all(self, error: Exception) -> None:
        for generation in [*self._waiting, *(generation for _, generation in self._busy())]:
            _settle(generation, error)
        self._waiting.clear()
        for slot in self._slots:
            self._release(slot)
            self._cut(slot, 0)

    def _busy(self) -> list[tuple[Slot, Generation]]:
        return [(slot, slot.generation) for slot in self._slots if slot.generation]

    def _advance(self, slot: Slot, generation: Generation, row: int) -> None:
        try:
            outcome = generation.advance(self._context.logits(row))
        except Exception as error:
            outcome = error
        if outcome is None and len(generation.tokens) >= self._longest:
            outcome = ContextOverflow()
        if outcome is not None:
            self._release(slot)
            _settle(generation, outcome)

    def _admit(self) -> None:
        for _ in range(len(self._waiting)):
            generation = self._waiting.popleft()
            if not generation.reply.cancelled() and (self._crowded or not self._place(generation)):
                self._waiting.append(generation)

    def _place(self, generation: Generation) -> bool:
        free = [slot for slot in self._slots if not slot.generation]
        # The last token is always decoded, since its logits are needed.
        wanted = generation.tokens[:-1] if self._context.can_share else []
        held = {slot.sequence: common_prefix(slot.tokens, wanted) for slot in self._slots}
        source = max(self._slots, key=lambda slot: (held[slot.sequence], not slot.generation))
        length = held[source.sequence]
        coming = max((common_prefix(other.tokens, wanted) for _, other in self._busy()), default=0)
        if not free or coming >= length + _WORTH_WAITING_FOR:
            return False
        if not source.generation and length >= source.prompt_length - 1:
            target = source  # The next step of the episode that was here.
        else:
            target = min(free, key=lambda slot: (bool(slot.tokens), slot.started))
        self._cut(target, length if target is source else 0)
        if target is not source and length:
            self._context.copy(source.sequence, target.sequence, length)
            target.tokens = wanted[:length]
        self._admitted += 1
        target.generation, target.prompt_length, target.started = (
            generation,
            generation.prompt_length,
            self._admitted,
        )
        generation.reused = min(
            length, generation.prompt_length if generation.reused is None else generation.reused
        )
        return True

    def _make_room(self) -> None:
        """The cache is full. Forget the stalest idle slot, or else make the newest generation wait."""
        if stale := [slot for slot in self._slots if slot.tokens and not slot.generation]:
            return self._cut(min(stale, key=lambda slot: slot.started), 0)
        busy = self._busy()
        slot, generation = max(busy, key=lambda pair: pair[0].started)
        self._release(slot)
        self._cut(slot, 0)
        if len(busy) == 1:
            _settle(generation, RuntimeError("One episode does not fit in the KV cache. Raise kv_tokens."))
        else:
            self._waiting.appendleft(generation)
            self._crowded = True

    def _release(self, slot: Slot) -> None:
        slot.generation, self._crowded = None, False

    def _cut(self, slot: Slot, length: int) -> None:
        self._context.cut(slot.sequence, length)
        del slot.tokens[length:]


def _unread(slot: Slot, generation: Generation) -> int:
    return len(generation.tokens) - len(slot.tokens)


def _settle(generation: Generation, outcome: Reply | Exception) -> None:
    with suppress(InvalidStateError):  # It was aborted meanwhile.
        if isinstance(outcome, Reply):
            generation.reply.set_result(outcome)
        else:
            generation.reply.set_exception(outcome)
