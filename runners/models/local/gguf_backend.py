"""A GGUF file, on llama.cpp."""

from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import llama_cpp

from ....traces.cache import content_hash
from ...syntax.chat_template import ChatTemplate
from ..base import Settings
from .backend import Local, slots_for
from .gguf_native import MAX_SEQUENCES, Context, Weights

# Generations in flight. 24 takes a vote's 21 draws at once, and more would crowd the KV cache with long
# episodes. The GPU's figure is unmeasured.
_CPU_BATCH, _GPU_BATCH = 24, 64


class Llama(Local):
    name = "llama.cpp"

    def __init__(self, path: Path, settings: Settings, template: str | None = None) -> None:
        super().__init__(path.stem, settings)
        self._path = path
        self._gpu_layers = settings.gpu_layers if llama_cpp.llama_supports_gpu_offload() else 0
        self.concurrency = _GPU_BATCH if self._gpu_layers else _CPU_BATCH
        # Mapped and not repacked, the weights are checked for their size without being read.
        with closing(Weights(path, repack=False)) as weights:
            own, *marks = weights.chat_template
            self._special_tokens = weights.special_tokens()
            self._trained_length = llama_cpp.llama_model_n_ctx_train(weights.pointer)
        self._chat_template = ChatTemplate(source, *marks) if (source := template or own) else None
        self.weights = content_hash(path)
        self.identity = {"weights": self.weights, "context": settings.context, "template": template}
        self.environment = {
            **{package: version(package) for package in ("llama-cpp-python", "llguidance")},
            "threads": str(self._threads),
            "device": "gpu" if self._gpu_layers else "cpu",
        }

    def _load(self, concurrency: int) -> tuple[Weights, Context]:
        tokens = self._settings.kv_tokens or 2 * self._settings.context
        weights = self._held.enter_context(closing(Weights(self._path, gpu_layers=self._gpu_layers)))
        sequences = min(slots_for(concurrency, can_share=not weights.is_recurrent), MAX_SEQUENCES)
        context = Context(weights, tokens=tokens, sequences=sequences, threads=self._threads)
        return weights, self._held.enter_context(closing(context))
