"""Run two variants of a task with the real Inspect, and print the totals that it reports."""

import json
import sys

from inspect_ai import Task, eval, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, match
from inspect_ai.solver import generate, solver, system_message, use_tools
from inspect_ai.tool import tool


@tool
def double():
    async def execute(n: int):
        """Double a number.

        Args:
            n: The number.
        """
        return str(2 * n)

    return execute


@solver
def patient(turns: int = 1):
    return generate()


@task
def doubling(calculator: bool = False):
    samples = [Sample(id=n, input=f"Double {n}", target=str(2 * n)) for n in range(1, 5)]
    tools = [system_message("Use the tool. " * 20), use_tools(double())] if calculator else []
    return Task(dataset=samples, solver=[*tools, generate()], scorer=[match(), includes()], epochs=2)


def reply(messages, tools, *_):
    last = messages[-1]
    if last.role == "user" and tools:
        output = ModelOutput.for_tool_call("mockllm", "double", {"n": int(last.text.split()[1])})
    else:
        output = ModelOutput.from_content("mockllm", last.text if last.role == "tool" else "2")
    output.usage = ModelUsage(input_tokens=7, input_tokens_cache_read=4, output_tokens=3, total_tokens=14)
    return output


folder = sys.argv[1]
options = {"model": get_model("mockllm/model", custom_outputs=reply), "display": "none", "ctl_server": False}
logs = [
    *eval(doubling(False), log_dir=f"{folder}/task_args", log_format="json", **options),
    *eval(doubling(True), log_dir=f"{folder}/task_args", **options),
]
eval(doubling(), solver=patient(2), log_dir=f"{folder}/solver_args", limit=1, **options)
totals = [
    [log.results.scores[0].metrics["accuracy"].value, usage.total_tokens, usage.output_tokens]
    for log in logs
    for usage in log.stats.model_usage.values()
]
print(json.dumps(totals))
