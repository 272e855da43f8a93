import json

import pytest
from support import episode

from whyloop.schema import Arm, Attempt, Step, Task, ToolCall
from whyloop.traces import import_traces


@pytest.fixture
def bring(store, tmp_path):
    """Save text, or JSON values a line each, and import the file."""

    def bring(content, name="runs.csv", **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_bytes(text.encode())
        return import_traces(tmp_path / name, store, **options)

    return bring


@pytest.fixture
def worked():
    """An episode with a rejected attempt, two calls at once, and an answer."""
    calls = [
        ToolCall(name="weather", arguments={"city": "Oslo"}, result="snow"),
        ToolCall(name="weather", arguments={"city": "Rome"}, result="sun"),
    ]
    tries = [
        Attempt(reply="{", verdict="malformed", prompt_tokens=10, completion_tokens=1),
        Attempt(reply="two calls", prompt_tokens=10, completion_tokens=5),
    ]
    steps = [
        Step(module_id="act", thought="Look.", tool_calls=calls, observation="snow\nsun", attempts=tries),
        Step(module_id="act", action="Rome", attempts=[Attempt(reply="Rome", prompt_tokens=20)]),
    ]
    return episode(
        trajectory_id="worked",
        task=Task(env="sky", task_id="007", input="Where is it warm?"),
        arm=Arm(arm_id="a", model="m", scaffold="act", components={"window": "2"}),
        steps=steps,
        answer="Rome",
    )
