"""Attention for a batch of many sequences, in which a prefix that they share is attended to once.

A token attends to the shared prefix and to the rest of its sequence apart. Each part comes with the
logarithm of its softmax's sum, by which the two are weighed into one. The method is that of Hydragen
(Juravsky et al., 2024).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# A shorter prefix saves less than a second pass costs.
_WORTH_SHARING = 32
# Sequences are padded to the longest of their block, so a block takes only those of about one size.
_FEW_TOKENS, _SHORT_HISTORY = 8, 128
# The scores of more rows than this, over a long history, would not stay in the processor's cache.
_TILE = 512
# Not infinite, so that a row with nothing to see gets no weight, and no NaN.
_UNSEEN = -1e30
# bfloat16 misses a higher score by so much that the exponential of the difference may overflow.
_HIGHEST_IN_16_BITS = 2**14


class Span(NamedTuple):
    """One sequence's part of a batch."""

    cells: NDArray[np.int64]
    """The cells of all its tokens, the new ones last."""
    first_row: int
    n_new: int

    @property
    def rows(self) -> NDArray[np.int64]:
        return np.arange(self.first_row, self.first_row + self.n_new)

    @property
    def positions(self) -> NDArray[np.int64]:
        return np.arange(len(self.cells) - self.n_new, len(self.cells))


class Layer(NamedTuple):
    """The keys and the values of one layer, as (key heads, cells, width)."""

    keys: torch.Tensor
    values: torch.Tensor


Layers = dict[tuple[torch.nn.Module, int], Layer]
"""A module may attend several times in one pass, so each is listed with the count of its call."""


