"""A side of ablation.py: Inspect AI on a llama-server. Its own arguments: CONNECTIONS.

MODEL is the server's URL. The arms are tasks that run one after another, so the hybrids find their parts in
Inspect's cache.
"""

import sys
from dataclasses import replace

from _hotpot import Peer, jobs_by_arm
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.solver import solver

from whyloop.runners import Reply
from whyloop.traces import Store

url, store, _, _, connections = sys.argv[1:]
played, seen = [], set()


async def answer(request):
    config = GenerateConfig(
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        stop_seqs=list(request.stop),
        seed=request.seed,
        top_p=1,
        extra_body={"top_k": 0, "min_p": 0, "cache_prompt": True},
    )
    output = await get_model().generate(request.prompt, config=config, cache=True)
    reply = Reply(
        output.completion,
        truncated=output.stop_reason == "max_tokens",
        completion_tokens=output.usage.output_tokens,
    )
    # Only a reply from the cache has an id that was seen before.
    cached = output.response_id in seen
    seen.add(output.response_id)
    return replace(reply, shared=cached)


@solver
def playing(jobs):
    async def solve(state, generate):
        job = jobs[state.sample_id - 1]
        await Peer(answer).play(job, played.append)
        return state

    return solve


eval(
    [
        Task([Sample(job.problem.input) for job in jobs], solver=playing(jobs), name=strategy)
        for strategy, jobs in jobs_by_arm().items()
    ],
    model="openai-api-completions/local/model",
    model_base_url=url,
    model_args={"api_key": "none"},
    log_dir=f"{store}-logs",
    max_connections=int(connections),
    max_tasks=1,
    display="none",
    log_realtime=False,
    ctl_server=False,
)
Store(store).write(played)
