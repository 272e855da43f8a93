"""A decoder-only transformer, with attention and MLP side by side in each layer."""

import hashlib

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .vocabulary import CONTEXT, PAD, WORDS

WIDTH, HEADS, LAYERS, HIDDEN = 64, 4, 2, 256


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, WIDTH))

    def forward(self, rows: Tensor, layout: Tensor, wanted: Tensor) -> Tensor:
        """`layout` says which row stands at each place of each sequence. Return the wanted places' new rows.

        Only attention looks beyond one row, so the rest is computed once however often a row stands.
        """
        qkv = self.qkv(self.attention_norm(rows)).chunk(3, -1)
        q, k, v = (F.embedding(layout, each).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in qkv)
        mixed = (
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2).flatten(0, 1)
        )
        needed, places = layout[wanted].unique(return_inverse=True)
        rows = rows.index_select(0, needed)
        alone = rows + self.mlp(self.mlp_norm(rows))
        return alone.index_select(0, places) + self.merge(
            mixed.index_select(0, wanted.flatten().nonzero()[:, 0])
        )


class Policy(nn.Module):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(len(WORDS), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(WORDS))
        # torch's usual start, but from a generator of our own: policies train side by side.
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, generator=generator)
            elif isinstance(module, nn.Linear):
                for parameter in module.parameters():
                    bound = module.in_features**-0.5
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)

    def forward(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        """The logits of the token after each wanted position."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        # A batch holds few distinct pairs of token and position, so the first layer has few rows.
        pairs, layout = (tokens * CONTEXT + places).unique(return_inverse=True)
        rows = self.tokens(pairs // CONTEXT) + self.positions(pairs % CONTEXT)
        real = tokens != PAD
        for depth, layer in enumerate(self.layers, 1):
            rows = layer(rows, layout, wanted if depth == LAYERS else real)
            layout = real.flatten().cumsum(0).view_as(real) - 1
        return self.head(self.norm(rows))

    @torch.inference_mode()
    def next_logits(self, prompts: list[list[int]]) -> list[list[float]]:
        width = max(map(len, prompts))
        tokens = torch.tensor([prompt + [PAD] * (width - len(prompt)) for prompt in prompts])
        last = torch.tensor([len(prompt) - 1 for prompt in prompts])
        wanted, device = torch.arange(width) == last[:, None], self.head.weight.device
        return self(tokens.to(device), wanted.to(device)).tolist()

    def fingerprint(self) -> str:
        return hashlib.sha256(
            b"".join(each.detach().cpu().numpy().tobytes() for each in self.parameters())
        ).hexdigest()
