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
from .torch_attention import Batch, Layers, Span, attend

BATCH_TOKENS = 512

_ATTENTION = "whyloop"
_PLAIN_LAYERS = {"attention", "full_attention", "sliding_attention"}

transformers.AttentionInterface.register(_ATTENTION, attend)


def can_share(model: Any, longest: int) -> bool:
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
    first = np.zeros(1, np.int64)
    trial = Batch([Span(first, 0, 1)], first, {}, 1, model.device)
    try:
        _forward(model, [0], [0], first, trial)
    except (TypeError, NotImplementedError):
        trial.calls.clear()
    # Some architectures put their window only in the mask or the cache, and ours gets neither.
    hides_window = not trial.has_window and _narrowest_window(config, longest) < longest
    if len(trial.calls) != config.num_hidden_layers or hides_window:
        model.set_attn_implementation(own)
        return False
    return True


def _narrowest_window(config: Any, longest: int) -> int:
    if "sliding_attention" not in (getattr(config, "layer_types", None) or ["sliding_attention"]):
        return longest
    return min(getattr(layer, "sliding_window", None) or longest for layer in config.per_layer_config)


@torch.inference_mode()
def _forward(
    model: Any, tokens: Sequence[int], positions: Sequence[int], wanted: NDArray[np.int64], batch: Batch
) -> torch.Tensor:
    return model(
        input_ids=torch.tensor([tokens], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        use_cache=False,
        # Given a count in place of rows, a model may drop the other rows before its last layers.
        logits_to_keep=torch.tensor(wanted if len(wanted) else [0], device=model.device),
        whyloop_batch=batch,
    ).logits[0]


class SharedCache:
    """Each token has a cell, and a prefix that sequences have in common has the same cells in all of them."""

    can_share = True
    batch_tokens = BATCH_TOKENS

    def __init__(self, model: Any, *, tokens: int, sequences: int, longest: int) -> None:
        self._model, self.sequences = model, sequences
        self._layers: Layers = {}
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
        wanted = np.flatnonzero(is_wanted)
        batch = Batch(spans, free, self._layers, len(self._holders), self._model.device)
        logits = _forward(self._model, tokens, positions, wanted, batch)
        self._logits = dict(zip(wanted.tolist(), logits.cpu(), strict=False))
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
        self._name = next((name for name in ("cache_params", "state") if name in taken), "cache")
        self._takes_positions = "position_ids" in taken
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        self._caches: dict[int, Any] = {}
        self._tokens: dict[int, list[int]] = {}
        self._logits: dict[int, NDArray[np.float32]] = {}

    @torch.inference_mode()
    def decode(self, rows: Sequence[Row]) -> bool:
        """Recurrent layers read a whole prompt, and then only one token at a time."""
        self._logits = {}
        for row, (token, _, sequence, is_wanted) in enumerate(rows):
            self._tokens.setdefault(sequence, []).append(token)
            if is_wanted or self._caches.get(sequence) is not None:
                self._logits[row] = self._read(sequence)
        return True

    def _read(self, sequence: int) -> NDArray[np.float32]:
        """The model prepares its inputs as for `generate`, and may start again if its rotation changes."""
        tokens = torch.tensor([self._tokens[sequence]], device=self._model.device)
        cache = self._caches.get(sequence)
        given: dict[str, Any] = {self._name: cache, **self._options}
        if self._takes_positions:
            given["position_ids"] = torch.arange(tokens.shape[1], device=tokens.device)[None]
        inputs = self._model.prepare_inputs_for_generation(
            tokens,
            next_sequence_length=None if cache is None else 1,
            is_first_iteration=cache is None,
            use_cache=True,
            **given,
        )
        output = self._model(**inputs, return_dict=True)
        # A model that returns no cache reads the whole sequence for each token.
        self._caches[sequence] = output.get(self._name)
        return output.logits[0, -1].float().cpu().numpy()

    def logits(self, row: int) -> NDArray[np.float32]:
        return self._logits[row]

    def holds(self, sequence: int, length: int) -> bool:
        return False

    def cut(self, sequence: int, length: int) -> None:
        self._caches.pop(sequence, None)
        self._tokens.pop(sequence, None)

    def copy(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError
