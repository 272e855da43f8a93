"""What chat servers really do. None of it may be charged to the model, and the model's faults must be."""

import json

import pytest
from desk import Desk, play, verdicts
from mock_server import chunks, completion, in_turn, native, refusal, serving
from support import rows

from whyloop.runners import Reply, Study, Tool, replay, run
from whyloop.runners.models.served.prices import list_price
from whyloop.traces import UserError

DONE = chunks("done")
READ = chunks(native("read", "{}"), finish="tool_calls")


def endings(store, replies, **settings):
    """How an episode ends on each of these replies, in one run."""
    with serving(lambda body: replies[int(body["model"])]) as server:
        models = [f"openai:{n:02}@{server.url}" for n in range(len(replies))]
        run(Study(env=Desk(), models=models, set=settings), store)
    assert len(server.requests) == len(replies)
    return sorted(store.read(), key=lambda each: each.arm.model)


def test_an_abort_is_an_error_and_no_wrong_answer(store):
    reasons = ["abort", "error", "insufficient_system_resource"]
    episodes = endings(store, [chunks("do", finish=each) for each in reasons])
    assert {(each.end_reason, each.solved) for each in episodes} == {("error", None)}


def test_an_outside_agent_is_not_charged_for_an_abort_but_is_for_a_rejected_call(store):
    def agent(task, components, client):
        for _ in range(2 if task.model == "patient" else 1):
            reply = client.chat.completions.create(
                model=task.model, messages=[{"role": "user", "content": "?"}]
            )
        return reply.choices[0].message.content

    aborted = completion("do")
    aborted["choices"][0]["finish_reason"] = "abort"
    rejected = refusal(400, "Failed to call a function.", code="tool_use_failed")
    with serving(in_turn(aborted, aborted, completion("done"), rejected)) as server:
        models = [f"openai:{name}@{server.url}" for name in ("hasty", "patient", "clumsy")]
        run(Study(env=Desk(), models=models, agent=agent), store)
    assert {each.arm.model: (each.end_reason, each.solved) for each in store.read()} == {
        "hasty": ("error", None),
        "patient": ("finished", True),
        "clumsy": ("invalid_action", False),
    }


def test_an_overflow_in_any_words(store):
    words = [
        "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "max_tokens must be at least 1, got -12.",
        "Your input exceeds the context window of this model.",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "This model's maximum prompt length is 8 but the request contains 9 tokens.",
        "Please reduce the length of the messages or completion.",
        "the input length exceeds the context length",
        "Input is too long for requested model.",
    ]
    replies = [*(refusal(400, each) for each in words), chunks("do", finish="model_length")]
    assert {each.end_reason for each in endings(store, replies)} == {"context_overflow"}


def test_a_call_that_the_server_rejects_is_the_models_fault(store):
    rejections = [
        refusal(400, "Failed to call a function.", code="tool_use_failed", failed_generation="<function=x"),
        [{"error": {"message": "Tool call validation failed", "code": "tool_use_failed"}}],
        refusal(500, "error parsing tool call: raw='the prompt is too long'"),
        chunks(finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
    ]
    for episode in endings(store, rejections, regenerate="off"):
        assert (episode.end_reason, episode.solved) == ("invalid_action", False)
        assert verdicts(episode) == [["malformed"]]


def test_regenerate_acts_on_a_rejected_call_and_a_replay_restores_it(store):
    rejected = refusal(400, "text is missing", code="tool_use_failed")
    with serving(in_turn(rejected, READ, DONE)) as server:
        study = Study(env=Desk(), models=server.chat)
        run(study, store)
        [episode] = store.read()
        again = replay(store, episode.trajectory_id, step=1, study=study)
    assert verdicts(episode) == verdicts(again) == [["malformed", "accepted"], ["accepted"]]
    assert "text is missing" in server.requests[1]["messages"][-1]["content"]


def test_a_call_that_took_every_token_never_runs_but_such_an_answer_counts(store):
    written = [native("write", '{"text": "buy mi"}'), native("write", '{"text": "buy mi'), "done"]
    replies = [chunks(each, tokens=(10, 20)) for each in written]
    episodes = endings(store, replies, regenerate="off", max_new_tokens=20)
    assert [verdicts(each) for each in episodes] == [[["truncated"]], [["truncated"]], [["accepted"]]]
    assert not any(each.steps[0].tool_calls for each in episodes)


def test_calls_that_share_an_index_are_told_apart(store):
    both = [
        [native("read", "{}", 0, "a"), native("write", '{"text": "x"}', 0, "b")],
        [native("read", "{}", 0, None), native("write", '{"text":', 0, None), native(None, '"x"}', 0, None)],
        [native("read", "", 0, "a"), native("write", '{"text":', 0, "b"), native("write", '"x"}', 0, "b")],
    ]
    for episode in endings(store, [chunks(*each) for each in both], max_steps=1):
        assert [(call.name, call.arguments) for call in episode.steps[0].tool_calls] == [
            ("read", {}),
            ("write", {"text": "x"}),
        ]


def test_content_in_parts_and_a_reply_that_is_no_stream(store):
    thought = {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]}
    parts = chunks(thought, thought, {"content": [{"type": "text", "text": "do"}]}, "ne")
    first, second = endings(store, [parts, completion("done")])
    assert (first.solved, first.steps[0].thought, second.solved) == (True, "hmhm", True)


