"""A decoder-only transformer of 28 tokens, and how it clones the gold program on fresh random graphs."""

import hashlib
import pickle
import threading
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....traces.cache import cache_file, replacing
from ....traces.errors import log
from ...suites.graph import DEGREES, FINISH, KINDS, MAX_VALUE, NEIGHBORS, NODES, VALUES, Graph
from ...syntax import ACT, OBSERVE, START

MARKERS = ["<pad>", "<unk>", "<eos>", "<sep>", START, ACT, OBSERVE]
WORDS = [*MARKERS, *(tool.name for tool in Graph.tools), *KINDS, *NODES]
TOKEN = {word: index for index, word in enumerate(WORDS)}
PAD = TOKEN["<pad>"]

CONTEXT = 48
WIDTH, HEADS, LAYERS, HIDDEN = 64, 4, 2, 256

BATCH = 64
LEARNING_RATE = 3e-3


class Layer(nn.Module):
    """Attention and the MLP stand side by side in a layer."""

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
    context = CONTEXT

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
        """Return the logits of the token after each wanted position."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        # A batch holds few distinct pairs of token and position, so the first layer has few rows.
        pairs, layout = (tokens * CONTEXT + places).unique(return_inverse=True)
        rows = self.tokens(pairs // CONTEXT) + self.positions(pairs % CONTEXT)
        real = tokens != PAD
        for depth, layer in enumerate(self.layers, 1):
            rows = layer(rows, layout, wanted if depth == LAYERS else real)
            layout = real.flatten().cumsum(0).view_as(real) - 1
        return self.head(self.norm(rows))

    def encode(self, text: str) -> list[int]:
        return [TOKEN.get(word, TOKEN["<unk>"]) for word in text.split()]

    def decode(self, tokens: list[int]) -> str:
        return " ".join(WORDS[token] for token in tokens)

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


def cached_policy(seed: int, steps: int, recipe: int, abandoned: threading.Event) -> Policy:
    # One thread each keeps the sums in one order, and is the fastest way to train several.
    torch.set_num_threads(1)
    generator = torch.Generator().manual_seed(seed)
    policy = Policy(generator)
    path = cache_file("policies", f"tiny-v{recipe}-seed{seed}-steps{steps}.pt")
    with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # Missing or damaged: train it.
        policy.load_state_dict(torch.load(path, weights_only=True))
        return policy
    log.info(f"Training the policy for seed {seed}; later runs take it from the cache.")
    optimizer = torch.optim.AdamW(policy.parameters(), lr=LEARNING_RATE, fused=True)
    for _ in range(steps):
        if abandoned.is_set():
            return policy
        batches = [gold_traces(kind, BATCH // len(KINDS), generator) for kind in KINDS]
        logits = torch.cat([policy(tokens[:, :-1], written[:, 1:]) for tokens, written in batches])
        targets = torch.cat([tokens[written] for tokens, written in batches])
        optimizer.zero_grad()
        F.cross_entropy(logits, targets).backward()
        optimizer.step()
    with replacing(path) as draft:
        torch.save(policy.state_dict(), draft)
    return policy


def gold_traces(kind: str, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Make transcripts in the compact dialect, and say which of their tokens the model writes.

    Training needs 96,000 of them, so they are made as tensors, and only of the nodes on the path.
    """
    first_node, n, most = TOKEN[NODES[0]], len(NODES), max(DEGREES)
    pieces: list[tuple[Tensor, bool]] = []

    def add(*parts: str | Tensor, written: bool = False) -> None:
        for part in parts:
            pieces.append((torch.full((count, 1), TOKEN[part]) if isinstance(part, str) else part, written))

    def draw(values: range, columns: int) -> Tensor:
        return torch.randint(values.start, values.stop, (count, columns), generator=generator)

    rank = F.pad(draw(VALUES, n) * n - torch.arange(n), (0, 1), value=-n)  # Ties go to the lowest id.
    node = draw(range(n), 1)
    add(START, kind, first_node + node)
    for _ in range(KINDS[kind]):
        others = torch.rand(count, n, generator=generator).scatter(1, node, -1.0).topk(most).indices
        listed = others.masked_fill(torch.arange(most) >= draw(DEGREES, 1), n).sort().values
        add(ACT)
        add(NEIGHBORS.name, first_node + node, written=True)
        add(OBSERVE, (first_node + listed).masked_fill(listed == n, PAD), ACT)
        add(MAX_VALUE.name, written=True)
        node = listed.gather(1, rank.gather(1, listed).argmax(1, keepdim=True))
        add(OBSERVE, first_node + node)
    add(ACT)
    add(FINISH.name, first_node + node, written=True)
    tokens = torch.cat([piece for piece, _ in pieces], 1)
    written = torch.cat([torch.full(piece.shape, flag) for piece, flag in pieces], 1)
    padding_last = (tokens == PAD).sort(stable=True).indices
    return tokens.gather(1, padding_last), written.gather(1, padding_last)
