"""Feed the engine, which runs in a thread of its own, from the event loop."""

import asyncio
import os
import queue
import threading
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path

import llama_cpp

from ....traces.cache import content_hash
from ....traces.errors import UserError
from ...messages import Reply, Request
from ...syntax.chat_template import ChatTemplate
from ..abilities import Abilities
from ..base import OnText, Settings
from ..chat_serving import ChatServing
from .engine import Engine, Generation
from .native import MAX_SEQUENCES, Context, Weights

# Generations in flight. 24 takes a vote's 21 draws at once, and more would crowd the KV cache with long
# episodes. The GPU's figure is unmeasured.
_CPU_BATCH, _GPU_BATCH = 24, 64


def default_threads() -> int:
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    import joblib

    # Hyperthreads slow a decode down, and threads beyond a container's quota make it crawl.
    return joblib.cpu_count(only_physical_cores=True)


class Llama(ChatServing):
    name = "llama.cpp"

    def __init__(self, path: Path, settings: Settings, template: str | None = None) -> None:
        self._path, self._settings = path, settings
        self._threads = settings.threads or default_threads()
        self._gpu_layers = settings.gpu_layers if llama_cpp.llama_supports_gpu_offload() else 0
        self.concurrency = _GPU_BATCH if self._gpu_layers else _CPU_BATCH
        # Mapped and not repacked, the weights are checked for their size without being read.
        with closing(Weights(path, repack=False)) as weights:
            own, *marks = weights.chat_template
            self._special_tokens = weights.special_tokens()
        self._chat_template = ChatTemplate(source, *marks) if (source := template or own) else None
        self.label, self.weights = path.stem, content_hash(path)
        self.model = self.label
        self.identity = {"weights": self.weights, "context": settings.context, "template": template}
        self.environment = {
            **{package: version(package) for package in ("llama-cpp-python", "llguidance")},
            "threads": str(self._threads),
            "device": "gpu" if self._gpu_layers else "cpu",
        }
        self._inbox: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._held = ExitStack()

    def abilities(self) -> Abilities:
        kinds = ("lark", "gbnf", "json_schema")
        return Abilities(
            template=self._template,
            special_tokens=self._special_tokens,
            constraints=kinds,
        )

    def _template(self) -> ChatTemplate:
        if self._chat_template is None:
            raise UserError(f"{self._path} has no chat template. Give one with --set chat_template=FILE.")
        return self._chat_template

    async def open(self, concurrency: int) -> None:
        weights = self._model = self._held.enter_context(
            closing(Weights(self._path, gpu_layers=self._gpu_layers))
        )
        longest = min(self._settings.context, llama_cpp.llama_model_n_ctx_train(weights.pointer))
        tokens = self._settings.kv_tokens or 2 * self._settings.context
        if tokens < longest:
            raise UserError(
                f"kv_tokens={tokens} cannot hold one episode of {longest}. Raise it, or lower context."
            )
        # Spare slots keep the caches of episodes that are between two steps.
        sequences = min(concurrency if weights.is_recurrent else 2 * concurrency + 2, MAX_SEQUENCES)
        context = Context(weights, tokens=tokens, sequences=sequences, threads=self._threads)
        engine = Engine(self._held.enter_context(closing(context)), longest)
        thread = threading.Thread(target=self._serve, args=[engine], daemon=True)
        thread.start()
        self._held.callback(thread.join)
        self._held.callback(self._inbox.put, None)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        generation = Generation(request, self._model, on_text)
        self._inbox.put(generation)
        return await asyncio.wrap_future(generation.reply)

    async def close(self) -> None:
        self._held.close()

    def _serve(self, engine: Engine) -> None:
        while True:
            with suppress(queue.Empty):
                while generation := self._inbox.get(block=engine.idle):
                    engine.submit(generation)
                return
            try:
                engine.step()
            except Exception as error:
                engine.fail_all(error)