class Block:
    """Some rows of the batch and the cells that they attend to, as one product of matrices takes them."""

    def __init__(
        self,
        rows: NDArray[np.int64],
        cells: NDArray[np.int64],
        distances: NDArray[np.int64],
        device: torch.device,
    ) -> None:
        """`distances` is (sequences, rows, cells). It is negative for a later token, and for padding."""
        self._rows, self._cells = (torch.from_numpy(each.reshape(-1)).to(device) for each in (rows, cells))
        self._distances = distances
        self._masks: dict[tuple[int | None, int], torch.Tensor | None] = {}

    def attend(
        self, queries: torch.Tensor, layer: Layer, window: int | None, cap: float | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what each row reads, and the logarithm of its softmax's sum.

        The queries and both results are (key heads, rows, heads to a key, width).
        """
        n_sequences, n_rows, n_cells = self._distances.shape
        n_keys, _, n_heads, width = queries.shape
        keys, values = (
            each.index_select(1, self._cells).view(n_keys, n_sequences, n_cells, -1) for each in layer
        )
        # The heads that share a key are taken for further rows, so that no key is repeated.
        asking = queries.index_select(1, self._rows).view(n_keys, n_sequences, -1, width)
        if keys.dtype == torch.float16:  # Scores and sums of weighted values both pass its 65,504.
            asking, keys, values = asking.float(), keys.float(), values.float()
        read, total = _attention(asking, keys, values, self._mask(window, n_heads, keys), cap)
        by_row = (n_keys, n_sequences * n_rows, n_heads, -1)
        return read.reshape(by_row), total.reshape(by_row)

    def _mask(self, window: int | None, repeats: int, like: torch.Tensor) -> torch.Tensor | None:
        if (window, repeats) not in self._masks:
            is_unseen = self._distances < 0
            if window:
                is_unseen |= self._distances >= window
            mask = None
            if is_unseen.any():
                mask = torch.from_numpy(is_unseen).to(like).repeat_interleave(repeats, 1) * _UNSEEN
            self._masks[window, repeats] = mask
        return self._masks[window, repeats]


class Batch:
    """Which rows attend to which cells. It is worked out once, for all layers."""

    def __init__(
        self,
        spans: Sequence[Span],
        new_cells: NDArray[np.int64],
        layers: Layers,
        n_cells: int,
        device: torch.device,
    ) -> None:
        self.layers, self.n_cells = layers, n_cells
        self.calls: Counter[torch.nn.Module] = Counter()
        self.has_window = False
        self.new_cells = torch.from_numpy(new_cells).to(device)
        self.shared: list[Block] = []
        shared_rows, by_size = [], defaultdict(list)
        for length, family in _families(spans):
            if length:
                rows = np.concatenate([span.rows for span in family])
                distances = np.concatenate([span.positions for span in family])[:, None] - np.arange(length)
                self.shared.append(Block(rows, family[0].cells[:length], distances[None], device))
                shared_rows.append(rows)
            for span in family:
                by_size[_size_of(span, length)].append(span._replace(cells=span.cells[length:]))
        self.shared_rows = torch.from_numpy(np.concatenate(shared_rows)).to(device) if shared_rows else None
        self.own: list[Block] = []
        padded_rows = []
        for alike in by_size.values():
            rows, positions = (
                _padded([getattr(span, name) for span in alike]) for name in ("rows", "positions")
            )
            cells = _padded([span.cells for span in alike])
            self.own.append(Block(rows, cells, positions[:, :, None] - np.arange(cells.shape[1]), device))
            padded_rows.append(rows.reshape(-1))
        _, first_places = np.unique(np.concatenate(padded_rows), return_index=True)
        self.order = torch.from_numpy(first_places).to(device)
        """Where each row of the batch is among those of the own blocks."""


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    whyloop_batch: Batch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """transformers calls this in each layer, with the batch as one sequence: (1, heads, rows, width)."""
    batch = whyloop_batch
    if attention_mask is not None:
        raise NotImplementedError("The architecture makes a mask of its own.")
    keys, values = key[0], value[0]
    batch.calls[module] += 1
    batch.has_window |= bool(sliding_window)
    if (call := (module, batch.calls[module])) not in batch.layers:
        batch.layers[call] = Layer(
            *(each.new_empty(len(each), batch.n_cells, each.shape[-1]) for each in (keys, values))
        )
    layer = batch.layers[call]
    layer.keys[:, batch.new_cells] = keys
    layer.values[:, batch.new_cells] = values
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    queries = query[0].unflatten(0, (len(keys), -1)).transpose(1, 2).contiguous() * scale

    def read_by(blocks: Sequence[Block]) -> Iterator[torch.Tensor]:
        parts = zip(*(each.attend(queries, layer, sliding_window, softcap) for each in blocks), strict=True)
        return (torch.cat(each, dim=1) for each in parts)

    read, total = (each.index_select(1, batch.order) for each in read_by(batch.own))
    if (rows := batch.shared_rows) is not None:
        read_in_prefix, total_in_prefix = read_by(batch.shared)
        share = torch.sigmoid(total_in_prefix - total.index_select(1, rows))
        read[:, rows] = torch.lerp(read.index_select(1, rows), read_in_prefix, share)
    return read.to(query).transpose(0, 1).flatten(1, 2)[None].contiguous(), None


def _attention(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    cap: float | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's public attention does not give the softmax's sum. Its kernel does, but is slow in 16 bits."""
    if queries.is_cpu and queries.dtype == torch.float32 and not cap and keys.shape == values.shape:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return kernel(queries, keys, values, attn_mask=None if mask is None else mask[None], scale=1)
    if queries.is_cpu and queries.shape[2] > _TILE and keys.shape[2] > _TILE:
        tiles = queries.split(_TILE, dim=2)
        masks = [None] * len(tiles) if mask is None else mask.split(_TILE, dim=1)
        parts = (_attention(tile, keys, values, own, cap) for tile, own in zip(tiles, masks, strict=True))
        read, total = (torch.cat(each, dim=2) for each in zip(*parts, strict=True))
        return read, total
    scores = torch.tanh(queries.float() @ keys.float().mT / cap) * cap if cap else queries @ keys.mT
    if mask is not None:
        scores += mask
    shift = highest = scores.amax(-1, keepdim=True)
    if scores.dtype == torch.float32:
        scores -= highest
    else:
        lowest, largest = map(float, highest.aminmax())
        if lowest < _UNSEEN / 2:  # Some row sees nothing.
            shift = highest.masked_fill(highest < _UNSEEN / 2, 0)
            lowest = float(shift.min())
        if max(-lowest, largest) > _HIGHEST_IN_16_BITS:
            wide_mask = None if mask is None else mask.float()
            return _attention(queries.float(), keys.float(), values.float(), wide_mask, cap)
        # Sixteen bits round a large score too coarsely. A second product subtracts before it rounds.
        scores.copy_(-shift if mask is None else mask - shift)
        scores.flatten(0, 1).baddbmm_(queries.flatten(0, 1), keys.flatten(0, 1).mT)
    total = scores.exp_().sum(-1, keepdim=True, dtype=torch.float32)
    if shift is not highest:
        total.masked_fill_(total == 0, 1)
    return (scores.to(values) @ values) / total, total.log() + highest


def _families(spans: Sequence[Span]) -> Iterator[tuple[int, list[Span]]]:
    """Yield sequences that begin alike, with the length of what they share. That is 0 for one on its own."""
    first, *others = sorted(spans, key=lambda span: span.cells.tobytes())
    family, length = [first], 0
    for span in others:
        shortest = min(len(span.cells), len(family[0].cells))
        # Each sequence ends in a cell of its own, so two always differ somewhere.
        common = int((span.cells[:shortest] != family[0].cells[:shortest]).argmax())
        joined = min(common, length) if length else common
        if joined >= _WORTH_SHARING and joined * len(family) >= length * (len(family) - 1):
            family, length = [*family, span], joined
        else:
            yield length, family
            family, length = [span], 0
    yield length, family


def _size_of(span: Span, shared: int) -> tuple[int, int]:
    rows = 1 if span.n_new == 1 else max(span.n_new - 1, _FEW_TOKENS - 1).bit_length()
    return rows, ((len(span.cells) - shared) // _SHORT_HISTORY).bit_length()


def _padded(arrays: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Each is filled up with its last item."""
    places = np.arange(max(map(len, arrays)))
    return np.stack([each.take(places, mode="clip") for each in arrays])
