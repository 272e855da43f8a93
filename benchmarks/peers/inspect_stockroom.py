"""A side of ablation.py: Inspect AI on a llama-server, whose URL is MODEL.

It gets whyloop's prompts, parser and tools, and does the generating, caching and scheduling itself. The arms
are tasks that run one after another, so that a later one finds what it has in common in Inspect's cache.
"""

import json
import sys
import urllib.request

from _stockroom import study
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.solver import solver

from whyloop.runners import Abilities, Reply, Scripted
from whyloop.runners.agents.loop.dialects import tool_call
from whyloop.runners.boundary.boundary import Interceptor
from whyloop.runners.execution.episode import episode_of, play_job
from whyloop.runners.execution.executor import pool_for
from whyloop.runners.study.plan import Plan
from whyloop.runners.syntax.chat_template import ChatTemplate
from whyloop.traces import Store

url, store, options = *sys.argv[1:3], json.loads(sys.argv[3])
TAGS = ["<tool_call>", "</tool_call>"]
played = []


def gbnf(syntax, tools, legal, special_tokens):
    """llama-server reads no Lark, so this is the same constraint for granite's calls and these tools."""

    def value(schema):
        choices = " | ".join(json.dumps(json.dumps(each)) for each in schema.get("enum", ()))
        return f"({choices})" if choices else schema["type"]

    def call(tool):
        pairs = (
            f"{json.dumps(f'{json.dumps(key)}: ')} {value(each)}" for key, each in tool.properties.items()
        )
        return json.dumps(f'{tool.name}", "arguments": {{') + ' ", " '.join(pairs)

    return rf"""
root ::= !<tool_call>* (call ("\n" call)*)?
call ::= <tool_call> "\n{{\"name\": \"" ({" | ".join(map(call, legal))}) "}}}}\n" </tool_call>
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\/bfnrt])* "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
"""


class ThroughInspect(Interceptor):
    async def generate(self, request, place, proceed):
        extra = {"cache_prompt": True, "preserved_tokens": TAGS, "samplers": ["temperature"]}
        extra |= {"grammar": request.constraint[1]} if request.constraint else {}
        config = GenerateConfig(max_tokens=request.max_tokens, temperature=0, extra_body=extra)
        output = await get_model().generate(request.prompt, config=config, cache=True)
        truncated = output.stop_reason == "max_tokens"
        return Reply(output.completion, truncated=truncated, completion_tokens=output.usage.output_tokens)


@solver
def playing(jobs):
    async def solve(state, generate):
        job = jobs[state.sample_id - 1]
        await play_job(job, episode_of(job, pool_for(plan.study), ThroughInspect()), played.append)
        return state

    return solve


tool_call.lark_grammar = gbnf
with urllib.request.urlopen(f"{url}/props") as answer:
    template = ChatTemplate(json.load(answer)["chat_template"])
abilities = Abilities(template=lambda: template, special_tokens=TAGS, constraints=("lark",))
connections = options.pop("concurrency")
plan, arms = Plan(study(Scripted(str, abilities=abilities), **options)), {}
for job in plan.jobs(plan.backends[0]):
    arms.setdefault(job.arm.record.arm_id, []).append(job)

eval(
    [
        Task([Sample(job.problem.input) for job in jobs], solver=playing(jobs), name=arm)
        for arm, jobs in arms.items()
    ],
    model="openai-api-completions/local/model",
    model_base_url=f"{url}/v1",
    model_args={"api_key": "none"},
    log_dir=f"{store}-logs",
    max_connections=connections,
    max_tasks=1,
    display="none",
    log_realtime=False,
    ctl_server=False,
)
Store(store).write(played)
