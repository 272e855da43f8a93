"""The Messages and Responses APIs."""

import json

import pytest
from desk import Desk, play, verdicts
from mock_server import in_turn, refusal, serving
from providers import (
    function_call,
    message,
    message_events,
    output_text,
    reasoning,
    response,
    response_events,
    text_block,
    thinking,
    tool_use,
)

from whyloop.runners import LoopOptions, Study, replay, run
from whyloop.traces import UserError

MESSAGES, RESPONSES = "anthropic:m@", "openai-responses:m@"


def done(kind):
    return message_events(text_block("done")) if kind == MESSAGES else response_events(output_text("done"))


def calls_of(episode):
    return [(call.name, call.arguments) for step in episode.steps for call in step.tool_calls]


@pytest.mark.parametrize("sent_as", [message_events, message])
def test_claude_gets_its_signed_thinking_back_as_it_came(store, sent_as):
    blocks = [
        thinking("Note it."),
        text_block("On it."),
        tool_use("write", text="x"),
        {"type": "redacted_thinking", "data": "sealed"},
        tool_use("read", "toolu_2"),
    ]
    with serving(in_turn(sent_as(*blocks, stop="tool_use"), sent_as(text_block("done")))) as server:
        episode = play(store, MESSAGES + server.url)
    assert (episode.solved, calls_of(episode)) == (True, [("write", {"text": "x"}), ("read", {})])
    assert episode.steps[0].thought == "Note it.\nOn it."
    first, second = server.requests
    assert server.paths == ["/v1/messages"] * 2
    assert first["tools"][1] == {
        "name": "write",
        "description": "Adds a note.",
        "input_schema": Desk.tools[1].parameters,
    }
    _, said, results = second["messages"]
    assert said == {"role": "assistant", "content": blocks}
    assert [each["tool_use_id"] for each in results["content"]] == ["toolu_1", "toolu_2"]
    assert ("seed" in first, episode.arm.adjustments) == (False, {"seed": "omit"})


@pytest.mark.parametrize("sent_as", [response_events, response])
def test_a_responses_model_gets_its_reasoning_back_and_nothing_is_stored_there(store, sent_as):
    items = [reasoning("Note it."), output_text("On it."), function_call("write", text="x")]
    with serving(in_turn(sent_as(*items, cached=64, thought=300), sent_as(output_text("done")))) as server:
        episode = play(store, RESPONSES + server.url)
    assert (episode.solved, calls_of(episode)) == (True, [("write", {"text": "x"})])
    first, second = server.requests
    assert server.paths == ["/v1/responses"] * 2
    assert (first["store"], {tool["strict"] for tool in first["tools"]}) == (False, {False})
    result = {"type": "function_call_output", "call_id": "call_1", "output": "notes: ['x']"}
    assert second["input"][2:] == [*items, result]
    used = episode.steps[0].attempts[0]
    assert (used.reused_tokens, used.completion_tokens, used.reasoning_tokens) == (64, 305, 300)


