"""A real GGUF model, served as chat completions."""

import importlib.util
import json

import openai
import pytest
from desk import Desk
from support import ROOT, needs

from whyloop.runners import Study, run
from whyloop.traces import UserError

pytestmark = pytest.mark.model

QUESTION = [{"role": "user", "content": "Say hello."}]
WRITE = {"type": "function", "function": {"name": "write"}}


@pytest.fixture
def granite():
    needs(importlib.util.find_spec("llama_cpp"), "llama-cpp-python: run `make models`")
    return str(needs(next(ROOT.glob("models/granite*.gguf"), None), "granite: run `make models`"))


def test_a_forced_call_a_schema_a_limit_and_an_overflow_are_as_on_a_server(store, granite):
    seen = {}

    def agent(task, components, client):
        def ask(messages=QUESTION, **fields):
            return client.chat.completions.create(model=task.model, messages=messages, **fields).choices[0]

        fields = {"model": task.model, "messages": QUESTION, "tools": task.tools, "tool_choice": WRITE}
        with client.chat.completions.stream(**fields, parallel_tool_calls=False) as stream:
            seen["calls"] = stream.get_final_completion().choices[0].message.tool_calls
        schema = {"name": "said", "schema": {"enum": [["a"], ["b"]]}}
        seen["json"] = ask(response_format={"type": "json_schema", "json_schema": schema}).message.content
        seen["ending"] = ask(max_tokens=1).finish_reason
        ask([{"role": "user", "content": "word " * 600}])

    run(Study(env=Desk(), agent=agent, models=granite, set={"context": 512}), store)
    [call] = seen["calls"]
    assert (call.function.name, [*json.loads(call.function.arguments)]) == ("write", ["text"])
    assert (json.loads(seen["json"]) in (["a"], ["b"]), seen["ending"]) == (True, "length")
    assert store.read()[0].end_reason == "context_overflow"


def test_asking_a_model_that_never_thinks_not_to_think_changes_nothing(store, granite):
    counts = []

    def agent(task, components, client):
        for fields in ({}, {"reasoning_effort": "none"}):
            reply = client.chat.completions.create(
                model=task.model, messages=QUESTION, max_tokens=1, **fields
            )
            counts.append(reply.usage.prompt_tokens)

    run(Study(env=Desk(), agent=agent, models=granite), store)
    assert counts[0] == counts[1]


def test_an_agent_that_speaks_another_format_is_told_so(store, granite):
    def agent(task, components, client):
        openai.OpenAI(base_url=task.base_url, api_key="any").responses.create(model="m", input="?")

    with pytest.raises(UserError, match="served as chat completions alone"):
        run(Study(env=Desk(), agent=agent, models=granite), store)


def test_the_example_calls_its_tools_and_reads_their_results(store, granite):
    python = ROOT / ".venv-agents" / "bin" / "python"
    needs(python.exists(), "the agents' frameworks in .venv-agents")
    fields = {"env": "qa", "data": "tasks.csv", "agent": f"cmd:{python} shop_agent.py", "limit": 1}
    settings = {"scorer": "number", "system": "@new.md"}
    run(Study(**fields, models=granite, set=settings, folder=ROOT / "examples" / "any_agent"), store)
    [episode] = store.read()
    assert [(call.name, call.result) for step in episode.steps for call in step.tool_calls] == [
        ("stock", "17")
    ]
    assert episode.solved
