"""Run an agent of Inspect's that uses one sub-agent as a tool and hands over to another.

Print what the model said, in order.
"""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.agent import as_tool, handoff, react
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes

said = []
CALLS = [
    ("researcher", {"input": "Find the notes."}),
    ("librarian", {"input": "Which shelf?"}),
    ("submit", {"answer": "Shelf 3."}),
    ("submit", {"answer": "They are on shelf 3."}),
    ("transfer_to_checker", {}),
    ("submit", {"answer": "That is right."}),
    ("submit", {"answer": "3"}),
]


def reply(*_):
    name, arguments = CALLS[len(said)]
    said.append(f"reply number {len(said)}.")
    output = ModelOutput.for_tool_call("mockllm", name, arguments, content=said[-1])
    output.usage = ModelUsage(input_tokens=10, output_tokens=5, total_tokens=15)
    return output


librarian = react(name="librarian", description="Knows the shelves.")
researcher = react(name="researcher", description="Finds things.", tools=[as_tool(librarian)])
checker = react(name="checker", description="Checks things.")
task = Task(
    dataset=[Sample(id="notes", input="Where are the notes?", target="3")],
    solver=react(name="lead", tools=[as_tool(researcher), handoff(checker)]),
    scorer=includes(),
)
model = get_model("mockllm/model", custom_outputs=reply)
[log] = eval(task, model=model, log_dir=sys.argv[1], display="none", ctl_server=False)
assert log.status == "success", log.error
print(json.dumps(said))
