"""The graph study's policy: a 106,780-parameter transformer, trained on first use."""

import asyncio
import math
import random
import re
import threading
import time
from collections.abc import Collection, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from ....traces.errors import UserError, require
from ...messages import ConstraintKind, ContextOverflow, Reply, Request
from ..abilities import Abilities
from ..base import Backend, OnText, Settings

if TYPE_CHECKING:
    from .policy import Policy

MODELS = {"tiny[:SEED][@STEPS]": "the graph study's policy, trained here in torch"}

FULL_TRAINING = 1500
RECIPE_VERSION = 1


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    match = re.fullmatch(r"tiny(?::(\d{1,9}))?(?:@(\d{1,6}))?", name)
    if not match:
        raise UserError(
            f"Unknown model {name!r}. Write tiny, tiny:SEED or tiny:SEED@STEPS, with whole numbers."
        )
    require("torch", extra="torch", purpose="The tiny policy")
    return Tiny(int(match[1] or 0), int(match[2] or FULL_TRAINING))


class Tiny(Backend):
    """All requests that are pending go through the policy in one batch."""

    name = "tiny"
    is_local = True
    concurrency = 256
    _policy: "Policy"

    def __init__(self, seed: int, steps: int) -> None:
        self.replicate, self._steps = seed, steps
        self.label = "tiny" if steps == FULL_TRAINING else f"tiny@{steps}"
        self.identity = {"recipe": RECIPE_VERSION, "steps": steps}
        self.environment = {"torch": version("torch"), "threads": "1", "device": "cpu"}
        self._pending: list[tuple[list[int], asyncio.Future[tuple[list[float], float]]]] = []

    def abilities(self) -> Abilities:
        return Abilities(constraints=("choices",), only=("graph", "compact"))

    async def prepare(self, constraints: Collection[ConstraintKind]) -> None:
        import torch

        from .policy import cached_policy

        abandoned = threading.Event()
        try:
            recipe = (self.replicate, self._steps, RECIPE_VERSION)
            self._policy = await asyncio.to_thread(cached_policy, *recipe, abandoned)
        finally:
            abandoned.set()
        self.weights = self._policy.fingerprint()
        if torch.accelerator.is_available():
            self.environment = {**self.environment, "device": "gpu"}

    async def open(self, concurrency: int) -> None:
        """Only inference uses a GPU, so that a seed gives the same weights with one and without."""
        import torch

        if accelerator := torch.accelerator.current_accelerator(check_available=True):
            self._policy.to(accelerator)

    async def generate(self, request: Request, on_text: OnText | None = None) -> Reply:
        assert request.prompt and request.constraint, "the compact dialect always sends both"
        prompt = self._policy.encode(request.prompt)
        choices = [self._policy.encode(choice) for choice in request.constraint[1]]
        draw = random.Random(request.seed)
        written: list[int] = []
        seconds = 0.0
        while written not in choices and len(written) < request.max_tokens:
            if len(prompt) + len(written) >= self._policy.context:
                raise ContextOverflow
            allowed = sorted(
                {choice[len(written)] for choice in choices if choice[: len(written)] == written}
            )
            logits, share = await self._next_logits(prompt + written)
            written.append(_pick(allowed, logits, request.temperature, draw))
            seconds += share
        text = self._policy.decode(written)
        if on_text:
            on_text(text)
        return Reply(
            text,
            truncated=written not in choices,
            prompt_tokens=len(prompt),
            completion_tokens=len(written),
            reused_tokens=0,
            seconds=seconds,
        )

    def _next_logits(self, tokens: list[int]) -> asyncio.Future[tuple[list[float], float]]:
        loop = asyncio.get_running_loop()
        if not self._pending:
            self._batching = loop.create_task(self._run_batch())
        future = loop.create_future()
        self._pending.append((tokens, future))
        return future

    async def _run_batch(self) -> None:
        # Let the batch fill for as long as others keep joining it.
        size, quiet_turns = 0, 0
        while quiet_turns < 3:
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._pending) == size else 0
            size = len(self._pending)
        batch, self._pending = self._pending, []
        started = time.perf_counter()
        rows = self._policy.next_logits([tokens for tokens, _ in batch])
        share = (time.perf_counter() - started) / len(batch)
        for (_, future), logits in zip(batch, rows, strict=True):
            if not future.cancelled():
                future.set_result((logits, share))


def _pick(allowed: Sequence[int], logits: Sequence[float], temperature: float, draw: random.Random) -> int:
    best = max(allowed, key=logits.__getitem__)
    if temperature == 0:
        return best
    weights = [math.exp((logits[token] - logits[best]) / temperature) for token in allowed]
    return draw.choices(allowed, weights)[0]
