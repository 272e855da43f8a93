"""The gate, on agents that are really played and on outcomes that are made to fool it."""

import re

import pytest
from desk import Desk
from mock_server import refusal, serving

from whyloop.analysis import attribute
from whyloop.runners import Study, run, switches
from whyloop.schema import Attempt, Step
from whyloop.traces import record

OLD, NEW = {"tags": {"commit": "old"}}, {"tags": {"commit": "new"}}
GATE = ["attribute", "--baseline", "old", "--fail-on"]


@pytest.mark.slow
def test_a_commit_that_crashes_fails_and_a_second_try_is_named(traces, store):
    def agent(task, components, client):
        if int(task.id[1:]) in crashing:
            raise ValueError("a bug")
        return "done"

    def play(commit, **fields):
        return run(Study(env=Desk(tasks=20), agent=agent, tags={"commit": commit}, **fields), store)

    crashing = ()
    play("z")
    crashing = range(10)
    assert play("a").crashes == 10
    [row] = traces(store, "attribute", "--fail-on", "hurts", "--format", "json", code=1)
    assert (row["verdict"], row["baseline_mean"], row["level_mean"]) == ("hurts", 1, 0.5)
    assert (row["baseline_errors"], row["level_errors"]) == (0, 10)
    rates = traces(store, "rates", "--format", "json")
    assert sorted((arm["solve_rate"], arm["n_crashes"]) for arm in rates) == [(0.5, 10), (1, 0)]

    crashing = ()
    assert play("a").played == 0
    assert play("a", retry_crashes=True).played == 10
    assert "10 episodes were played again after a crash" in traces(store, "attribute", "--fail-on", "hurts")


def test_an_outage_is_no_crash_even_if_the_agent_wraps_it(store):
    def agent(task, components, client):
        try:
            client.with_options(max_retries=0).chat.completions.create(model="m", messages=[])
        except Exception as error:
            raise RuntimeError("no answer") from error

    with serving(lambda body: refusal(503, "Down.")) as server:
        run(Study(env=Desk(), agent=agent, models=server.chat), store)
    for error in (ConnectionResetError(), KeyError()):
        with pytest.raises(type(error)), record("t", store=store):
            raise error
    endings = [(each.end_reason, each.solved) for each in store.read()]
    assert endings == [("error", None), ("error", None), ("crashed", False)]


def test_errors_that_rise_fail_the_gate_and_cannot_make_a_verdict(traces, store, play):
    store.write(play([(1, 0, 0, 0, 1)] * 20, arm=OLD) + play([(1, None, None, None, 1)] * 20, arm=NEW))
    printed = " ".join(traces(store, *GATE[:-1]).split())
    assert printed.startswith("Too much is missing to call") and "on 20 tasks" in printed
    printed = " ".join(traces(store, *GATE, "hurts", code=1).split())
    assert printed.startswith(
        "Failed: for commit new vs old, errors rose from 0 to 60. It is too close to call"
    )
    assert (
        "0 of 100 episodes crashed or ended in an error without the change, and 60 of 100 with it" in printed
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "hurts", "worse"),
    [
        ([1] * 100 + [None] * 20, [1] * 100 + [None] * 20, 0, 1),
        ([1] * 100 + [None] * 20, [1] * 100 + [0] * 20, 1, 1),
        ([1] * 120, [1] * 100, 1, 1),
        ([1] * 120, [1] * 119 + [None], 0, 0),
        ([0] * 7 + [1] * 73, [1] * 7 + [0] * 4 + [1] * 69, 0, 0),
        ([1] * 10, [1] * 10, 0, 1),
    ],
    ids=["an even outage", "a hidden loss", "unplayed tasks", "one error", "noise", "too few tasks"],
)
def test_what_is_missing_cannot_hide_a_loss(traces, store, play, old, new, hurts, worse):
    store.write(play(old, arm=OLD) + play(new, arm=NEW))
    traces(store, *GATE, "hurts", "--format", "csv", code=hurts)
    traces(store, *GATE, "worse", "--format", "csv", code=worse)


