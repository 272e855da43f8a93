import json

import pytest
from desk import Desk, call, play, verdicts
from mock_server import chunks, in_turn, native, refusal, serving
from support import ROOT, command, rows

from whyloop.runners import Study, Tool, run
from whyloop.traces import UserError
from whyloop.traces.credentials import stand_in

DONE = chunks("do", "ne")
KEY = "sk-test-0123456789abcdef"


def test_native_calls_are_assembled_from_their_pieces_and_answered_by_id(store):
    calls = chunks(
        native("write", '{"te', 0, "a"),
        native("read", "", 1, "b"),
        native(None, 'xt": "x"}', 0, None),
        finish="tool_calls",
    )
    with serving(in_turn(calls, chunks(native("write", {"text": "y"})), DONE)) as server:
        episode = play(store, server.chat)
    assert [(each.name, each.arguments) for step in episode.steps for each in step.tool_calls] == [
        ("write", {"text": "x"}),
        ("read", {}),
        ("write", {"text": "y"}),
    ]
    assert [message.get("tool_call_id") for message in server.requests[1]["messages"][-2:]] == ["a", "b"]
    assert episode.solved
    assert len(server.requests) == 3  # With no constraint there is no probe.


def test_a_call_in_a_chat_servers_text_is_read_too(store):
    with serving(in_turn(chunks(call("read")), DONE)) as server:
        assert play(store, server.chat).steps[0].tool_calls[0].name == "read"


@pytest.mark.parametrize(
    "delta", [native("read", "{}"), {"reasoning_content": "hm"}, {"content": "<think>hm"}]
)
def test_a_reply_that_is_always_cut_exhausts_its_retries(store, delta):
    with serving(in_turn(chunks(delta, finish="length"))) as server:
        episode = play(store, server.chat)
    assert (episode.end_reason, verdicts(episode)) == ("retries_exhausted", [["truncated"] * 3])
    assert episode.steps[0].tool_calls == []


def test_usage_in_every_chunk_counts_once_and_is_priced(store):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 400}}
    with serving(in_turn([chunk | {"usage": usage} for chunk in DONE])) as server:
        prices = {"m": {"input": 2, "cached_input": 1, "output": 100}}
        run(Study(env=Desk(), models=server.chat, prices=prices), store)
    [episode] = store.read()
    assert (episode.prompt_tokens, episode.completion_tokens) == (1000, 10)
    assert episode.cost_usd == pytest.approx((600 * 2 + 400 * 1 + 10 * 100) / 1e6)


def test_max_cost_stops_a_run_that_then_resumes(store):
    with serving(in_turn(chunks("done", tokens=(1_000_000, 0)))) as server:
        study = Study(
            env=Desk(tasks=6), models=server.chat, prices={"m": {"input": 1, "output": 1}}, concurrency=1
        )
        stopped = run(study.updated(max_cost=2), store)
        assert (stopped.played, stopped.remaining, stopped.spent_usd) == (2, 4, 2)
        assert run(study, store).played == 4
    assert len(server.requests) == len(store.read()) == 6


@pytest.mark.parametrize(
    "overflow",
    [
        refusal(400, "Too long.", code="context_length_exceeded"),
        refusal(400, "This model's maximum context length is 8 tokens; lower max_tokens."),
        refusal(400, "The request exceeds the available context size.", type="exceed_context_size_error"),
    ],
)
def test_an_overflow_is_asked_once(store, overflow):
    with serving(in_turn(overflow)) as server:
        episode = play(store, server.chat)
    assert (episode.end_reason, episode.solved, len(server.requests)) == ("context_overflow", False, 1)


@pytest.mark.parametrize(
    ("failure", "requests"),
    [(refusal(429, "Slow down."), 4), (refusal(500, "Context size has been exceeded."), 4), (DONE[:1], 1)],
)
def test_a_server_that_keeps_failing_is_an_error_until_a_resume(store, failure, requests):
    with serving(in_turn(*[failure] * requests, DONE)) as server:
        failed = play(store, server.chat)
        assert (failed.end_reason, failed.solved, len(server.requests)) == ("error", None, requests)
        assert play(store, server.chat).solved
    assert len(store.read()) == 1


@pytest.mark.parametrize(
    ("failure", "cure"),
    [(refusal(401, "No."), "api_key_env=NAME"), (refusal(429, "No.", code="insufficient_quota"), "credit")],
)
def test_a_bad_key_or_no_quota_stops_the_run(store, failure, cure):
    with serving(in_turn(failure)) as server, pytest.raises(UserError, match=cure):
        run(Study(env=Desk(tasks=50), models=server.chat, concurrency=1), store)
    assert len(server.requests) <= 4


def test_a_server_that_is_not_there_stops_the_run(store):
    with serving(in_turn(DONE)) as server:
        pass
    with pytest.raises(UserError, match="Cannot connect"):
        play(store, server.chat, retries=0)


