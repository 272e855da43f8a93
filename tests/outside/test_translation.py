"""An agent of any format on a server of any other."""

import json
import threading
from urllib.request import Request, urlopen

import anthropic
import openai
import pytest
from desk import Desk
from mock_server import chunks, in_turn, native, serving
from outside.speaking import FORMATS, format_of, respond, results_in, speaking_only
from outside.test_proxy import SCHEMA, on_chat, on_messages, on_responses, searches_once, speaking
from providers import (
    function_call,
    message_events,
    reasoning,
    response_events,
    text_block,
    thinking,
    tool_use,
)

from whyloop.runners import Study, replay, run

LOOPS = {"chat": on_chat, "responses": on_responses, "messages": on_messages}
PAIRS = [(agent, server) for agent in FORMATS for server in FORMATS if agent != server]
QUESTION = [{"role": "user", "content": "?"}]
PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"


def says_done(body):
    return respond(body, "done")


def post(task, format, body):
    content = json.dumps({"model": "own"} | body).encode()
    return urlopen(Request(task.base_url + FORMATS[format][0], content))


def translated(store, agent, server, *bodies, answer=says_done):
    """Send bodies in the agent's format, and return the server's requests and the agent's responses."""
    responses = []

    def sending(task, components, client):
        responses.extend(json.load(post(task, agent, body)) for body in bodies)
        return "done"

    with speaking_only(server, answer) as served:
        run(Study(env=Desk(), agent=sending, models=served.model), store)
    assert store.read()[0].error is None
    return served.requests, responses


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("agent", "format"), PAIRS)
def test_each_sdk_plays_the_same_episode_on_each_other_format(store, agent, format, stream):
    with speaking_only(format, searches_once) as server:
        prices = {"m": {"input": 1000, "output": 0}}
        study = Study(env=Desk(), agent=speaking(LOOPS[agent], stream), models=server.model, prices=prices)
        assert run(study, store).spent_usd == 2
    [episode] = store.read()
    assert [(step.source, step.action, step.observation) for step in episode.steps] == [
        ("harness", None, "Be brief."),
        ("user", None, "Task 0"),
        ("model", 'search({"query": "it"})', "found"),
        ("model", "done", None),
    ]
    assert (episode.solved, episode.prompt_tokens, episode.completion_tokens) == (True, 2000, 10)
    assert episode.arm.adjustments.keys() == {"format"}


def test_an_agent_is_compared_across_providers_and_reaches_its_own_as_written(store):
    with (
        speaking_only("messages", searches_once, "big") as big,
        speaking_only("chat", searches_once, "small") as small,
    ):
        run(
            Study(env=Desk(tasks=3), agent=speaking(on_messages, False), models=[big.model, small.model]),
            store,
        )
    assert (
        sorted((each.arm.model, each.solved) for each in store.read())
        == [("big", True)] * 3 + [("small", True)] * 3
    )
    assert big.requests[0].keys() == {"model", "max_tokens", "tools", "system", "messages"}
    assert {body["model"] for body in small.requests} == {"small"}


def test_a_refusal_of_the_format_that_comes_after_a_translation_is_translated_too(store):
    has_asked, has_translated = threading.Event(), threading.Event()

    def answer(body):
        if format_of(body) == "chat":
            return says_done(body)
        if "t1" in json.dumps(body):
            has_asked.set()
            has_translated.wait(60)
        else:
            has_asked.wait(60)
        return 404, {"error": {"message": "Not Found"}}

    def agent(task, components, client):
        post(task, "messages", {"max_tokens": 9, "messages": [{"role": "user", "content": task.id}]}).read()
        has_translated.set()
        return "done"

    with serving(answer) as server:
        run(Study(env=Desk(tasks=2), agent=agent, models=server.chat), store)
    assert [each.solved for each in store.read()] == [True, True]


def test_a_server_that_answers_an_unknown_path_with_a_200_gets_a_translation(store):
    def answer(body):
        return searches_once(body) if format_of(body) == "chat" else {"error": "Unexpected endpoint."}

    with serving(answer) as server:
        run(Study(env=Desk(), agent=speaking(on_messages, False), models=server.chat), store)
    assert (store.read()[0].solved, server.paths) == (True, ["/v1/messages", *["/v1/chat/completions"] * 2])


def look(image, document):
    return {"role": "user", "content": [{"type": "text", "text": "Look."}, image, document]}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
DOCUMENT = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}}
INPUT_IMAGE = {"type": "input_image", "image_url": PNG, "detail": "auto"}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": PNG}}
SEARCH = {"name": "search", "description": "Finds."}
CALL = {"name": "search", "arguments": '{"query": "it"}'}

