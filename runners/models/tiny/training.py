"""Clone the gold program's behaviour on fresh random graphs."""

import pickle
import threading
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from ....traces.cache import cache_file, replacing
from ....traces.errors import log
from ...loop.dialects.compact import ACT, OBSERVE, START
from ...suites.graph import DEGREES, FINISH, KINDS, MAX_VALUE, NEIGHBORS, NODES, VALUES
from .policy import Policy
from .vocabulary import PAD, TOKEN

BATCH = 64
LEARNING_RATE = 3e-3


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
    """Transcripts in the compact dialect, and which of their tokens the model writes.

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