def test_a_gate_that_fails_for_want_of_tasks_says_so(traces, store, play):
    store.write(play([1] * 6, arm=OLD) + play([1] * 6, arm=NEW))
    assert "about 13 samples of each task (--samples), or 73 tasks." in traces(
        store, *GATE, "worse", "--format", "comment", code=1
    )


def test_a_gate_and_plain_attribute_correct_over_all_their_rows(traces, store, play):
    store.write(
        episode
        for env in range(10)
        for arm, outcomes in [(OLD, [1] * 20), (NEW, [0] * 7 * (env == 0) + [1] * (20 - 7 * (env == 0)))]
        for episode in play(outcomes, str(env), arm=arm)
    )
    plain = traces(store, "attribute", "--baseline", "old", "--format", "json")[0]
    gated = traces(store, *GATE, "hurts", "--format", "json")[0]
    assert (plain["verdict"], gated["verdict"]) == ("undecided", "undecided")
    assert gated["p_holm"] == plain["p_holm"] == pytest.approx(10 * plain["p_value"])


@switches(prompt=["current", "candidate"], mode=["fast", "off"])
def worse_candidate(task, components, client):
    return "done" if components["prompt"] == "current" else "no"


@pytest.mark.parametrize(
    ("runs", "factor", "baseline"),
    [
        ([{"vary": {"prompt": []}}], "prompt", "current"),
        ([{"set": {"prompt": "candidate"}}, {}], "prompt", "current"),
        ([{"vary": {"prompt": ["candidate", "current"]}}], "prompt", "candidate"),
        ([{"vary": {"mode": []}}], "mode", "off"),
        ([{"models": ["openai:z@http://localhost/v1", "openai:a@http://localhost/v1"]}], "model", "z"),
    ],
)
def test_the_declared_order_picks_the_baseline(store, runs, factor, baseline):
    for options in runs:
        run(Study(env=Desk(), agent=worse_candidate, **options), store)
    assert attribute(store).select("factor, baseline").fetchall() == [(factor, baseline)]


def test_the_gate_does_not_go_by_the_alphabet(traces, store, play):
    store.write(play([1] * 8, arm=OLD) + play([0] * 8, arm=NEW))
    assert "--baseline commit=old" in traces(store, "attribute", "--fail-on", "hurts", code=2)


def test_a_comment_is_short_and_keeps_text_from_being_markup(traces, store, play):
    def steps(tokens):
        return [Step(attempts=[Attempt(reply="", prompt_tokens=tokens, completion_tokens=0)])]

    env = "<b>|@all"
    store.write(
        play([1] * 12, env, arm=OLD, steps=steps(100))
        + play([0] * 10 + [1, None], env, arm=NEW, steps=steps(150))
    )
    lines = traces(store, *GATE, "worse", "--format", "comment", code=1).splitlines()
    assert lines[0].startswith("**whyloop: failed.**")
    assert lines[4].endswith(
        "| from 100% to 9% | -91 points (-100 to -46) | hurts | 150 tokens instead of 100 (+50%) |"
    )
    assert lines[6] == "- 10 tasks broke: 0, 1, 2, 3, 4, 5, 6, 7 and 2 more."
    assert lines[7].endswith("without the change, and 1 of 12 with it.")
    assert lines[9:] == ["", "Next: stay with commit=old."]
    assert not any(text in "".join(lines) for text in ("<b>", "@all"))


def test_the_reasons_come_in_the_same_order_each_time(traces, store, play):
    store.write(play([1] * 12, arm={"scaffold": "react"}))
    for name in "dbeacf":
        store.write(play([0] * 12, arm={"scaffold": name}))
    flags = ["--fail-on", "hurts", "--format", "comment"]
    first_line = traces(store, "attribute", *flags, code=1).splitlines()[0]
    assert re.findall(r"from react to (\w)|(\w) vs react", first_line) == [
        ("a", ""),
        ("", "b"),
        ("", "c"),
        ("", "d"),
    ]
