"""The proxy, as the makers' SDKs meet it."""

import json
import threading
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import anthropic
import openai
import pytest
from desk import Desk
from mock_server import chunks, completion, in_turn, refusal, serving
from outside.speaking import respond, results_in
from providers import function_call, message_events, output_text, reasoning, response, thinking, tool_use

from whyloop.runners import Study, replay, run
from whyloop.traces import UserError
from whyloop.traces.formats import openai_chat

QUESTION = [{"role": "user", "content": "?"}]
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


def on_chat(url, given, stream):
    create = openai.OpenAI(base_url=url, api_key="any").chat.completions
    asked = {
        "model": "own",
        "tools": [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}],
    }
    asked["messages"] = history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": given},
    ]
    while True:
        if stream:
            with create.stream(**asked) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = create.create(**asked).choices[0].message
        if not reply.tool_calls:
            return reply.content
        history += [reply.to_dict() | {"role": "assistant"}]
        history += [{"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "found"}]


def on_responses(url, given, stream):
    create = openai.OpenAI(base_url=url, api_key="any").responses.create
    asked = {"model": "own", "tools": [{"type": "function", "name": "search", "parameters": SCHEMA}]}
    history = [{"role": "user", "content": given}]
    while True:
        reply = create(**asked, instructions="Be brief.", input=history, stream=stream)
        reply = [*reply][-1].response if stream else reply
        if reply.output_text:
            return reply.output_text
        call_id = reply.output[-1].call_id
        history += [*reply.output, {"type": "function_call_output", "call_id": call_id, "output": "found"}]


def on_messages(url, given, stream):
    create = anthropic.Anthropic(base_url=url, api_key="any").messages
    asked = {"model": "own", "max_tokens": 99, "tools": [{"name": "search", "input_schema": SCHEMA}]}
    asked |= {"system": "Be brief.", "messages": (history := [{"role": "user", "content": given}])}
    while True:
        if stream:
            with create.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = create.create(**asked)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "found"}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def searches_once(body):
    return respond(body, "done" if results_in(body) else ("search", {"query": "it"}), (1000, 5))


def speaking(loop, stream):
    return lambda task, components, client: loop(task.base_url, task.input, stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("loop", [on_chat, on_responses, on_messages])
def test_every_format_gives_the_same_steps_and_cost_live_and_in_a_replay(store, loop, stream):
    with serving(searches_once) as server:
        prices = {"m": {"input": 1000, "output": 0}}
        study = Study(env=Desk(), agent=speaking(loop, stream), models=server.chat, prices=prices)
        assert run(study, store).spent_usd == 2
        [episode] = store.read()
        again = replay(store, episode.trajectory_id, step=3, study=study, allow_side_effects=True)
    for each in (episode, again):
        assert [(step.source, step.action, step.observation) for step in each.steps] == [
            ("harness", None, "Be brief."),
            ("user", None, "Task 0"),
            ("model", 'search({"query": "it"})', "found"),
            ("model", "done", None),
        ]
        assert (each.solved, each.prompt_tokens, each.completion_tokens) == (True, 2000, 10)
    assert [body["model"] for body in server.requests] == ["m"] * 3
    [exported] = map(json.loads, openai_chat.write([episode]))
    assert [tool["function"]["parameters"] for tool in exported["tools"]] == [SCHEMA]


@pytest.mark.parametrize(
    ("loop", "first", "seal"),
    [
        (on_messages, message_events(thinking("Hm."), tool_use("search"), stop="tool_use"), "signed"),
        (on_responses, response(reasoning("Hm."), function_call("search")), "sealed"),
    ],
)
def test_a_replay_gives_back_what_the_provider_has_sealed(store, loop, first, seal):
    with serving(lambda body: searches_once(body) if results_in(body) else first) as server:
        study = Study(env=Desk(), agent=speaking(loop, loop is on_messages), models=server.chat)
        run(study, store)
        replay(store, store.read()[0].trajectory_id, step=3, study=study, allow_side_effects=True)
    assert server.requests[2] == server.requests[1]
    assert seal in str(server.requests[2])


def test_a_history_that_is_left_at_the_server_is_one_conversation(store):
    def agent(task, components, client):
        first = client.responses.create(model="m", input=task.input)
        result = {"type": "function_call_output", "call_id": "call_1", "output": "found"}
        return client.responses.create(model="m", input=[result], previous_response_id=first.id).output_text

    with serving(in_turn(response(function_call("search")), response(output_text("done")))) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat), store)
    assert [(step.segment, step.observation) for step in store.read()[0].steps] == [
        (0, "Task 0"),
        (0, "found"),
        (0, None),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_thread_of_messages_reaches_the_server_as_whole_conversations(store, stream):
    def agent(task, components, client):
        create = anthropic.Anthropic(base_url=task.base_url, api_key="any").messages.create
        result = {"type": "tool_result", "tool_use_id": "call_0", "content": "found"}
        for said, fields in [
            (task.input, {"thread": {"type": "create"}, "system": "Be brief."}),
            ([result], {"thread": {"type": "continue", "previous_message_id": "msg_1"}}),
        ]:
            messages = [{"role": "user", "content": said}]
            list(create(model="own", max_tokens=9, messages=messages, stream=stream, extra_body=fields))

    with serving(searches_once) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat, set={"system.add": "Be kind."}), store)
    last = server.requests[-1]
    assert (last["system"], "thread" in last) == ("Be brief.\n\nBe kind.", False)
    assert last["messages"][1] == {"role": "assistant", "content": [tool_use("search", "call_0", query="it")]}
    assert [step.observation for step in store.read()[0].steps[1:]] == ["Task 0", "found", None]


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_stream_is_asked_for_its_tokens_and_the_agent_sees_nothing_of_that(store, is_refused):
    def answer(body):
        if "stream_options" in body and is_refused:
            return refusal(422, "Extra inputs are not permitted: stream_options")
        return chunks("do", "ne")[: None if "stream_options" in body else -1]

    def agent(task, components, client):
        stream = client.chat.completions.create(model="m", messages=QUESTION, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    with serving(answer) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat), store)
    assert [(each.answer, each.prompt_tokens) for each in store.read()] == [
        ("done", None if is_refused else 10)
    ]


