"""What translation cannot carry over, and what a server's failures mean under it."""

import json

import anthropic
import pytest
from desk import Desk
from mock_server import chunks, in_turn, native, refusal, serving
from outside.speaking import speaking_only
from outside.test_proxy import on_messages, speaking
from outside.test_translation import IMAGE, QUESTION, look, post, says_done, translated

from whyloop.runners import Study, run
from whyloop.traces import UserError


def test_what_a_server_refuses_gives_way_and_is_named(store, caplog):
    def answer(body):
        if body["thinking"]["type"] == "adaptive":
            return refusal(400, "adaptive thinking is not supported on this model")
        if body["max_tokens"] > 16000:
            return refusal(400, "max_tokens: 32000 > 16384, which is the maximum")
        return refusal(400, "`top_p` is deprecated") if "top_p" in body else says_done(body)

    body = {"messages": QUESTION, "reasoning_effort": "low", "top_p": 0.5, "seed": 1}
    sent, _ = translated(store, "chat", "messages", body, answer=answer)
    assert (sent[-1]["thinking"], "output_config" in sent[-1]) == (
        {"type": "enabled", "budget_tokens": 4096},
        False,
    )
    assert store.read()[0].arm.adjustments == {
        "format": "anthropic-messages",
        "seed": "omit",
        "top_p": "omit",
        "effort": "budget",
        "token_limit": "16000",
    }
    assert "left out: seed." in caplog.text
    assert "left out: top_p." in caplog.text


def on_two_models(store, body, note=lambda: None):
    def answer(request):
        note()
        return says_done(request)

    def agent(task, components, client):
        return json.load(post(task, "messages", {"max_tokens": 9, "messages": QUESTION} | body))["content"][
            0
        ]["text"]

    with speaking_only("messages", answer, "big") as big, speaking_only("chat", answer, "small") as small:
        run(Study(env=Desk(tasks=4), agent=agent, models=[big.model, small.model]), store)


def test_what_a_later_model_will_lose_is_named_once_before_anything_is_paid(store, caplog):
    warned = []
    body = {"tools": [{"type": "web_search_20250305", "name": "web_search"}], "new_field": 1}
    on_two_models(
        store, body, lambda: warned.append(caplog.text.count("left out: tool web_search, new_field."))
    )
    assert warned == [1] * 8
    assert {each.arm.model: each.arm.adjustments.get("new_field") for each in store.read()} == {
        "big": None,
        "small": "omit",
    }


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tool of the type bash_20250124"),
        (
            {"messages": [look(IMAGE, {"type": "document", "source": {"type": "file", "file_id": "f"}})]},
            "type document",
        ),
        ({"messages": [*QUESTION, {"role": "assistant", "content": "{"}]}, "the start of a reply"),
    ],
)
def test_what_a_later_model_cannot_do_without_stops_the_run_before_anything_is_paid(store, body, named):
    paid = []
    with pytest.raises(UserError, match=f"cannot be translated for small, because of .*{named}"):
        on_two_models(store, body, lambda: paid.append(1))
    assert not paid


def test_nothing_is_refused_for_a_later_server_that_speaks_the_format_after_all(store, caplog):
    body = {"max_tokens": 9, "messages": QUESTION, "tools": [{"type": "bash_20250124", "name": "bash"}]}
    with serving(lambda asked: says_done(asked) if asked else refusal(400, "No messages.")) as server:
        models = [f"anthropic:big@{server.url}", f"openai:small@{server.url}"]
        run(
            Study(
                env=Desk(),
                agent=lambda task, components, client: post(task, "messages", body).status,
                models=models,
            ),
            store,
        )
    assert ([each.answer for each in store.read()], "translated" in caplog.text) == (["200"] * 2, False)


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (refusal(400, "This model's maximum context length is 4096 tokens."), "context_overflow"),
        (refusal(400, "tool_use_failed"), "invalid_action"),
        (refusal(503, "Busy."), "error"),
        (chunks("do")[:1], "error"),
        (chunks(tokens=(0, 0)), "error"),
    ],
)
def test_a_failure_means_what_it_does_without_translation(store, reply, ending):
    with speaking_only("chat", in_turn(reply)) as server:
        run(Study(env=Desk(), agent=speaking(on_messages, True), models=server.model), store)
    assert store.read()[0].end_reason == ending


def test_tokens_are_estimated_for_a_server_that_cannot_count_them(store, caplog):
    def agent(task, components, client):
        counting = anthropic.Anthropic(base_url=task.base_url, api_key="any").messages.count_tokens
        return counting(model="own", messages=[{"role": "user", "content": "word " * 800}]).input_tokens

    with speaking_only("chat", says_done) as server:
        run(Study(env=Desk(), agent=agent, models=server.model), store)
    assert 1000 < int(store.read()[0].answer) < 1100
    assert "count_tokens=estimated" in caplog.text


def shaped(field, **format):
    schema = {"type": "object", "properties": {"counts": field}, "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, **format}}
    return {"messages": QUESTION, "response_format": wanted}


@pytest.mark.parametrize(
    "field",
    [
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"type": "array", "items": {"anyOf": [{"type": "object"}, {"type": "null"}]}},
        {},
    ],
)
def test_a_schema_that_messages_cannot_hold_is_refused(store, field):
    with pytest.raises(UserError, match="'counts' may hold any keys or values"):
        translated(store, "chat", "messages", shaped(field))


def test_a_schemas_description_is_kept_and_its_limits_and_an_images_detail_are_named(store):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    body = shaped({"type": "integer", "minimum": 1}, description="Count.")
    [sent], _ = translated(store, "chat", "messages", body | {"messages": [look(image, image)]})
    assert sent["output_config"]["format"]["schema"]["description"] == "Count."
    assert store.read()[0].arm.adjustments == {
        "format": "anthropic-messages",
        "minimum of the schema": "loosened",
        "detail of images": "omit",
    }


def test_a_call_with_broken_arguments_never_reaches_an_agent_as_one_with_none(store):
    broken = chunks(native("search", '{"query": "it",}'), finish="tool_calls")
    with speaking_only("chat", in_turn(broken)) as server:
        run(Study(env=Desk(), agent=speaking(on_messages, False), models=server.model), store)
    [episode] = store.read()
    assert (episode.end_reason, episode.completion_tokens, len(server.requests)) == ("invalid_action", 5, 1)
