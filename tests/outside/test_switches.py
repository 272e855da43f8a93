"""Components on the wire, in each of the three formats."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import providers
import pytest
from mock_server import chunks, completion, in_turn, refusal, serving

from whyloop.runners import Problem, Study, replay, run, switches
from whyloop.runners.envs.qa import Questions, scorer_named
from whyloop.traces import UserError
from whyloop.traces.wire.formats import CHAT, MESSAGES, RESPONSES

QUERY = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
CACHED = {"cache_control": {"type": "ephemeral"}}
ENV = Questions([Problem("t", "Ask.", "ok", data={"accepted": ["ok"], "files": None})], scorer_named("match"))

every_format = pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES], ids=lambda each: each.format)


def request(wire, system="Be brief.", results=(), tools=None, note=None, **fields):
    tools = {"search": "Finds.", "fetch": "Gets."} if tools is None else tools
    turns = [{"role": "user", "content": "Ask." + f"\n\n{note}" * bool(note)}]
    for n, text in enumerate(results):
        if wire is CHAT:
            call = {"id": f"c{n}", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
            turns += [{"role": "assistant", "tool_calls": [call]}]
            turns += [{"role": "tool", "tool_call_id": f"c{n}", "content": text}]
        elif wire is RESPONSES:
            turns += [providers.function_call("fetch", f"c{n}")]
            turns += [{"type": "function_call_output", "call_id": f"c{n}", "output": text}]
        else:
            result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": text}
            turns += [{"role": "assistant", "content": [providers.tool_use("fetch", f"c{n}")]}]
            turns += [{"role": "user", "content": [result]}]
    named = [{"name": name, "description": text} for name, text in tools.items()]
    if wire is CHAT:
        specs = [{"type": "function", "function": each | {"parameters": QUERY}} for each in named]
        body = {"messages": [{"role": "developer", "content": system}, *turns]}
    elif wire is RESPONSES:
        specs = [{"type": "function", **each, "parameters": QUERY} for each in named]
        body = {"instructions": system, "input": turns}
    else:
        specs = [each | {"input_schema": QUERY} for each in named]
        body = {"system": [{"type": "text", "text": system, **CACHED}], "messages": turns}
    return {"model": "m", **body, **({"tools": specs} if specs else {}), **fields}


def reply(wire, text=None, name=None, **arguments):
    if wire is CHAT:
        return completion(text, *[{"name": name, "arguments": json.dumps(arguments)}] * bool(name))
    if wire is RESPONSES:
        return providers.response(
            providers.function_call(name, **arguments) if name else providers.output_text(text)
        )
    return providers.message(providers.tool_use(name, **arguments) if name else providers.text_block(text))


def played(store, wire, body, settings, *replies):
    """What the server was sent, and what the agent got."""
    got = []

    def agent(task, components, client):
        try:
            got.append(urlopen(Request(task.base_url + wire.path, json.dumps(body).encode())).read())
        except HTTPError as error:
            raise RuntimeError(error.read()) from None
        return "ok"

    with serving(in_turn(*replies or [reply(wire, "Hello.")])) as server:
        run(Study(env=ENV, agent=agent, models=[server.chat], set=settings), store)
    response = wire.response()
    for event in [each[5:] for each in got[0].splitlines() if each.startswith(b"data: {")] or got:
        response.receive(json.loads(event))
    return server.requests, response.message


def calls(message):
    return [
        (each.name, json.loads(each.arguments) if isinstance(each.arguments, str) else each.arguments)
        for each in message.calls
    ]


@every_format
def test_each_component_changes_its_own_part_and_nothing_else(store, wire):
    settings = {"system": "Be kind.", "tool.search": "off", "tool.fetch.description": "Loads.", "window": 1}
    settings |= {"request.top_k": 5, "request.user": "omit"}
    body = request(wire, results=["one", "two"], user="me", other=[1])
    [sent], _ = played(store, wire, body, settings)
    [episode] = store.read()
    assert sent == request(wire, "Be kind.", ["(not shown)", "two"], {"fetch": "Loads."}, top_k=5, other=[1])
    assert episode.acted == dict.fromkeys(settings, True)


@every_format
def test_components_that_find_nothing_to_do_leave_the_request_as_it_is(store, wire):
    settings = {"system": "Be brief.", "tool.serach": "off", "tool.fetch.description": "Gets.", "window": 2}
    settings |= {"request.top_k": 5, "regenerate": "on", "rescue": "on"}
    body = request(wire, "Be brief.\n", results=["one", "two"], top_k=5)
    sent, _ = played(store, wire, body, settings)
    [episode] = store.read()
    assert (sent, episode.acted) == ([body], dict.fromkeys(settings, False))


@every_format
@pytest.mark.parametrize("has_prompt", [True, False])
def test_an_addition_ends_the_prompt_or_makes_one(store, wire, has_prompt):
    body = request(wire)
    if not has_prompt:
        body = {
            "model": "m",
            "input" if wire is RESPONSES else "messages": [{"role": "user", "content": "Ask."}],
        }
    [sent], _ = played(store, wire, body, {"system.add": "Cite."})
    system, user = wire.read_request(sent)
    assert (system.text.split(), user.text) == (["Be", "brief."] * has_prompt + ["Cite."], "Ask.")


@every_format
def test_a_withheld_tool_is_not_chosen_and_a_call_to_it_cannot_run(store, wire):
    choice = (
        {"type": "function", "function": {"name": "search"}}
        if wire is CHAT
        else {"type": "tool", "name": "search"}
    )
    body = request(wire, tool_choice=choice)
    [sent], got = played(store, wire, body, {"tool.search": "off"}, reply(wire, name="search", q="x"))
    [episode] = store.read()
    assert "tool_choice" not in sent and calls(got) == [("withheld_search", {"q": "x"})]
    assert episode.steps[-1].attempts[-1].verdict == "unknown_tool"


@every_format
def test_regenerate_asks_again_and_the_agent_sees_only_the_good_reply(store, wire):
    replies = (
        reply(wire, name="serach", q="x"),
        reply(wire, name="search", q=1),
        reply(wire, name="search", q="x"),
    )
    sent, got = played(store, wire, request(wire), {"regenerate": "on"}, *replies)
    [episode] = store.read()
    note = "Your last reply was rejected. There is no tool 'serach'. The tools are: search, fetch. Try again."
    assert sent[1] == request(wire, note=note) and calls(got) == [("search", {"q": "x"})]
    assert [each.verdict for each in episode.steps[-1].attempts] == [
        "unknown_tool",
        "bad_arguments",
        "accepted",
    ]
    assert (episode.n_steps, episode.acted) == (1, {"regenerate": True})


def test_when_the_retries_run_out_the_agent_gets_the_last_reply(store):
    rejected = refusal(400, "Failed to call a function.", code="tool_use_failed")
    sent, got = played(store, CHAT, request(CHAT), {"regenerate": "on"}, rejected, reply(CHAT, name="fly"))
    assert (len(sent), calls(got)) == (3, [("fly", {})])


@every_format
def test_rescue_makes_a_call_of_one_in_text(store, wire):
    text = 'I will look.\n```json\n{"name": "search", "arguments": {"q": "x"}}\n```'
    _, got = played(store, wire, request(wire), {"rescue": "on"}, reply(wire, text))
    [episode] = store.read()
    assert (got.text, calls(got)) == ("I will look.", [("search", {"q": "x"})])
    assert (episode.steps[-1].tool_calls[0].name, episode.acted) == ("search", {"rescue": True})


def test_a_streamed_call_is_rescued_and_json_that_names_no_tool_is_left(store):
    for name, expected in [("search", [("search", {})]), ("Ada", [])]:
        pieces = chunks('{"name": ', f'"{name}"}}')
        _, got = played(store, CHAT, request(CHAT, stream=True), {"rescue": "on"}, pieces)
        assert calls(got) == expected


def test_what_cannot_be_honoured_is_refused(store):
    with pytest.raises(UserError, match="leaves its history at the server"):
        played(store, RESPONSES, request(RESPONSES, previous_response_id="resp_0"), {"window": 1})
    for name, message in [("request.stream", "expects what it asked for"), ("scratchpad", "cannot act")]:
        with pytest.raises(UserError, match=message):
            played(store, CHAT, request(CHAT), {name: "off"})


def test_the_plain_arm_keeps_its_id_and_a_declared_switch_is_the_agents_own(store):
    @switches(window=[1, 2])
    def agent(task, components, client):
        client.chat.completions.create(**request(CHAT, results=["one", "two"]))

    with serving(in_turn(reply(CHAT, "Hello."))) as server:
        study = Study(env=ENV, agent=agent, models=[server.chat])
        assert run(study, store).played == 1
        plain = {"system": "unchanged", "tool.search": "on", "rescue": "off", "request.seed": "unchanged"}
        assert run(study.updated(set=plain), store).played == 0
    assert server.requests == [request(CHAT, results=["one", "two"])]


def test_a_replay_restores_retries_and_rescues_and_then_takes_another_prompt(store):
    def agent(task, components, client):
        body = request(CHAT)
        while (said := client.chat.completions.create(**body).choices[0].message).tool_calls:
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "Found."}
            body["messages"] += [said.model_dump(exclude_none=True), result]
        return said.content

    def answer(body):
        first, *_, last = (each["content"] for each in body["messages"] if "content" in each)
        if last == "Found.":
            return reply(CHAT, "ok" if first == "Be right." else "no")
        return (
            reply(CHAT, '{"name": "search", "arguments": {"q": "x"}}')
            if "rejected" in last
            else reply(CHAT, name="fly")
        )

    with serving(answer) as server:
        study = Study(env=ENV, agent=agent, models=[server.chat], set={"regenerate": "on", "rescue": "on"})
        run(study, store)
        [original] = store.read()
        again = replay(
            store,
            original.trajectory_id,
            step=3,
            set={"system": "Be right."},
            study=study,
            allow_side_effects=True,
        )
    assert (original.answer, again.answer, len(server.requests)) == ("no", "ok", 4)


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_a_cut_leaves_each_other_block_and_the_last_mark_for_the_cache(store):
    header = text("x-anthropic-billing-header: a=1;")
    system = [header, text("# A\nOne.\n\n# B\nTwo.", own=1), text("# C\nThree.", **CACHED)]
    body = request(MESSAGES) | {"system": system}
    [sent], _ = played(store, MESSAGES, body, {"section.A": "off", "section.C": "off"})
    assert sent == body | {"system": [header, text("# B\nTwo.", own=1, **CACHED)]}


def test_a_result_keeps_the_image_before_its_cut_and_one_that_loads_tools_is_left(store):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    loads = [{"type": "tool_reference", "tool_name": "search"}]
    body = request(MESSAGES, results=[loads, [image, text("Some long words.", **CACHED)]])
    [sent], _ = played(store, MESSAGES, body, {"max_result": 12})
    first, second = (turn["content"][0]["content"] for turn in sent["messages"][2::2])
    assert (first, second[0], second[1]["cache_control"]) == (loads, image, CACHED["cache_control"])
    assert second[1]["text"].startswith("Some\n")


def test_tools_that_a_search_has_loaded_are_edited_in_their_namespace(store):
    def loaded(**descriptions):
        tools = [
            {"type": "function", "name": name, "description": each} for name, each in descriptions.items()
        ]
        namespace = {"type": "namespace", "name": "notes", "description": "", "tools": tools}
        body = request(RESPONSES)
        return body | {"input": [*body["input"], {"type": "tool_search_output", "tools": [namespace]}]}

    settings = {"tool.look": "off", "tool.tidy.description": "Sorts."}
    [sent], _ = played(store, RESPONSES, loaded(look="Looks.", tidy="Tidies."), settings)
    assert sent == loaded(tidy="Sorts.")