def test_a_server_that_answers_in_no_format_stops_the_run(store):
    with serving(in_turn(refusal(404, "No such route."))) as server:
        study = Study(env=Desk(), agent=speaking(on_responses, False), models=server.chat)
        with pytest.raises(UserError, match=r"answered 404: No such route.*Check the model's name"):
            run(study, store)


def test_only_the_secret_address_reaches_the_model_and_only_with_json(store):
    def status(url, body=b"{}"):
        try:
            return urlopen(Request(f"{url}/chat/completions", body)).status
        except HTTPError as error:
            return error.code

    def agent(task, components, client):
        root = task.base_url.rsplit("/", 2)[0]
        odd = [status(task.base_url, body) for body in (b"[1", b'{"messages": 5, "tools": 5}')]
        return [status(f"{root}/v1"), status(f"{root}/{'0' * 32}/v1"), *odd]

    with serving(in_turn(completion("done"))) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat), store)
    assert (store.read()[0].answer, len(server.requests)) == ("[410, 410, 400, 200]", 1)


def test_a_kept_client_of_the_agents_own_is_refused_under_a_foreign_and_a_finished_episode(store, caplog):
    kept, made, asked = [], threading.Event(), threading.Event()

    def agent(task, components, client):
        if task.id == "t0":
            kept.append(openai.OpenAI(base_url=task.base_url, api_key="any"))
            made.set()
            asked.wait(60)
        made.wait(60)
        try:
            messages = [{"role": "user", "content": task.input}]
            return kept[0].chat.completions.create(model="m", messages=messages).choices[0].message.content
        finally:
            asked.set()

    with serving(in_turn(completion("done"))) as server:
        study = Study(env=Desk(tasks=2), agent=agent, models=server.chat)
        run(study, store)
        assert "under another task's episode" in caplog.text
        kept.clear()
        run(study.updated(concurrency=1, seed=1), store)
        assert "under an episode that had finished" in caplog.text
    endings = [(each.task.task_id, each.end_reason, each.n_steps or 0) for each in store.read()]
    assert sorted(endings) == [("t0", "finished", 1)] * 2 + [("t1", "error", 0)] * 2


def test_a_kept_client_of_ours_files_each_call_under_the_episode_that_made_it(store):
    kept = []

    def agent(task, components, client):
        kept.append(client)
        kept[0].chat.completions.create(model="m", messages=[{"role": "user", "content": task.input}])

    with serving(in_turn(completion("done"))) as server:
        run(Study(env=Desk(tasks=24), agent=agent, models=server.chat), store)
    assert [each.steps[0].observation == each.task.input for each in store.read()] == [True] * 24


def test_an_async_agent_may_block_on_a_client_of_its_own(store):
    async def agent(task, components, client):
        return on_chat(task.base_url, task.input, False)

    with serving(searches_once) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat, time_limit=60), store)
    assert store.read()[0].solved
