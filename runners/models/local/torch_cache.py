"""The KV caches of a model on torch: one that all sequences share, or else one for each."""

import inspect
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from .engine import Row
from .torch_attention import Batch, Layer, Span, attend

BATCH_TOKENS = 512

_ATTENTION = "whyloop"
_PLAIN_LAYERS = {"attention", "full_attention", "sliding_attention"}

transformers.AttentionInterface.register(_ATTENTION, attend)


def can_share(model: Any) -> bool:
    """Say whether tokens meet only in plain attention, and if so have the model use ours."""
    config = model.config.get_text_config()
    # These kinds of rotation depend on the longest sequence in the batch.
    scales_by_length = any(
        kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")
    )
    if (
        not model.is_backend_compatible()
        or not set(getattr(config, "layer_types", None) or ()) <= _PLAIN_LAYERS
        or any(isinstance(each, torch.nn.Conv1d) or hasattr(each, "sinks") for each in model.modules())
        or scales_by_length
    ):
        return False
    own = model.config._attn_implementation
    model.set_attn_implementation(_ATTENTION)
    trial = SharedCache(model, tokens=1, sequences=1, longest=1)
    try:
        trial.decode([(0, 0, 0, True)])
    except (TypeError, NotImplementedError):
        trial.layers.clear()
    if len(trial.layers) != config.num_hidden_layers:
        model.set_attn_implementation(own)
        return False
    return True


class SharedCache:
    """Each token has a cell, and a prefix that sequences have in common has the same cells in all of them."""

    can_share = True
    batch_tokens = BATCH_TOKENS

    def __init__(self, model: Any, *, tokens: int, sequences: int, longest: int) -> None:
        self._model, self.sequences = model, sequences
        self.layers: dict[torch.nn.Module, Layer] = {}
        self._cells = np.zeros((sequences, longest), np.int64)
        self._lengths = [0] * sequences
        self._holders = np.zeros(tokens, np.int32)
        """How many sequences hold each cell."""
        self._logits: dict[int, torch.Tensor] = {}

    @torch.inference_mode()
    def decode(self, rows: Sequence[Row]) -> bool:
        free = np.flatnonzero(self._holders == 0)[: len(rows)]
        if len(free) < len(rows):
            return False
        tokens, positions, sequences, is_wanted = zip(*rows, strict=True)
        self._holders[free], self._cells[sequences, positions] = 1, free
        spans, first_row = [], 0
        for sequence, own in groupby(sequences):
            n_new = len(list(own))
            self._lengths[sequence] += n_new
            spans.append(Span(self._cells[sequence, : self._lengths[sequence]], first_row, n_new))
            first_row += n_new
        device, wanted = self._model.device, np.flatnonzero(is_wanted)
        logits = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
            logits_to_keep=torch.from_numpy(wanted).to(device) if len(wanted) else 1,
            whyloop_batch=Batch(spans, free, self.layers, len(self._holders), device),
        ).logits
        self._logits = dict(zip(wanted.tolist(), logits[0].cpu(), strict=False))
        return True

    def logits(self, row: int) -> NDArray[np.float32]:
        return self._logits[row].float().numpy()

    def holds(self, sequence: int, length: int) -> bool:
        return True

    def cut(self, sequence: int, length: int) -> None:
        self._holders[self._cells[sequence, length : self._lengths[sequence]]] -= 1
        self._lengths[sequence] = min(length, self._lengths[sequence])

    def copy(self, source: int, target: int, length: int) -> None:
        self._cells[target, :length], self._lengths[target] = self._cells[source, :length], length
        self._holders[self._cells[source, :length]] += 1


class SeparateCaches:
    """Any architecture runs like this, one sequence at a time, with the cache that transformers gives it."""

    can_share = False
    batch_tokens = BATCH_TOKENS

    def __init__(self, model: Any, *, sequences: int) -> None:
        self._model, self.sequences = model, sequences
        taken = inspect.signature(model.forward).parameters
        self._name = next(
            name for name in ("cache", "cache_params", "state", "past_key_values") if name in taken
        )
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        self._caches: dict[int, Any] = {}
        self._unread: dict[int, list[int]] = {}
        self._logits: dict[int, NDArray[np.float32]] = {}

    @torch.inference_mode()
    def decode(self, rows: Sequence[Row]) -> bool:
        """Recurrent layers read a whole prompt, and then only one token at a time."""
        self._logits = {}
        for row, (token, _, sequence, is_wanted) in enumerate(rows):
            self._unread.setdefault(sequence, []).append(token)
            if is_wanted or sequence in self._caches:
                tokens = torch.tensor([self._unread.pop(sequence)], device=self._model.device)
                cache = {self._name: self._caches.get(sequence)}
                output = self._model(input_ids=tokens, use_cache=True, **cache, **self._options)
                self._caches[sequence] = output[self._name]
                self._logits[row] = output.logits[0, -1].float().cpu().numpy()
        return True

    def logits(self, row: int) -> NDArray[np.float32]:
        return self._logits[row]

    def holds(self, sequence: int, length: int) -> bool:
        return False

    def cut(self, sequence: int, length: int) -> None:
        self._caches.pop(sequence, None)
        self._unread.pop(sequence, None)

    def copy(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError
