"""A side of ablation.py: a plain loop on llama-cpp-python's `Llama`, which keeps the last prompt's cache.

The loop goes arm by arm, and finishes a segment before it begins the next, as that suits the cache best.
"""

import asyncio
import sys

from _hotpot import THREADS, Peer, jobs_by_arm
from llama_cpp import Llama

from whyloop.runners import Reply
from whyloop.traces import Store

llama = Llama(
    sys.argv[1], n_ctx=8192, n_threads=THREADS, n_threads_batch=THREADS, n_gpu_layers=-1, verbose=False
)
played = []


async def answer(request):
    output = llama.create_completion(
        request.prompt,
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        stop=list(request.stop),
        seed=request.seed,
        top_k=0,
        top_p=1,
        min_p=0,
    )
    [choice] = output["choices"]
    return Reply(
        choice["text"],
        truncated=choice["finish_reason"] == "length",
        completion_tokens=output["usage"]["completion_tokens"],
    )


for jobs in jobs_by_arm().values():
    for job in jobs:
        asyncio.run(Peer(answer).play(job, played.append))
Store(sys.argv[2]).write(played)
