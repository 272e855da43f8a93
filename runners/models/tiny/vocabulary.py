"""The 28 tokens that the policy knows."""

from ...loop.dialects.compact import ACT, OBSERVE, START
from ...suites.graph import KINDS, NODES, Graph

CONTEXT = 48

MARKERS = ["<pad>", "<unk>", "<eos>", "<sep>", START, ACT, OBSERVE]
WORDS = [*MARKERS, *(tool.name for tool in Graph.tools), *KINDS, *NODES]
TOKEN = {word: index for index, word in enumerate(WORDS)}
PAD = TOKEN["<pad>"]
