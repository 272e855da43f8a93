"""The environment `steps`: recorded requests, asked again."""

import json
import re
from collections import Counter

import pytest
from mock_server import completion, in_turn, refusal, serving
from providers import message, tool_use
from shop_logs import PROMPT, STRICT, TOOLS, calling, coin, exchanges, recorded, shop, write_chat_logs
from support import command, rows

from whyloop.analysis import attribute
from whyloop.runners import Study, run
from whyloop.traces import Store, UserError, import_traces
from whyloop.traces.wire.formats import MESSAGES

NEW_PROMPT = {"system": ["unchanged", STRICT]}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Of these 50 steps, the 10 after a late order's lookup call refund."""
    return recorded(tmp_path_factory.mktemp("logs"), [exchanges(n, seed=7, stream=True) for n in range(20)])


def ask(store, logs, answer, **settings):
    with serving(answer) as server:
        run(Study(env="steps", data=logs, **{"models": [server.chat]} | settings), store)
    return server.requests


def effects(store, **question):
    found = attribute(store, **question)
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def without_ids(bodies):
    return json.loads(re.sub(r'"(c0|call_\w+)"', '"id"', json.dumps(bodies)))


def spelled(bodies):
    return Counter(json.dumps(body, sort_keys=True) for body in bodies)


