import json
import re

import pytest
from support import ROOT, command, episode, public_data, rows

from whyloop.analysis import attribute, connect
from whyloop.analysis.viewer.server import create_app
from whyloop.runners import label
from whyloop.schema import Attempt, Step, Task, ToolCall
from whyloop.traces import Store, import_traces

RIGHT = [{"name": "get_item", "kwargs": {"name": "saw"}}, {"name": "order", "kwargs": {"id": "P1", "n": 2}}]


def call(name, result="ok", invented_id=None, **arguments):
    made = ToolCall(name=name, arguments=arguments, result=result, invented_id=invented_id)
    return Step(tool_calls=[made], attempts=[Attempt(reply="")])


def failure(task_id, *steps, answer="Done.", solved=False, **fields):
    task = Task(env="e", task_id=task_id, gold=json.dumps(RIGHT))
    ending = [Step(action=answer, attempts=[Attempt(reply=answer)])] if answer else []
    return episode(task_id, solved, task=task, steps=[*steps, *ending], answer=answer, **fields)


READ, ORDER = call("get_item"), call("order", id="p1", n=2)
CASES = [
    (failure("no_call"), 0),
    (failure("wrong_tool", READ, call("delete", id="P1")), 1),
    (failure("wrong_argument", READ, call("order", id="P1", n=3)), 1),
    (failure("invented_id", call("order", invented_id=True, id="P9", n=2)), 0),
    (failure("missed_step", call("order", id="P1", n=5)), 0),
    (failure("loop", READ, READ, READ, answer=None, end_reason="step_limit"), 2),
    (failure("ignored_error", READ, call("order", "Error: closed", id="P1", n=2)), 1),
    (failure("gave_up", READ, answer="Sorry, I can't do that."), 1),
    (failure("wrong_answer", READ, ORDER), 2),
    (failure("extra_call", READ, ORDER, call("order", id="P2", n=2)), 2),
    (failure("unreadable_reply", Step(attempts=[Attempt(reply="<", verdict="malformed")]), answer=None), 0),
    (failure("ran_out", READ, answer=None, end_reason="context_overflow"), 0),
    (episode("crashed", None, end_reason="crashed"), None),
    (episode("other", False), None),
]


def test_each_rule_names_its_kind_and_its_step(store):
    store.write(each for each, _ in CASES)
    found = connect(store).sql(
        "select task_id, causes.kind, step from causes join trajectories using (trajectory_id)"
    )
    assert sorted(found.fetchall()) == sorted((each.task.task_id,) * 2 + (step,) for each, step in CASES)


@pytest.fixture
def fixed(store):
    """The new arm mends 19 of 23 invented ids, and falls into 4 loops on tasks that the old one solves."""
    invents, loops = [call("order", invented_id=True)], [READ] * 3
    old = [invents] * 23 + [None] * 17
    new = [None] * 19 + [invents] * 4 + [loops] * 4 + [None] * 13
    store.write(
        failure(f"t{n}", *steps or [], solved=not steps, scaffold=scaffold)
        for scaffold, arm in [("react", old), ("new", new)]
        for n, steps in enumerate(arm)
    )
    return store


@pytest.mark.slow
def test_why_says_what_a_change_removed_and_added(fixed):
    said = " ".join(command("traces", "attribute", "--why", "--store", fixed.path).stdout.split())
    assert "failures by invented_id fell from 58% to 10% and loop rose from 0% to 10%." in said
    parts = connect(fixed).sql(
        "select kind, effect, ci_low < effect and effect < ci_high from why('scaffold')"
    )
    assert parts.fetchall() == [("invented_id", 19 / 40, True), ("loop", -4 / 40, True)]


def test_each_part_leads_to_its_episodes_in_the_viewer(fixed):
    client = create_app(fixed).test_client()

    def follow(page, pattern):
        return client.get(re.search(pattern, page)[1].replace("&amp;", "&")).text

    tasks = follow(client.get("/").text, r'href="(/flips[^"]*)"')
    assert "<h1>23 episodes" in follow(tasks, r'"without"><a href="([^"]*cause=invented_id[^"]*)"')
    assert "<h1>4 episodes" in follow(tasks, r'"with"><a href="([^"]*cause=loop[^"]*)"')


def test_on_the_stored_study_the_parts_sum_to_each_effect_and_few_failures_are_other():
    store, factors = (
        Store(ROOT / "examples/results/stockroom"),
        ["constrain", "regenerate", "rescue", "model"],
    )
    effects = attribute(store, factors).filter("estimand != 'interaction'").select("estimand, factor, effect")
    connection = connect(store)
    sums = connection.sql(f"select estimand, factor, sum(effect) from why({factors}) group by all").fetchall()
    assert {row[:2]: row[2] for row in sums} == pytest.approx({row[:2]: row[2] for row in effects.fetchall()})
    [(n_causes, other)] = connection.sql("select count(*), avg((kind = 'other')::int) from causes").fetchall()
    assert [(n_causes,)] == rows(store, "select count(*) from trajectories where not solved")
    assert other < 0.2


def test_every_failure_of_tau_bench_has_a_kind(store):
    import_traces(public_data("tau-bench"), store)
    kinds = dict(connect(store).sql("select kind, count from failure_causes").fetchall())
    assert sum(kinds.values()) == 116
    assert "other" not in kinds


@pytest.mark.slow
def test_a_model_proposes_kinds_applies_them_and_is_named(fixed, model):
    def reply(prompt):
        if "Name up to" in prompt:
            return {"kinds": [{"name": "Made up", "meaning": "It guessed."}]}
        return {"reason": "Seen.", "kind": "other" if "get_item({})" in prompt else "made_up", "step": 0}

    labeller = model(reply, "reader")
    done = label(fixed, labeller, sample=3)
    assert (done.kinds, done.labelled) == ({"made_up": "It guessed.", "other": "none of the others"}, 31)
    found = connect(fixed).sql("select kind, step, labeller, count(*) from causes group by all order by 1")
    assert found.fetchall() == [("made_up", 0, "reader", 27), ("other", 0, "reader", 4)]
    n_asked = len(labeller.asked)
    assert (label(fixed, labeller, sample=3).labelled, len(labeller.asked)) == (0, n_asked)
    assert "The kinds are by reader." in command("traces", "attribute", "--why", "--store", fixed.path).stdout
