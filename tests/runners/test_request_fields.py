"""What a request holds: the study's fields, the switch for thinking, and room for it."""

import pytest
from desk import Desk, play, saying
from mock_server import chunks, in_turn, refusal, serving
from support import ROOT, command, rows

from whyloop.analysis import attribute
from whyloop.runners import Abilities, Study, blame, run
from whyloop.runners.models.served.server import PROVIDERS, key_variable_for, provider_at
from whyloop.runners.syntax.chat_template import ChatTemplate
from whyloop.traces import UserError

DONE = chunks("done")
THOUGHT = chunks({"reasoning_content": "Hm."}, "done")


def refusing(*names, reply=DONE):
    def model(body):
        refused = [name for name in names if name in body]
        return refusal(400, f"Unsupported parameter: '{refused[0]}'.") if refused else reply

    return serving(model)


def test_a_varied_field_is_sent_and_is_a_factor(store):
    with serving(lambda body: DONE if body["reasoning_effort"] == "high" else chunks("no")) as server:
        study = Study(
            env=Desk(tasks=3), models=server.chat, vary={"request.reasoning_effort": ["low", "high"]}
        )
        assert [run(study, store).played for _ in range(2)] == [6, 0]
    assert attribute(store).select("factor, abs(effect)").fetchall() == [("request.reasoning_effort", 1)]


@pytest.mark.slow
def test_fields_are_set_and_left_out_from_a_file_and_from_flags(store, tmp_path):
    (tmp_path / "study.toml").write_text(
        f'env = "{ROOT}/tests/desk.py:Desk"\n'
        "[set.request]\n"
        'provider = { order = ["a", "b"], allow_fallbacks = false }\n'
        'seed = "omit"\n'
        "stream_options.extra = 0.5\n"
    )
    flags = ["--set", "request.max_tokens=99", "--vary", 'request.stop=["a","b"],none', "--store", store.path]
    with serving(in_turn(DONE)) as server:
        command("runners", "run", tmp_path / "study.toml", "--model", server.chat, *flags)
    assert sorted(str(body["stop"]) for body in server.requests) == ["['a', 'b']", "none"]
    body = server.requests[0]
    assert body["provider"] == {"order": ["a", "b"], "allow_fallbacks": False}
    assert body["stream_options"] == {"include_usage": True, "extra": 0.5}
    assert (body["max_tokens"], body.keys() & {"seed", "max_completion_tokens"}) == (99, set())
    assert "seed" not in store.read()[0].request(0)


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [
        ("request.messages", "[]", "cannot be set"),
        ("request..a", "1", "names no field"),
        ("request.stop", "[oops", "not valid JSON"),
        ("request.top_k", "5", "no server"),
    ],
)
def test_a_field_that_cannot_be_sent_is_refused(store, name, value, why):
    with pytest.raises(UserError, match=why):
        play(store, saying("done"), **{name: value})


def test_a_default_that_a_model_refuses_is_left_out_and_the_arm_says_so(store, caplog):
    with refusing("temperature", "seed") as server:
        study = Study(env=Desk(tasks=3), models=server.chat, concurrency=1)
        assert [run(study, store).played for _ in range(2)] == [3, 0]
        assert len(server.requests) == 3 + 2
        assert caplog.text.count("refuses temperature") == 1
        episode = store.read()[0]
        blame(store, episode.trajectory_id, replays=1, study=study)
    assert episode.arm.adjustments == {"temperature": "omit", "seed": "omit"}
    assert dict(rows(store, "select name, value from adjustments")) == episode.arm.adjustments
    assert not episode.request(0).keys() & {"temperature", "seed"}


@pytest.mark.parametrize("name", ["temperature", "request.temperature", "request.top_k"])
def test_a_choice_that_a_model_refuses_stops_the_run(store, name):
    field = name.removeprefix("request.")
    with refusing(field) as server, pytest.raises(UserError, match=f"refused {field}"):
        run(Study(env=Desk(), models=server.chat, vary={name: [0, 1]}), store)
    assert all(field in body for body in server.requests)


def test_what_one_arm_cannot_send_another_still_does(store):
    def model(body):
        is_refused = body["reasoning_effort"] != "none" and "temperature" in body
        return refusal(400, "Unsupported parameter: 'temperature'.") if is_refused else DONE

    with serving(model) as server:
        vary = {"request.reasoning_effort": ["low", "none"]}
        run(Study(env=Desk(tasks=2), models=server.chat, vary=vary, concurrency=1), store)
    assert {each.arm.scaffold: each.arm.adjustments for each in store.read()} == {
        "request.reasoning_effort=low": {"temperature": "omit"},
        "request.reasoning_effort=none": {},
    }