@pytest.mark.slow
def test_the_commands_say_what_a_new_prompt_changes(logs, tmp_path):
    (tmp_path / "new.md").write_text(STRICT)
    with serving(shop) as server:
        options = ["--data", logs, "--model", server.chat, "--vary", "system=unchanged,@new.md"]
        command("runners", "run", "steps", *options, cwd=tmp_path)
    said = " ".join(command("traces", "attribute", cwd=tmp_path).stdout.split())
    assert (
        "the next action on 20% of the steps, beyond the 0% that differ when one arm is asked twice" in said
    )
    assert "on 50 steps from 20 conversations" in said
    assert "after late was refund({}) now escalate({}) traces diff" in said
    assert "not in live use" in said
    command("traces", "report", "--out", "report.md", cwd=tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert "from refund to escalate on 20%" in report
    assert "not in live use" in report
    assert "unscored |" not in report


def test_each_request_is_sent_as_it_was_logged_with_no_seed_and_asked_twice(store, logs):
    sent = ask(store, logs, shop)
    logged = [request | {"model": "m"} for n in range(20) for request, _ in exchanges(n)]
    assert spelled(sent) == spelled(logged * 2)
    assert rows(store, "select count(*), count(result) from tool_calls") == [(60, 0)]


def test_a_draw_takes_a_few_steps_of_some_conversations_and_is_the_same_each_time(store, logs):
    settings = {"set": {"conversations": 7, "per_conversation": 2}, "samples": 1}
    assert len(ask(store, logs, shop, **settings)) == 14
    assert rows(store, "select count(distinct metadata['conversation_id']) from trajectories") == [(7,)]
    ask(store, logs, shop, **settings)
    assert rows(store, "select count(distinct task_id) from trajectories") == [(14,)]


@pytest.mark.slow
def test_noise_is_no_change(store, logs):
    ask(store, logs, coin(), vary=NEW_PROMPT, concurrency=1)
    [row] = effects(store)
    assert row["baseline_mean"] == pytest.approx(0.5, abs=0.15)
    assert row["ci_low"] < 0 < row["ci_high"]
    assert row["verdict"] == "undecided"


@pytest.mark.slow
def test_a_model_that_stops_tossing_a_coin_has_changed(store, logs):
    """Its action differs from the baseline's no more often than the baseline's does from itself."""
    toss = coin()

    def answer(body):
        return calling("lookup") if body["messages"][0]["content"] == STRICT else toss(body)

    ask(store, logs, answer, vary=NEW_PROMPT, samples=4, concurrency=1)
    [row] = effects(store)
    assert (row["effect"], row["verdict"]) == (pytest.approx(0.25, abs=0.07), "more")


def test_one_sample_cannot_tell_a_change_from_noise(store, logs):
    ask(store, logs, shop, vary=NEW_PROMPT, samples=1, limit=6)
    [row] = effects(store)
    assert row["n_tasks"] == 0
    assert "--samples 2" in row["note"]


@pytest.mark.slow
def test_an_ablation_finds_the_section_that_decides_the_action(store, logs):
    ask(store, logs, shop, ablate=["system"])
    found = {row["factor"]: (row["effect"], row["verdict"] == "more") for row in effects(store)}
    assert found == {"section.Role": (0, False), "section.Refunds": (0.2, True), "section.Tone": (0, False)}


@pytest.mark.slow
def test_a_grid_has_contrasts_and_no_shares(store, logs):
    ask(store, logs, shop, vary=NEW_PROMPT | {"window": ["all", "1"]}, set={"conversations": 6})
    found = [(row["estimand"], row["factor"], row["baseline_mean"]) for row in effects(store)]
    assert found == [("contrast", "system", 0), ("contrast", "window", 0)]


@pytest.mark.slow
def test_models_are_compared(store, logs):
    def answer(body):
        return completion("No.") if body["model"] == "mute" else shop(body)

    with serving(answer) as server:
        run(Study(env="steps", data=logs, models=[server.chat, f"openai:mute@{server.url}"]), store)
    [row] = effects(store)
    assert (row["factor"], row["effect"], row["verdict"]) == ("model", 0.6, "more")


@pytest.mark.slow
def test_an_agent_without_tools_changes_by_its_words(store, tmp_path):
    asked = [{"model": "old", "messages": [{"role": "user", "content": f"Is {n} late?"}]} for n in range(8)]
    logs = recorded(tmp_path / "logs", [[(request, completion("No."))] for request in asked])
    ask(store, logs, lambda body: completion("Yes." if body["messages"][1:] else "No."), vary=NEW_PROMPT)
    [row] = effects(store)
    assert (row["effect"], row["verdict"]) == (1, "more")


def test_tools_and_fields_are_edited(store, logs):
    edits = {"tool.refund": "off", "request.temperature": 0.2, "system.add": "Smile."}
    for body in ask(store, logs, shop, set=edits, limit=3, samples=1):
        assert [tool["function"]["name"] for tool in body["tools"]] == ["lookup", "escalate"]
        assert (body["temperature"], body["messages"][0]["content"]) == (0.2, f"{PROMPT}\n\nSmile.")


def test_a_request_in_anthropics_format_is_sent_in_it(store, tmp_path):
    request = {
        "model": "old",
        "max_tokens": 50,
        "system": PROMPT,
        "tools": [{"name": "lookup", "input_schema": {"type": "object"}}],
        "messages": [{"role": "user", "content": "Where is it?"}],
    }
    reply = message(tool_use("lookup"), stop="tool_use")
    logs = recorded(tmp_path / "logs", [[(request, reply)]], MESSAGES)
    with serving(lambda body: reply) as server:
        run(Study(env="steps", data=logs, models=[server.chat], samples=1), store)
    assert (server.paths, server.requests) == (["/v1/messages"], [request | {"model": "m"}])
    assert rows(store, "select name from tool_calls") == [("lookup",)]


def test_a_recording_has_many_conversations_and_a_request_for_a_title_is_none(store, tmp_path):
    title = {"model": "small", "messages": [{"role": "user", "content": "Give it a title."}]}
    logs = recorded(tmp_path / "logs", [[(title, completion("Orders")), *exchanges(0), *exchanges(2)]])
    sent = ask(store, logs, shop, samples=1)
    assert [body["tools"] for body in sent] == [TOOLS] * 4
    assert rows(store, "select count(distinct metadata['conversation_id']) from trajectories") == [(2,)]


def test_a_rate_limit_is_waited_out(store, logs):
    ask(store, logs, in_turn(refusal(429, "Slow down."), calling("lookup")), limit=1, samples=1)
    assert rows(store, "select end_reason from trajectories") == [("finished",)]


def test_steps_that_were_asked_again_are_not_drawn_as_logs(tmp_path):
    store = Store(recorded(tmp_path / "logs", [exchanges(0)]))
    ask(store, store.path, shop, samples=1)
    ask(store, store.path, shop, samples=1)
    assert rows(store, "select count(distinct task_id) from trajectories where env = 'steps'") == [(2,)]


def test_an_imported_conversation_gives_back_its_requests(store, tmp_path):
    import_traces(write_chat_logs(tmp_path / "chats.jsonl", 2), tmp_path / "logs")
    sent = ask(store, tmp_path / "logs", shop, samples=1)
    logged = [request | {"model": "m"} for n in range(2) for request, _ in exchanges(n, temperature=0.7)]
    assert spelled(without_ids(sent)) == spelled(without_ids(logged))


@pytest.mark.parametrize(("lacking", "words"), [("prompt", "the system prompt"), ("tools", "the tools' def")])
def test_logs_that_lack_the_prompt_or_the_tools_are_refused(store, tmp_path, lacking, words):
    import_traces(write_chat_logs(tmp_path / "chats.jsonl", 4, **{lacking: False}), tmp_path / "logs")
    with pytest.raises(UserError, match=f"4 lack {words}.*runners record"):
        ask(store, tmp_path / "logs", shop)


def test_a_file_of_logs_has_to_be_imported_first(store, tmp_path):
    with pytest.raises(UserError, match=r"is not a store.*traces import"):
        ask(store, write_chat_logs(tmp_path / "chats.jsonl", 1), shop)