def test_fields_that_a_strict_server_refuses_are_dropped(store):
    def strict(body):
        refused = [name for name in ("top_k", "min_p", "max_tokens") if name in body]
        return refusal(400, f"Unknown parameter: '{refused[0]}'.") if refused else DONE

    with serving(strict) as server:
        assert play(store, server.chat, temperature=1).solved
    assert server.requests[-1]["max_completion_tokens"] == 8192


def test_a_constraint_is_proved_first(store):
    def honouring(body):
        properties = body["response_format"]["json_schema"]["schema"]["properties"]
        return chunks(
            json.dumps(
                properties["proof"]["enum"] if "proof" in properties else {"action": {"answer": "done"}}
            )
        )

    with serving(in_turn(DONE)) as server, pytest.raises(UserError, match="did not honour"):
        play(store, server.chat, constrain=True)
    with serving(honouring) as server:
        assert play(store, server.chat, constrain=True).solved


def test_under_a_constraint_a_null_is_kept_only_where_it_is_required(store):
    class Assigning(Desk):
        nullable = {"type": ["string", "null"]}
        properties = {"team": nullable, "note": {"type": "string"}}
        tools = (
            Tool("assign", parameters={"type": "object", "properties": properties, "required": ["team"]}),
        )

    action = {"action": {"name": "assign", "arguments": {"team": None, "note": None}}}
    with serving(in_turn(chunks("zq7-constraint-holds"), chunks(json.dumps(action)))) as server:
        run(Study(env=Assigning(), models=server.chat, set={"constrain": True, "max_steps": 1}), store)
    assert store.read()[0].steps[0].tool_calls[0].arguments == {"team": None}


def test_max_cost_stops_at_a_server_that_reports_no_usage(store):
    with serving(in_turn(DONE[:-1])) as server, pytest.raises(UserError, match="no token usage"):
        run(Study(env=Desk(), models=server.chat, prices={"m": {"input": 1, "output": 1}}, max_cost=1), store)


def test_a_server_that_thinks_at_thinking_off_stops_the_run(store):
    with (
        serving(in_turn(chunks({"reasoning": "hm"}, "done"))) as server,
        pytest.raises(UserError, match="ignored"),
    ):
        play(store, server.chat, thinking="off")


def test_samples_are_separate_requests_and_no_reply_answers_for_another_setting(store):
    with serving(in_turn(DONE)) as server:
        models = [server.chat, f"openai:other@{server.url}"]
        run(Study(env=Desk(), models=models, samples=3, vary={"temperature": [0.5, 1], "rescue": []}), store)
    asked = [(body["model"], body["temperature"], body["seed"]) for body in server.requests]
    assert len(asked) == len(set(asked)) == 12  # The arms that differ in `rescue` ask the same.
    assert len({seed for *_, seed in asked}) == 3
    assert all(0 <= seed < 2**31 for *_, seed in asked)


def test_surrogates_and_nul_in_a_reply_are_stored(store):
    with serving(in_turn(chunks(native("write", '{"text": "\\ud800"}')), chunks("a\ud800\0b"))) as server:
        assert play(store, server.chat).answer == "a\ufffd\0b"


def test_a_stop_string_neither_fires_inside_thinking_nor_leaks(store):
    def text(*pieces):
        return [{"choices": [{"text": piece, "finish_reason": "stop"}]} for piece in pieces]

    replies = [text("<think>Once\nObser", "vation"), text(" more</think> I list.\nAction 1: Neighbors[n6]")]
    with serving(in_turn(*replies, text(" So.\nAction 2: Finish[n1]\nObs", "ervation 2: x"))) as server:
        run(Study(env="graph", models=f"openai-text:m@{server.url}", limit=1), store)
    first, second = store.read()[0].steps
    assert (first.thought, first.action) == ("I list.", "Neighbors[n6]")
    assert "stop" not in server.requests[1]
    assert second.attempts[0].reply == " So.\nAction 2: Finish[n1]"


def test_a_changed_model_and_a_cut_history_are_flagged(store, caplog):
    replies = [chunks(call("read"), tokens=(900, 1)), chunks("done", tokens=(300, 1), model="swapped")]
    with serving(in_turn(*replies)) as server:
        play(store, server.chat)
    assert "served, swapped" in caplog.text
    assert "shrank from 900 to 300" in caplog.text


@pytest.mark.slow
def test_the_api_key_reaches_neither_the_store_nor_the_output(store, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (tmp_path / "study.toml").write_text(f'env = "{ROOT}/tests/desk.py:Desk"\nset.tasks = 2\nconcurrency = 1')
    with serving(in_turn(chunks(f"Your key is {KEY}"), refusal(400, f"Bad request with {KEY}"))) as server:
        done = command(
            "runners", "run", tmp_path / "study.toml", "--model", server.chat, "--store", store.path
        )
    assert f"Bad request with {stand_in(KEY)}" in done.stderr
    stored = [rows(store, f"from '{folder}/*.parquet'") for folder in store.path.glob("*/")]
    assert KEY not in f"{stored} {done.stdout} {done.stderr}"
    with pytest.raises(UserError, match="credentials") as refused:
        play(store, f"openai:m@http://user:{KEY}@127.0.0.1:1/v1")
    assert KEY not in str(refused.value)