def test_a_model_that_takes_tools_only_without_reasoning_runs_and_says_so(store, caplog):
    words = "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'."
    with serving(
        lambda body: DONE if body.get("reasoning_effort") == "none" else refusal(400, words)
    ) as server:
        assert play(store, server.chat).arm.adjustments == {"reasoning_effort": "none"}
        with pytest.raises(UserError, match="refused reasoning_effort"):
            play(store, server.chat, **{"request.reasoning_effort": "low"})
    assert "openai-responses:MODEL" in caplog.text


@pytest.mark.parametrize(
    ("field", "off"),
    [
        ("chat_template_kwargs", {"enable_thinking": False}),
        ("reasoning_effort", "none"),
        ("thinking", {"type": "disabled"}),
    ],
)
def test_a_server_that_ignores_other_switches_gets_its_own(store, field, off):
    with serving(lambda body: DONE if body.get(field) == off else THOUGHT) as server:
        episode = play(store, server.chat, thinking="off")
    assert (episode.solved, episode.steps[0].thought) == (True, None)


def test_thinking_on_finds_its_switch_and_is_never_ignored(store):
    with refusing("chat_template_kwargs", reply=THOUGHT) as server:
        assert play(store, server.chat, thinking="on").steps[0].thought == "Hm."
    assert server.requests[-1]["reasoning_effort"] == "medium"
    with serving(in_turn(DONE)) as server, pytest.raises(UserError, match="ignored thinking=on"):
        run(Study(env=Desk(tasks=9), models=server.chat, set={"thinking": "on"}), store)


@pytest.mark.parametrize(
    ("host", "variable", "sent"),
    [
        ("api.deepseek.com", "DEEPSEEK_API_KEY", {"thinking": {"type": "disabled"}}),
        ("openrouter.ai", "OPENROUTER_API_KEY", {"reasoning": {"enabled": False}}),
        ("mine.openai.azure.com", "AZURE_OPENAI_API_KEY", {"reasoning_effort": "none"}),
    ],
)
def test_a_known_provider_gets_its_own_switch_and_key(store, monkeypatch, host, variable, sent):
    monkeypatch.setitem(PROVIDERS, "127.0.0.1", provider_at(f"https://{host}/v1"))
    with serving(in_turn(DONE)) as server:
        play(store, server.chat, thinking="off")
    [body] = server.requests
    assert (sent.items() <= body.items(), "chat_template_kwargs" in body) == (True, False)
    assert key_variable_for(f"https://{host}/v1", "OPENAI_API_KEY") == variable


def test_ollama_is_known_by_its_version_page(store):
    with serving(in_turn(THOUGHT), pages={"/api/version": {"version": "0.24.0"}}) as server:
        play(store, server.chat, thinking="on")
        with pytest.raises(UserError, match="applies the model's template again"):
            play(store, f"openai-text:m@{server.url}")
    assert [body["reasoning_effort"] for body in server.requests] == ["medium"]


@pytest.mark.parametrize(
    ("settings", "limit"), [({}, 8192), ({"thinking": "off"}, 256), ({"max_new_tokens": 256}, 256)]
)
def test_a_model_that_may_think_has_room_unless_the_study_sets_a_limit(store, settings, limit):
    template = ChatTemplate(
        "{{ messages[-1].content }}{% if enable_thinking is false %}<think></think>{% endif %}"
    )
    local, plain = saying("done", abilities=Abilities(template=lambda: template)), saying("done")
    with serving(in_turn(DONE)) as server:
        run(Study(env=Desk(), models=[server.chat, local], set=settings), store)
    assert (server.requests[0]["max_tokens"], local.requests[0].max_tokens) == (limit, limit)
    play(store, plain)
    assert plain.requests[0].max_tokens == 256


def test_thinking_on_reaches_a_template_that_thinks_only_if_asked(store):
    template = ChatTemplate("{{ messages[-1].content }}{% if enable_thinking %} /think{% endif %}")
    model = saying("done", abilities=Abilities(template=lambda: template))
    run(Study(env=Desk(), models=model, vary={"thinking": ["template", "on"]}), store)
    assert sorted(each.prompt.endswith("/think") for each in model.requests) == [False, True]


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 4096 tokens. You asked for {} in the completion.",
        "max_tokens is too large: {}. This model supports at most 4000 completion tokens.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4000]",
    ],
)
def test_the_room_shrinks_to_what_a_server_has(store, words):
    def small(body):
        return DONE if body["max_tokens"] <= 4000 else refusal(400, words.format(body["max_tokens"]))

    with serving(small) as server:
        assert play(store, server.chat).solved
    assert [body["max_tokens"] for body in server.requests] == [8192, 4096, 2048]
