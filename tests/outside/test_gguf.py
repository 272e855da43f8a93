"""A real GGUF model, served in each format."""

import importlib.util
import json

import anthropic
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


STOCK = {"lamp": 17, "kettle": 42, "chair": 8}
CLERK = "You work in a shop. Look up every fact with a tool, and then answer with the number alone."
ITEM = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}


def stock(item: str) -> str:
    """How many of an item the shop has."""
    return str(STOCK.get(item.lower().removesuffix("s"), "No such item."))


def clerk_on_anthropic(task, components, client):
    runner = anthropic.Anthropic(base_url=task.base_url, api_key="any").beta.messages.tool_runner(
        model="claude-sonnet-4-5",
        max_tokens=100,
        max_iterations=4,
        system=CLERK,
        tools=[anthropic.beta_tool(stock)],
        messages=[{"role": "user", "content": task.input}],
        stream=True,
    )
    return runner.until_done().content[-1].text


def clerk_on_responses(task, components, client):
    tool = {"type": "function", "name": "stock", "description": stock.__doc__, "parameters": ITEM}
    asked = {"model": task.model, "instructions": CLERK, "tools": [tool], "max_output_tokens": 100}
    first = client.responses.create(**asked, input=task.input)
    call = first.output[-1]
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": stock(**json.loads(call.arguments)),
    }
    return client.responses.create(**asked, input=[result], previous_response_id=first.id).output_text


@pytest.mark.parametrize("agent", [clerk_on_anthropic, clerk_on_responses])
def test_an_agent_of_another_format_solves_tasks_with_its_tool(store, granite, tmp_path, agent):
    rows = [f"{item},How many {item}s do we have?,{count}\n" for item, count in STOCK.items()]
    (tmp_path / "tasks.csv").write_text("id,input,gold\n" + "".join(rows))
    run(
        Study(env="qa", data=tmp_path / "tasks.csv", agent=agent, models=granite, set={"scorer": "number"}),
        store,
    )
    played = {
        each.task.task_id: (
            each.solved,
            [(call.name, call.result) for step in each.steps for call in step.tool_calls],
        )
        for each in store.read()
    }
    assert played == {item: (True, [("stock", str(count))]) for item, count in STOCK.items()}


def test_an_image_that_the_model_cannot_see_stops_the_run(store, granite):
    def agent(task, components, client):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        client.chat.completions.create(model=task.model, messages=[{"role": "user", "content": [image]}])

    with pytest.raises(UserError, match="its content of the type image_url"):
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