# One request in each format, as its SDK's types spell it.
SAME = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            look(CHAT_IMAGE, {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF}}),
            {
                "role": "assistant",
                "content": "On it.",
                "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "found"},
        ],
        "tools": [{"type": "function", "function": SEARCH | {"parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "search"}},
        "parallel_tool_calls": False,
        "max_tokens": 99,
        "temperature": 0.5,
        "reasoning_effort": "low",
    },
    "responses": {
        "input": [
            {"type": "message", "role": "system", "content": "Be brief."},
            {
                "type": "message",
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Look."},
                    INPUT_IMAGE,
                    {"type": "input_file", "filename": "document.pdf", "file_data": PDF},
                ],
            },
            {"type": "message", "role": "assistant", "content": "On it."},
            {"type": "function_call", "call_id": "c1", **CALL},
            {"type": "function_call_output", "call_id": "c1", "output": "found"},
        ],
        "tools": [{"type": "function", **SEARCH, "parameters": SCHEMA, "strict": False}],
        "tool_choice": {"type": "function", "name": "search"},
        "parallel_tool_calls": False,
        "max_output_tokens": 99,
        "temperature": 0.5,
        "reasoning": {"effort": "low"},
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            look(IMAGE, DOCUMENT),
            {"role": "assistant", "content": [text_block("On it."), tool_use("search", "c1", query="it")]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "found"}]},
        ],
        "tools": [SEARCH | {"input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "search", "disable_parallel_tool_use": True},
        "max_tokens": 99,
        "temperature": 0.5,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
    },
}
OURS = {"model", "stream", "stream_options", "max_completion_tokens", "store", "include", "cache_control"}


@pytest.mark.parametrize(("agent", "server"), PAIRS)
def test_a_request_with_images_tools_and_settings_becomes_the_same_in_each_format(store, agent, server):
    [sent], _ = translated(store, agent, server, SAME[agent])
    assert {name: value for name, value in sent.items() if name not in OURS} == SAME[server]


@pytest.mark.parametrize("server", ["chat", "responses"])
def test_an_image_in_a_result_and_its_error_reach_the_model(store, server):
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [IMAGE], "is_error": True}
    turns = [*SAME["messages"]["messages"][:2], {"role": "user", "content": [result]}]
    [sent], _ = translated(store, "messages", server, SAME["messages"] | {"messages": turns})
    if server == "chat":
        assert [each["role"] for each in sent["messages"][-2:]] == ["tool", "user"]
        assert (sent["messages"][-2]["content"], sent["messages"][-1]["content"][-1]) == (
            "Error: [image]",
            CHAT_IMAGE,
        )
    else:
        assert sent["input"][-1]["output"] == [{"type": "input_text", "text": "Error: [image]"}, INPUT_IMAGE]


THOUGHT = {
    "chat": (chunks({"reasoning_content": "Hm."}, native("search", "{}")), '"reasoning_content": "Hm."'),
    "responses": (
        response_events(reasoning("Hm."), function_call("search")),
        '"encrypted_content": "sealed"',
    ),
    "messages": (
        message_events(thinking("Hm."), tool_use("search"), stop="tool_use"),
        '"signature": "signed"',
    ),
}


@pytest.mark.parametrize(("agent", "format"), PAIRS)
def test_a_server_gets_its_thinking_back_live_and_in_a_replay(store, agent, format):
    first, seal = THOUGHT[format]
    with speaking_only(format, lambda body: says_done(body) if results_in(body) else first) as server:
        study = Study(env=Desk(), agent=speaking(LOOPS[agent], True), models=server.model)
        run(study, store)
        [episode] = store.read()
        replay(store, episode.trajectory_id, step=3, study=study, allow_side_effects=True)
    assert (episode.solved, episode.steps[2].thought) == (True, "Hm.")
    assert json.dumps(server.requests[1]).count(seal) == 1
    assert server.requests[2] == server.requests[1]


def stream_on_messages(url, pieces):
    client = anthropic.Anthropic(base_url=url, api_key="any")
    asked = {"model": "own", "max_tokens": 99, "messages": QUESTION, "thinking": {"type": "adaptive"}}
    with client.messages.stream(**asked) as stream:
        for text in stream.text_stream:
            pieces(text)
        thought, said, call = stream.get_final_message().content
    return thought.thinking, said.text, call.input


def stream_on_responses(url, pieces):
    with openai.OpenAI(base_url=url, api_key="any").responses.stream(model="own", input="?") as stream:
        numbers = []
        for event in stream:
            numbers.append(event.sequence_number)
            if event.type == "response.output_text.delta":
                pieces(event.delta)
        thought, said, call = stream.get_final_response().output
    assert numbers == list(range(len(numbers)))
    return thought.summary[0].text, said.content[0].text, json.loads(call.arguments)


def stream_on_chat(url, pieces):
    create = openai.OpenAI(base_url=url, api_key="any").chat.completions
    with create.stream(model="own", messages=QUESTION) as stream:
        for event in stream:
            if event.type == "content.delta":
                pieces(event.delta)
        said = stream.get_final_completion().choices[0].message
    return said.reasoning_content, said.content, json.loads(said.tool_calls[0].function.arguments)


