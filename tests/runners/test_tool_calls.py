import json

import pytest
from desk import Desk, call, play, saying, verdicts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import public_data

from whyloop.runners import Abilities, Reply, Scripted, Study, run
from whyloop.runners.syntax.chat_template import ChatTemplate
from whyloop.traces import Store, UserError

REASONING = ChatTemplate(
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)


def reasoner(*replies):
    return saying(*replies, abilities=Abilities(template=lambda: REASONING, constraints=("lark",)))


def first_calls(episode):
    return [(each.name, each.arguments) for each in episode.steps[0].tool_calls]


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3"])
def test_templates_render_byte_for_byte_as_in_transformers(family):
    parity = json.loads(public_data(f"chat-templates/{family}.parity.json").read_text())
    template = ChatTemplate(parity["template"])
    assert len(parity["cases"]) == 11
    for case in parity["cases"]:
        assert (
            template.render(case["messages"], case["add_generation_prompt"], tools=case["tools"])
            == case["rendered"]
        )


def test_a_template_with_tools_gets_them_and_the_calls_as_data(store):
    template = ChatTemplate(public_data("chat-templates/qwen3.jinja").read_text())
    model = saying(call("write", text="é"), "done", abilities=Abilities(template=lambda: template))
    play(store, model, thinking="off")
    prompt = model.requests[1].prompt
    assert '<tools>\n{"type": "function", "function": {"name": "read"' in prompt
    assert '{"name": "write", "arguments": {"text": "é"}}\n</tool_call><|im_end|>\n<|im_start|>user' in prompt
    assert prompt.endswith("<|im_start|>assistant\n<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    "text", ["</tool_call>", "<tool_call>{}", "C:\\new\\table \\u0041", "</think>", "a\0b"]
)
def test_markup_and_escapes_inside_an_argument_arrive_intact(store, text):
    assert first_calls(play(store, saying(call("write", text=text), "done"))) == [("write", {"text": text})]


@pytest.mark.parametrize(("arguments", "parsed"), [(None, {}), ("", {}), ('{"a": 1}', {"a": 1})])
def test_null_arguments_are_none_and_a_string_that_holds_an_object_is_decoded(store, arguments, parsed):
    reply = f"<tool_call>{json.dumps({'name': 'read', 'arguments': arguments})}</tool_call>"
    assert first_calls(play(store, saying(reply, "done"))) == [("read", parsed)]


@pytest.mark.parametrize(
    "reply", [f"<think>{call('jam')}</think>It is done.", "Write a `<tool_call>` tag to call one."]
)
def test_a_call_in_thinking_or_a_tag_in_prose_is_no_call(store, reply):
    episode = play(store, saying(reply))
    assert (episode.end_reason, first_calls(episode)) == ("finished", [])


def test_what_the_model_writes_past_its_calls_is_dropped(store):
    reply = Reply(
        f"{call('read')}\n<tool_response>made up</tool_response>\n{call('jam')}\nAnd", truncated=True
    )
    model = saying(reply, "done")
    assert first_calls(play(store, model)) == [("read", {})]
    assert "made up" not in model.requests[1].prompt


@pytest.mark.parametrize(
    "text", [call("read"), f"{call('read')}\n<tool_", call("read")[:20], "<think>hm", "The answ"]
)
def test_a_reply_cut_at_the_limit_never_runs(store, text):
    episode = play(store, saying(Reply(text, truncated=True)))
    assert (episode.end_reason, verdicts(episode), first_calls(episode)) == (
        "retries_exhausted",
        [["truncated"] * 3],
        [],
    )


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "write", "arguments": {"text": "a"}}',
        'Sure:\n```json\n[{"name": "write", "parameters": {"text": "a"}}]\n```',
        '<tool_call>{"name": "write", "arguments": {"text": "a"}}',
    ],
)
def test_rescue_accepts_near_misses(store, reply):
    assert first_calls(play(store, saying(reply, "done"), regenerate=False)) == []
    assert first_calls(play(store, saying(reply, "done"), rescue=True)) == [("write", {"text": "a"})]


def test_rescue_leaves_an_answer_in_json_alone(store):
    assert play(store, saying('{"name": "Ada"}'), rescue=True).answer == '{"name": "Ada"}'


def test_capped_thinking_is_closed_and_the_answer_goes_on(store):
    model = reasoner(Reply("<think>\nwell, well", truncated=True), "done")
    episode = play(store, model, thinking=8)
    assert (episode.answer, episode.steps[0].thought) == ("done", "well, well")
    assert [request.max_tokens for request in model.requests] == [8, 256]
    assert model.requests[1].prompt.endswith("[assistant]<think>\nwell, well\n</think>\n\n")


def test_the_thinking_cap_never_cuts_an_answer(store):
    assert play(store, reasoner(Reply("do", truncated=True), "ne"), thinking=1).answer == "done"


def test_a_constraint_starts_after_the_thinking(store):
    model = reasoner("<think>hm", "done")
    assert play(store, model, constrain=True).solved
    assert [bool(request.constraint) for request in model.requests] == [False, True]


@pytest.mark.parametrize("settings", [{"thinking": "on"}, {"thinking": 64}, {"constrain": True}])
def test_a_switch_that_the_model_cannot_honour_is_refused(store, settings):
    with pytest.raises(UserError, match="honour"):
        play(store, saying("done"), **settings)
    assert not store.path.exists()


def test_a_model_that_cannot_think_may_have_thinking_fixed_at_off_but_not_varied(store):
    assert play(store, saying("done"), thinking="off").answer == "done"
    with pytest.raises(UserError, match="honour"):
        run(Study(env="tools", models=[saying("done")], vary={"thinking": ["template", "off"]}), store)


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "</think>",
    '{"name": "read"',
    ', "arguments": ',
    "{",
    "}",
    "[",
    '"',
]
LONG = [piece * 100_000 for piece in (*PIECES, " ", "\n ", '<tool_call>{"name":')] + [
    call("read")[:-14] + ',"a":' + "9" * 9999
]


@pytest.mark.slow
@settings(max_examples=3)
@given(
    texts=st.lists(
        st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), min_size=150, max_size=150
    )
)
def test_any_text_gives_an_action_or_a_typed_fault(tmp_path_factory, texts):
    """The long ones would not end if any part of the parser were quadratic."""
    store, texts = Store(tmp_path_factory.mktemp("store")), [*texts, *LONG]
    model = Scripted(lambda request: texts[int(request.prompt.partition("Task ")[2].partition("<")[0])])
    once = {"regenerate": False, "rescue": True, "max_steps": 1}
    progress = run(Study(env=Desk(tasks=len(texts)), models=[model], set=once, share=False), store)
    assert (progress.played, progress.errors) == (len(texts), 0)
