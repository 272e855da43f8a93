"""granite's own weights on our engine: beside its GGUF file, beside OpenVINO GenAI, and beside transformers.

Name gguf, openvino or generate to run only those comparisons.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import torch
import transformers
from _processes import BIN, HERE, measure
from _stockroom import GRANITE, ROOT, THREADS, gguf
from huggingface_hub import snapshot_download

from whyloop.runners import Request
from whyloop.runners.models import open_model
from whyloop.runners.models.base import Settings
from whyloop.traces import Store

# The engine was tuned on the stockroom alone.
UNTUNED = {
    "The helpdesk, 12 tasks": "tools --vary constrain --vary regenerate --vary rescue",
    "The graph, 30 tasks": "graph --limit 30 --vary constrain",
}
MOST_TOKENS = 128
N_COMPARED = 40


def beside_gguf() -> None:
    print("| Study | Seconds on torch | Seconds on GGUF | Ratio | Solved on each |")
    for name, study in UNTUNED.items():
        seconds, solved = [], []
        for model in (f"hf:{GRANITE}", gguf(GRANITE, "Q8_0")):
            with tempfile.TemporaryDirectory() as store:
                command = [BIN / "runners", "run", *study.split(), "--model", model, "--store", store]
                seconds.append(measure(command).wall_s)
                solved.append(len(Store(store).read("solved")))
        print(f"| {name} | {seconds[0]:.0f} | {seconds[1]:.0f} | {seconds[1] / seconds[0]:.2f} | {solved} |")


@cache
def waves() -> list[list[str]]:
    """Return the stockroom's prompts by step. One goes ahead alone, so that any cache has their prefix."""
    study = ROOT / "examples" / "stockroom" / "finding.toml"
    with tempfile.TemporaryDirectory() as store:
        measure([BIN / "runners", "run", study, "--limit", "64", "--store", store])
        episodes = Store(store).read("components['constrain'] = 'off'")
    by_step = defaultdict(list)
    for episode in sorted(episodes, key=lambda each: each.task.task_id):
        for number, step in enumerate(episode.steps):
            if step.attempts:
                by_step[number].append(episode.request(number, 0)["prompt"])
    first, *later = by_step.values()
    return [first[:1], first[1:], *later]


@cache
def on_our_engine() -> tuple[float, list[str]]:
    backend = open_model(f"hf:{GRANITE}", Path(), Settings(threads=THREADS))

    async def answer() -> tuple[float, list[str]]:
        await backend.open(backend.concurrency)
        replies, began = [], time.perf_counter()
        for wave in prompts:
            requests = [Request(prompt=each, max_tokens=MOST_TOKENS) for each in wave]
            replies += await asyncio.gather(*map(backend.generate, requests))
        seconds = time.perf_counter() - began
        await backend.close()
        return seconds, [each.text for each in replies]

    prompts = waves()
    return asyncio.run(answer())


def count_same(replies: list[str], others: list[str]) -> int:
    return sum(one.strip() == other.strip() for one, other in zip(replies, others, strict=True))


def beside_openvino() -> None:
    seconds, ours = on_our_engine()
    folder = snapshot_download(GRANITE, allow_patterns=["*.json", "*.safetensors"])
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(waves(), file)
        file.flush()
        peer = [ROOT / ".venv-openvino" / "bin" / "python", HERE / "peers" / "openvino_engine.py"]
        printed = measure([*peer, folder, file.name, str(THREADS)]).output
    their_seconds, theirs = json.loads(printed.splitlines()[-1])
    print(
        f"{len(ours)} requests in bfloat16, without loading: {seconds:.1f} s, and {their_seconds:.1f} s in "
        f"OpenVINO, or {their_seconds / seconds:.2f} times ours. {count_same(ours, theirs)} replies agree."
    )


def generated(prompts: list[str], dtype: torch.dtype) -> list[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    model = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=dtype)
    replies = []
    for prompt in prompts:
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        made = model.generate(tokens, max_new_tokens=MOST_TOKENS, do_sample=False)[0, tokens.shape[1] :]
        replies.append(tokenizer.decode(made).removesuffix(tokenizer.eos_token))
    return replies


def beside_generate() -> None:
    _, replies = on_our_engine()
    chosen = slice(None, None, len(replies) // N_COMPARED)
    prompts = [prompt for wave in waves() for prompt in wave][chosen]
    exact, rounded = generated(prompts, torch.float32), generated(prompts, torch.bfloat16)
    print(
        f"Of {len(exact)} greedy replies of generate in float32, ours repeat "
        f"{count_same(replies[chosen], exact)}, and its own in bfloat16 {count_same(rounded, exact)}."
    )


if __name__ == "__main__":
    comparisons = {"gguf": beside_gguf, "openvino": beside_openvino, "generate": beside_generate}
    for wanted in sys.argv[1:] or comparisons:
        comparisons[wanted]()
