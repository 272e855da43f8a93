"""Feed the engine, which runs in another thread, from the event loop."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from ....traces.errors import UserError
from ...messages import Reply, Request
from ...syntax.chat_template import ChatTemplate
from ..abilities import Abilities
from ..base import OnText, Settings
from ..chat_serving import ChatServing
from .engine import Context, Engine, Generation, Vocabulary

# All local models load and decode in this one thread, and take turns. OpenMP gives each thread a team of its
# own, and once there are two teams they sleep between operations, which halves their speed.
_THREAD = ThreadPoolExecutor(1)


def default_threads() -> int:
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    import joblib

    # Hyperthreads slow a decode down, and threads beyond a container's quota make it crawl.
    return joblib.cpu_count(only_physical_cores=True)


class Local(ChatServing):
    """A subclass brings the weights and their cache. The scheduling and the sampling are the engine's."""

    _chat_template: ChatTemplate | None
    _special_tokens: Mapping[str, int]
    _trained_length: int
    """The model was trained on texts of at most this many tokens."""

    def __init__(self, label: str, settings: Settings) -> None:
        self.label = self.model = label
        self._settings = settings
        self._threads = settings.threads or default_threads()
        self._held = ExitStack()

    @abstractmethod
    def _load(self, concurrency: int) -> tuple[Vocabulary, Context]:
        """Load the weights, and make their cache. What has to be released goes in `_held`."""

    @property
    def _longest(self) -> int:
        return min(self._settings.context, self._trained_length)

    def abilities(self) -> Abilities:
        kinds = ("lark", "gbnf", "json_schema")
        return Abilities(template=self._template, special_tokens=self._special_tokens, constraints=kinds)

    def _template(self) -> ChatTemplate:
        if self._chat_template is None:
            raise UserError(f"{self.label} has no chat template. Give one with --set chat_template=FILE.")
        return self._chat_template

    async def open(self, concurrency: int) -> None:
        tokens = self._settings.kv_tokens
        if tokens and tokens < self._longest:
            raise UserError(
                f"kv_tokens={tokens} cannot hold one episode of {self._longest}. Raise it, or lower context."
            )
        await asyncio.wrap_future(_THREAD.submit(self._start, concurrency))

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        generation = Generation(request, self._vocabulary, on_text)
        _THREAD.submit(_admit, self._engine, generation)
        return await asyncio.wrap_future(generation.reply)

    async def close(self) -> None:
        _THREAD.submit(self._held.close).result()

    def _start(self, concurrency: int) -> None:
        self._vocabulary, context = self._load(concurrency)
        self._engine = Engine(context, self._longest)
        self._held.callback(self._stop)

    def _stop(self) -> None:
        self._engine.fail_all(RuntimeError(f"{self.label} was closed."))
        del self._engine  # It holds the weights.


def _admit(engine: Engine, generation: Generation) -> None:
    if engine.idle:
        _THREAD.submit(_step, engine)
    engine.submit(generation)


def _step(engine: Engine) -> None:
    try:
        engine.step()
    except Exception as error:
        engine.fail_all(error)
    if not engine.idle:
        _THREAD.submit(_step, engine)


def slots_for(concurrency: int, *, can_share: bool) -> int:
    """Spare slots keep the caches of episodes that are between two steps."""
    return 2 * concurrency + 2 if can_share else concurrency