@pytest.mark.parametrize("read", [stream_on_messages, stream_on_responses, stream_on_chat])
def test_a_stream_reaches_the_agent_as_it_comes(store, read):
    heard, pieces, seen, in_time = threading.Event(), [], [], []
    if read is stream_on_chat:
        format, events = (
            "messages",
            message_events(
                thinking("Hm, so."),
                text_block("On "),
                text_block("it."),
                tool_use("search", query="it"),
                stop="tool_use",
            ),
        )
    else:
        thoughts = [{"reasoning_content": each} for each in ("Hm,", " so.")]
        format, events = "chat", chunks(*thoughts, "On ", "it.", native("search", '{"query": "it"}'))

    def answer(body):
        for event in events:
            if '"it."' in json.dumps(event):
                in_time.append(heard.wait(60))
            yield event

    def note(piece):
        pieces.append(piece)
        heard.set()

    with speaking_only(format, answer) as server:
        run(
            Study(
                env=Desk(),
                agent=lambda task, components, client: seen.append(read(task.base_url, note)),
                models=server.model,
            ),
            store,
        )
    assert (seen, pieces, in_time) == ([("Hm, so.", "On it.", {"query": "it"})], ["On ", "it."], [True])


def test_an_agent_that_asked_for_no_thinking_finds_its_text_first(store):
    answer = in_turn(chunks({"reasoning_content": "Hm."}, "done"))
    _, [reply] = translated(store, "messages", "chat", {"max_tokens": 9, "messages": QUESTION}, answer=answer)
    assert reply["content"] == [text_block("done")]


def test_a_stop_string_and_a_schema_hold_in_a_format_that_spells_them_otherwise(store):
    wanted = {"format": {"type": "json_schema", "schema": SCHEMA}}
    body = {"max_tokens": 9, "messages": QUESTION, "stop_sequences": ["ne"], "output_config": wanted}
    [sent], [reply] = translated(store, "messages", "responses", body)
    assert (sent["text"]["format"]["schema"], reply["content"]) == (SCHEMA, [text_block("do")])


def test_the_tools_of_the_responses_api_become_functions_and_their_calls_come_back(store):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "regex", "definition": "a+"},
    }
    notes = {
        "type": "namespace",
        "name": "notes",
        "description": "Notes.",
        "tools": [{"type": "function", "name": "look"}],
    }
    search = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
    first = [{"type": "additional_tools", "role": "developer", "tools": [patch, search]}, *QUESTION]
    found = [
        {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {"query": "it"}},
        {"type": "tool_search_output", "call_id": "s", "tools": [notes]},
    ]
    answer = in_turn(
        chunks(native("tool_search", '{"query": "it"}', id="s")),
        chunks(native("patch", '{"input": "aa"}', id="p"), native("notes__look", "", 1, id="l")),
    )
    sent, replies = translated(
        store, "responses", "chat", {"input": first}, {"input": first + found}, answer=answer
    )
    offered = [[tool["function"]["name"] for tool in body["tools"]] for body in sent]
    assert offered == [["patch", "tool_search"], ["patch", "tool_search", "notes__look"]]
    assert "a+" in sent[0]["tools"][0]["function"]["description"]
    items = [
        {key: value for key, value in item.items() if key not in ("id", "status")}
        for each in replies
        for item in each["output"]
    ]
    assert items == [
        found[0],
        {"type": "custom_tool_call", "call_id": "p", "name": "patch", "input": "aa"},
        {"type": "function_call", "call_id": "l", "namespace": "notes", "name": "look", "arguments": "{}"},
    ]


def test_a_deferred_tool_is_offered_once_a_search_has_found_it(store):
    tools = [
        {"name": name, "input_schema": SCHEMA, "defer_loading": name != "search"}
        for name in ("search", "a", "b")
    ]
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "tool_reference", "tool_name": "b"}],
    }
    later = [*SAME["messages"]["messages"][:2], {"role": "user", "content": [result]}]
    bodies = [{"max_tokens": 9, "tools": tools, "messages": turns} for turns in (QUESTION, later)]
    sent, _ = translated(store, "messages", "chat", *bodies)
    assert [[tool["function"]["name"] for tool in body["tools"]] for body in sent] == [
        ["search"],
        ["search", "b"],
    ]


def test_a_history_that_the_agent_leaves_to_the_server_is_sent_whole(store):
    def agent(task, components, client):
        first = client.responses.create(model="m", input=task.input)
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "found"}
        return client.responses.create(model="m", input=[result], previous_response_id=first.id).output_text

    with speaking_only("chat", searches_once) as server:
        run(Study(env=Desk(), agent=agent, models=server.model), store)
    assert [each["role"] for each in server.requests[1]["messages"]] == ["user", "assistant", "tool"]
    assert [(step.segment, step.observation) for step in store.read()[0].steps] == [
        (0, "Task 0"),
        (0, "found"),
        (0, None),
    ]


def test_a_call_whose_id_the_server_repeats_gets_its_own(store):
    _, [reply] = translated(
        store, "messages", "chat", SAME["messages"], answer=in_turn(chunks(native("search", "{}")))
    )
    assert reply["content"][0]["id"] not in ("c1", "", None)
