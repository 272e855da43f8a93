"""What the ReAct dialect makes of a reply."""

from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from react.stage import acting, cue, observations, play, questions, verdicts

from whyloop.runners import Abilities, Action, Reply, Scripted, Segment, Tool
from whyloop.runners.agents.loop.components import Components
from whyloop.runners.agents.loop.dialects.react_text import ReactText
from whyloop.runners.agents.loop.harness import Harness, SegmentSetup
from whyloop.runners.envs.base import Problem, one_argument
from whyloop.runners.messages import Draft, Fault
from whyloop.runners.suites.wiki.corpus import Corpus
from whyloop.runners.suites.wiki.hotpotqa import HotpotQA
from whyloop.traces import UserError


@cache
def reader(thoughts="dense", bare=False, tools=True, thinks=True, text=True):
    """A dialect, and its view of a first step."""
    env, components = HotpotQA([], Corpus.in_memory([])), Components(thoughts=thoughts)
    if bare:
        env.tools = [Tool("command", parameters=one_argument("command"))]
    dialect = ReactText(env, components, Abilities(text=text))
    setup = SegmentSetup(
        Harness(env, dialect, components), Problem("q", "Q?"), Segment("m", tools=tools, thinks=thinks)
    )
    return dialect, setup.view([], 0, env.tools)


@pytest.mark.parametrize(
    "rest",
    [
        "\nObservation 1: It is on the Nile.\nThought 2: Done.\nAction 2: Finish[Nile]",
        "\nAction 2: Finish[Nile]",
        " and then Finish[Nile]",
        "\n\nQuestion: Where is the Nile?",
    ],
)
def test_what_a_model_writes_past_its_action_is_dropped(store, tmp_path, rest):
    script = acting("Search[Ashby]" + rest, "Finish[Grey Sea]")
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), script)
    assert [call.arguments for call in trajectory.steps[0].tool_calls] == [{"entity": "Ashby"}]
    assert "Nile" not in trajectory.request(1)["prompt"]
    assert trajectory.steps[0].attempts[0].reply.endswith(rest)
    assert trajectory.solved


def test_a_thought_with_no_action_gets_a_second_call_for_the_action_alone(store, tmp_path):
    def script(request):
        return " I know it.\nReally." if cue(request)[0] == "Thought" else " Finish[Grey Sea]"

    [trajectory] = play(store, "hotpotqa", questions(tmp_path), script)
    assert trajectory.request(0, 1)["prompt"].endswith("\nThought 1: I know it.\nAction 1:")
    assert (trajectory.solved, trajectory.n_steps, trajectory.steps[0].thought) == (True, 1, "I know it.")


def test_an_invalid_action_costs_a_step(store, tmp_path):
    script = acting("Dance", "Browse[Ashby]", "Search[ ]", "", "Think[no]", "Finish[Grey Sea]")
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), script)
    assert verdicts(trajectory) == [
        "malformed",
        "unknown_tool",
        "bad_arguments",
        "empty",
        "unknown_tool",
        "accepted",
    ]
    assert all(each.startswith("Invalid action.") for each in observations(trajectory)[:5])
    assert (trajectory.solved, trajectory.n_steps) == (True, 6)


def test_dense_thoughts_come_before_every_action(store, tmp_path):
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), acting("Search[Ashby Hall]", "Finish[x]"))
    assert trajectory.request(1)["prompt"].endswith(
        "flow?\nThought 1: Idea 1.\nAction 1: Search[Ashby Hall]\nObservation 1: It is a Hall.\nThought 2:"
    )
    assert "Think[" not in trajectory.request(1)["prompt"]


def test_a_sparse_thought_is_a_step_that_leaves_the_environment_alone(store, tmp_path):
    script = acting(
        "Search[Ashby]", "Lookup[mill]", "Think[One more.] Finish[x]", "Lookup[mill]", "Finish[x]"
    )
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), script, set={"thoughts": "sparse"})
    assert [step.thought for step in trajectory.steps] == [None, None, "One more.", None, None]
    assert not trajectory.steps[2].tool_calls
    assert observations(trajectory)[3].startswith("(Result 2 / 3)")
    prompt = trajectory.request(3)["prompt"]
    assert prompt.endswith("\nAction 3: Think[One more.]\nObservation 3: OK.\nAction 4:")
    assert "Thought" not in prompt
    assert prompt.count(": Think[") == 2 * 6 + 1


def test_a_chat_model_may_label_its_reply_and_think_first(store, tmp_path):
    reply = (
        "<think>\nAction 1: Finish[no]</think>\n**Thought 1:** Easy.\n**Action 1:** finish[Grey [the] Sea]"
    )
    model = Scripted(lambda request: reply, abilities=Abilities(text=False))
    [trajectory] = play(store, "hotpotqa", questions(tmp_path), model)
    assert (trajectory.steps[0].thought, trajectory.answer) == ("Easy.", "Grey [the] Sea")
    assert trajectory.request(0)["messages"][-1]["content"].endswith("Thought 1:")


@pytest.mark.parametrize(
    ("text", "tools"), [(" So.\nAction 1: Finish[Grey", True), (" So.\nAnswer: Grey", False)]
)
def test_a_reply_cut_inside_its_action_is_truncated(text, tools):
    dialect, view = reader(tools=tools)
    assert dialect.parse(Reply(text, truncated=True), view).kind == "truncated"


def test_a_tool_with_two_parameters_is_refused():
    env = HotpotQA([], Corpus.in_memory([]))
    env.tools = [Tool("add", parameters={"type": "object", "properties": {"a": {}, "b": {}}})]
    with pytest.raises(UserError, match=r"add .* tool-call"):
        ReactText(env, Components(), Abilities())


FLAGS = {name: st.booleans() for name in ("bare", "tools", "thinks", "text")}
READERS = st.builds(reader, thoughts=st.sampled_from(["dense", "sparse"]), **FLAGS)
PIECES = [
    *(
        "Thought",
        "Action",
        "Answer",
        "Observation",
        "Question",
        "Search",
        "Finish",
        "think",
        "<think>",
        "</think>",
    ),
    *"[]: *1\n\r\t\0\x85\u2028\ud800x",
]


def read_to_the_end(dialect, view, first, second):
    parsed = dialect.parse(first, view)
    if isinstance(parsed, Draft):
        view = replace(view, draft=parsed.text)
        assert dialect.request(view)
        parsed = dialect.parse(second, view)
    return parsed


TEXTS = st.lists(st.sampled_from(PIECES) | st.integers(0, 0x10FFFF).map(chr), max_size=25).map("".join)
REPLIES = st.builds(Reply, TEXTS, truncated=st.booleans())


@settings(max_examples=150)
@given(READERS, REPLIES, REPLIES)
def test_any_text_gives_an_action_or_a_typed_fault(reading, first, second):
    parsed = read_to_the_end(*reading, first, second)
    if isinstance(parsed, Fault):
        assert parsed.kind in ("malformed", "unknown_tool", "bad_arguments", "empty", "truncated")
    else:
        assert isinstance(parsed, Action)
        assert parsed.calls or parsed.answer or parsed.thought is not None
    assert "\n" not in (parsed.text or "")


@settings(max_examples=40)
@given(
    READERS,
    st.sampled_from(["", "Action: ", "Action: Search[", "Thought"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=2),
)
def test_a_long_reply_is_read_in_linear_time(reading, start, pieces):
    """At this length a quadratic parser takes minutes, and a linear one hundredths of a second."""
    unit = "".join(pieces)
    reply = Reply(start + unit * (200_000 // len(unit)))
    assert isinstance(read_to_the_end(*reading, reply, reply), Action | Fault)