def test_reasoning_tokens_count_wherever_they_are_reported(store):
    details = {"completion_tokens_details": {"reasoning_tokens": 90}}
    reports = [
        {"completion_tokens": 100, "total_tokens": 110, **details},
        {"completion_tokens": 10, "total_tokens": 110, **details},
        {"completion_tokens": 10, **details},
        {"completion_tokens": 10, "total_tokens": 110},
        {"completion_tokens": 100, "reasoning_tokens": 90},
        {"completion_tokens": 100, "total_tokens": 110},
    ]
    endings(store, [[*DONE[:-1], {"usage": {"prompt_tokens": 10, **each}}] for each in reports])
    counted = "select completion_tokens, reasoning_tokens, count(*) from attempts group by all order by all"
    assert rows(store, counted) == [(100, 90, 5), (100, None, 1)]


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Look."},
        {"reasoning": "Look."},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]},
    ],
)
def test_thinking_goes_back_in_the_field_that_it_came_in(store, fields):
    signed = native("read", "{}")
    signature = signed["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    with serving(in_turn(chunks(fields, signed), DONE)) as server:
        assert play(store, server.chat).solved
    said = server.requests[1]["messages"][2]
    assert {key: said[key] for key in said.keys() - {"role", "content", "tool_calls"}} == fields
    assert said["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize(
    ("first", "objection", "is_wanted"),
    [
        (
            chunks({"reasoning_content": "Hm."}, native("read", "")),
            "'reasoning_content' is unsupported",
            False,
        ),
        (READ, "The `reasoning_content` in the thinking mode must be passed back.", True),
    ],
)
def test_thinking_is_left_out_or_filled_in_for_a_server_that_insists(store, first, objection, is_wanted):
    def model(body):
        if len(body["messages"]) == 2:
            return first
        return DONE if ("reasoning_content" in body["messages"][2]) == is_wanted else refusal(400, objection)

    with serving(model) as server:
        assert play(store, server.chat).solved


@pytest.mark.slow
def test_a_server_that_takes_no_user_after_a_tool_still_gets_the_note(store):
    replies = in_turn(READ, chunks(native("nothing", "{}")), DONE)

    def model(body):
        is_refused = [each["role"] for each in body["messages"][-2:]] == ["tool", "user"]
        return refusal(400, "Unexpected role 'user' after role 'tool'") if is_refused else replies(body)

    with serving(model) as server:
        assert play(store, server.chat).solved
    assert "There is no tool 'nothing'" in server.requests[-1]["messages"][-1]["content"]


def test_tools_keep_their_names_at_a_server_that_refuses_them(store):
    class Dotted(Desk):
        tools = (Tool("notes.read"), Tool("notes_read"), Tool("n" * 70))

    def model(body):
        names = [tool["function"]["name"] for tool in body["tools"]]
        if "notes.read" in json.dumps(body) or max(map(len, names)) > 64:
            return refusal(400, "Invalid 'tools[0].function.name': string does not match pattern.")
        calls = [native(name, "{}", n, f"c{n}") for n, name in enumerate(names)]
        return chunks(*calls) if len(body["messages"]) == 2 else DONE

    with serving(model) as server:
        run(Study(env=Dotted(), models=server.chat), store)
    [episode] = store.read()
    assert [call.name for call in episode.steps[0].tool_calls] == [tool.name for tool in Dotted.tools]
    assert (episode.solved, len(server.requests)) == (True, 3)


def strict_server(action):
    """It takes what OpenAI's strict mode takes."""

    def is_strict(node, root):
        if not isinstance(node, dict):
            return not isinstance(node, list) or all(is_strict(each, root) for each in node)
        if "$ref" in node:
            return len(node) == 1 and node["$ref"].removeprefix("#/$defs/") in root.get("$defs", {})
        is_open = node.get("type") == "object" and node.get("additionalProperties") is not False
        return not (is_open or node.keys() & {"oneOf", "allOf"}) and is_strict([*node.values()], root)

    def model(body):
        schema = body["response_format"]["json_schema"]["schema"]
        if not is_strict(schema, schema):
            return refusal(400, "Invalid schema for response_format 'reply'.")
        return chunks(json.dumps(schema["properties"].get("proof", {"action": action})))

    return serving(model)


def test_a_strict_server_gets_a_schema_that_it_takes(store):
    def tool(name, key, kind):
        item = {"type": "object", "properties": {"id": {"type": kind}}, "required": ["id"]}
        properties = {
            "item": {"$ref": f"#/{key}/Item", "description": "Which."},
            "size": {"oneOf": [{"type": "integer"}, {"type": "string"}]},
            "other": {"allOf": [{"$ref": f"#/{key}/Item"}]},
        }
        return Tool(name, parameters={"type": "object", "properties": properties, key: {"Item": item}})

    class Nested(Desk):
        tools = (
            tool("old", "definitions", "string"),
            tool("new", "$defs", "integer"),
            tool("newer", "$defs", "boolean"),
            Tool("bare", parameters={"type": "object"}),
        )

    action = {"name": "new", "arguments": {"item": {"id": 1}, "size": None, "other": None}}
    with strict_server(action) as server:
        run(Study(env=Nested(), models=server.chat, set={"constrain": True, "max_steps": 1}), store)
    assert store.read()[0].steps[0].tool_calls[0].arguments == {"item": {"id": 1}}

    from jsonschema import Draft202012Validator

    allows = Draft202012Validator(server.requests[-1]["response_format"]["json_schema"]["schema"]).is_valid
    assert [allows({"action": action | {"name": name}}) for name in ("old", "new", "newer")] == [0, 1, 0]


def test_a_parameter_that_a_strict_server_cannot_express_stops_the_run(store):
    class Open(Desk):
        tools = (Tool("tag", parameters={"type": "object", "properties": {"labels": {"type": "object"}}}),)

    with strict_server({"answer": "done"}) as server, pytest.raises(UserError, match="'labels' may hold any"):
        run(Study(env=Open(), models=server.chat, set={"constrain": True}), store)


def test_prompt_tokens_that_stay_level_are_flagged(store, caplog):
    with serving(in_turn(READ, DONE)) as server:
        play(store, server.chat)
    assert "stayed at 10" in caplog.text


def test_azure_gets_its_api_version_and_its_key(store, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-azure")
    with serving(in_turn(DONE)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert play(store, f"{server.chat}?api-version=2024-10-21").solved
        with pytest.raises(UserError, match="credentials"):
            play(store, f"{server.chat}?key=secret&api-version=2024-10-21")
    assert server.paths == ["/v1/chat/completions?api-version=2024-10-21"]
    assert server.headers[0]["api-key"] == "key-for-azure"


def test_prices_come_from_the_table_unless_the_study_has_its_own(store):
    with serving(in_turn(chunks("done", tokens=(1000, 100)))) as server:
        models = [f"openai:{name}@{server.url}" for name in ("gpt-4o-mini", "gpt-4o", "gpt-oss-20b")]
        assert run(Study(env=Desk(), models=models[0], max_cost=1), store).spent_usd > 0
        run(Study(env=Desk(), models=models, prices={"gpt-4o": {"input": 1, "output": 0}}), store)
    used = Reply(prompt_tokens=1000, completion_tokens=100)
    assert list_price("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1")(used) > 0
    assert list_price("llama-3.3-70b-versatile", "https://models.example/v1") is None
    assert dict(rows(store, "select model, cost_usd from trajectories")) == {
        "gpt-4o-mini": pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6),
        "gpt-4o": pytest.approx(1000 / 1e6),
        "gpt-oss-20b": None,
    }


@pytest.mark.parametrize(
    ("failure", "cure", "most_requests"),
    [
        (refusal(402, "Payment required."), "Add credit", 1),
        (refusal(400, "Your credit balance is too low."), "Add credit", 1),
        (refusal(400, '"auto" tool choice requires --enable-auto-tool-choice'), "native_tools=off", 1),
        (refusal(400, "library/gemma:2b does not support tools"), "native_tools=off", 1),
        (refusal(400, "Something of its own."), "first 5 episodes.*Something of its own", 6),
    ],
)
def test_a_fault_that_every_episode_would_meet_stops_the_run(store, failure, cure, most_requests):
    with serving(in_turn(failure)) as server, pytest.raises(UserError, match=cure):
        run(Study(env=Desk(tasks=50), models=server.chat, concurrency=1), store)
    assert len(server.requests) <= most_requests + 1


@pytest.mark.slow
def test_a_fault_of_one_arm_stops_the_run_but_one_of_some_tasks_does_not(store):
    def moderating(body):
        is_flagged = int(body["messages"][1]["content"].split()[1]) not in (3, 11)
        return refusal(403, "Your input was flagged by moderation.") if is_flagged else DONE

    with serving(moderating) as server:
        study = Study(env=Desk(tasks=12), models=server.chat)
        assert [run(study, store).errors for _ in range(2)] == [10, 10]
    with (
        serving(lambda body: refusal(400, "No.") if body["temperature"] else DONE) as server,
        pytest.raises(UserError, match=r"\(temperature=1\) all ended in one error"),
    ):
        run(Study(env=Desk(tasks=50), models=server.chat, vary={"temperature": [0, 1]}), store)
