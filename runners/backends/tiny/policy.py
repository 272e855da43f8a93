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
        self.mlp = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.ReLU(inplace=True), nn.Linear(HIDDEN, WIDTH))

    def forward(self, x: Tensor, wanted: Tensor | None = None) -> Tensor:
        """With `wanted`, a mask of positions, the others are attended to and then dropped."""
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        if wanted is not None:
            x, mixed = x[wanted], mixed[wanted]
        return x + self.merge(mixed) + self.mlp(self.mlp_norm(x))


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
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        for depth, layer in enumerate(self.layers, 1):
            x = layer(x, wanted if depth == LAYERS else None)
        return self.head(self.norm(x))

    @torch.inference_mode()
    def next_logits(self, prompts: list[list[int]]) -> list[list[float]]:
        width = max(map(len, prompts))
        tokens = torch.tensor([prompt + [PAD] * (width - len(prompt)) for prompt in prompts])
        last = torch.tensor([len(prompt) - 1 for prompt in prompts])
        return self(tokens, torch.arange(width) == last[:, None]).tolist()

    def fingerprint(self) -> str:
        return hashlib.sha256(
            b"".join(each.detach().numpy().tobytes() for each in self.parameters())
        ).hexdigest()