def test_claudes_prompts_are_cached_and_priced_by_what_was_read_and_written(store):
    usage = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
    reply = message_events(text_block("done"), output_tokens_details={"thinking_tokens": 3}, **usage)
    prices = {"m": {"input": 1, "cached_input": 0.1, "cache_write": 2, "output": 10}}
    with serving(in_turn(reply)) as server:
        run(Study(env=Desk(), models=MESSAGES + server.url, prices=prices), store)
    [body], [used] = server.requests, store.read()[0].steps[0].attempts
    assert body["cache_control"] == body["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert (used.prompt_tokens, used.reused_tokens, used.reasoning_tokens) == (1210, 1000, 3)
    assert used.cost_usd == pytest.approx((10 + 1000 * 0.1 + 200 * 2 + 5 * 10) / 1e6)


def test_thinking_that_no_longer_fits_its_conversation_is_left_out(store):
    def bound(body):
        if len(body["messages"]) == 1:
            return message_events(thinking("Hm."), tool_use("read"), stop="tool_use")
        changed = refusal(
            400, "Invalid `signature` in `thinking` block. It is bound to another conversation."
        )
        return changed if "signed" in json.dumps(body) else done(MESSAGES)

    with serving(bound) as server:
        episode = play(store, MESSAGES + server.url)
    assert (episode.solved, episode.request(1)["adjustments"]["thoughts"]) == (True, "omit")


@pytest.mark.parametrize(
    ("value", "taken", "sent"),
    [
        ("on", "adaptive", {"type": "adaptive"}),
        ("on", "enabled", {"type": "enabled", "budget_tokens": 4096}),
        ("off", "disabled", {"type": "disabled"}),
        ("off", "between_tools", {"type": "between_tools"}),
    ],
)
def test_each_generation_of_claude_gets_the_switch_that_it_takes(store, value, taken, sent):
    def model(body):
        if (kind := body["thinking"]["type"]) != taken:
            return refusal(400, f'"thinking.type.{kind}" is not supported for this model.')
        if value == "on" and "temperature" in body:
            return refusal(400, "`temperature` may only be set to 1 when thinking is enabled.")
        return done(MESSAGES)

    with serving(model) as server:
        assert play(store, MESSAGES + server.url, thinking=value).solved
    assert server.requests[-1]["thinking"] == sent


def test_a_model_that_always_thinks_refuses_thinking_off(store):
    always = refusal(400, "Unsupported value: 'none' is not supported.", param="reasoning.effort")
    with serving(in_turn(always)) as server, pytest.raises(UserError, match="Take thinking out"):
        play(store, RESPONSES + server.url, thinking="off")
    assert server.requests[0]["reasoning"] == {"effort": "none"}


def test_every_way_for_a_reply_to_end(store):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    failed = {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    too_long = {"type": "error", "code": "context_length_exceeded", "message": "Too long."}
    endings = [
        (MESSAGES, message_events(tool_use("read"), stop="max_tokens"), "truncated"),
        (MESSAGES, message_events(tool_use("read"), stop="schema_enforcement_failed"), "malformed"),
        (MESSAGES, message_events(stop="model_context_window_exceeded"), "context_overflow"),
        (MESSAGES, done(MESSAGES)[:-2], "error"),
        (MESSAGES, [*done(MESSAGES)[:-2], overloaded], "error"),
        (RESPONSES, response_events(function_call("read"), **cut), "truncated"),
        (RESPONSES, response_events(output_text("do"), **failed), "error"),
        (RESPONSES, done(RESPONSES)[:-1], "error"),
        (RESPONSES, [too_long], "context_overflow"),
    ]
    with serving(lambda body: endings[int(body["model"])][1]) as server:
        models = [f"{kind[:-2]}{n}@{server.url}" for n, (kind, *_) in enumerate(endings)]
        run(Study(env=Desk(), models=models, set={"regenerate": "off"}), store)
    episodes = sorted(store.read(), key=lambda each: each.arm.model)
    assert [verdicts(each)[0][0] if each.steps else each.end_reason for each in episodes] == [
        expected for *_, expected in endings
    ]
    assert not any(map(calls_of, episodes))


@pytest.mark.parametrize("kind", [MESSAGES, RESPONSES])
def test_a_constraint_is_sent_in_each_formats_words(store, kind):
    def model(body):
        schema = (body["output_config"] if kind == MESSAGES else body["text"])["format"]["schema"]
        said = json.dumps(schema["properties"].get("proof", {"action": {"answer": "done"}}))
        return message_events(text_block(said)) if kind == MESSAGES else response_events(output_text(said))

    with serving(model) as server:
        assert play(store, kind + server.url, constrain=True).solved


def test_an_empty_reply_does_not_become_a_message_that_claude_refuses(store):
    class Forgiving(Desk):
        loop_options = LoopOptions(forgiving=True)

    with serving(in_turn(message_events(), done(MESSAGES))) as server:
        run(Study(env=Forgiving(), models=MESSAGES + server.url, set={"regenerate": "off"}), store)
    [asked] = server.requests[1]["messages"]
    assert (asked["role"], len(asked["content"])) == ("user", 2)


def test_a_replay_hands_back_the_recorded_thinking_and_only_to_its_own_format(store):
    def model(body):
        if "input" in body:
            return done(RESPONSES)
        first = message_events(thinking("Hm."), tool_use("read"), stop="tool_use")
        return first if len(body["messages"]) == 1 else done(MESSAGES)

    with serving(model) as server:
        study = Study(env=Desk(), models=MESSAGES + server.url)
        run(study, store)
        [original] = store.read()
        for other in (None, RESPONSES + server.url):
            assert replay(store, original.trajectory_id, step=1, study=study, model=other).solved
    _, played, replayed, elsewhere = server.requests
    assert replayed == played
    assert "signed" not in json.dumps(elsewhere)
