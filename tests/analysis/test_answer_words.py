"""Answers whose figures are right, and whose names, rounding or advice could still mislead."""

import shlex

import pandas as pd
import pytest
from support import episode

from whyloop.analysis import attribute, audit, connect, gate
from whyloop.analysis.arms import ArmNames
from whyloop.schema import Score, Step, ToolCall
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

pytestmark = pytest.mark.slow

OLD, NEW = {"scaffold": "old"}, {"scaffold": "new"}
LONG = "You are a careful clerk, who answers in one line.\nCheck {} you answer."


def flat(text):
    return " ".join(str(text).split())


def table(old, new, **costs):
    """Each cost is a pair of what the old arm's tasks took and what the new one's did."""
    return pd.concat(
        pd.DataFrame(
            {"task_id": range(len(solved)), "prompt": name, "solved": solved}
            | {key: pair[side] for key, pair in costs.items()}
        )
        for side, (name, solved) in enumerate([("old", old), ("new", new)])
    )


def suggested(printed):
    """The arguments of the command that an answer ends with, but for the store."""
    return shlex.split(printed.splitlines()[-1])[1:-2]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (0.5, 0.0, "costs $0.00 instead of $0.50 (-100%)."),
        (0.0, 0.5, "costs $0.50 instead of $0.00."),
        (0.5, 0.001, "costs $0.0010 instead of $0.50 (-99.8%)."),
        (0.101, 0.104, "costs about $0.10 (+3%)."),
        ([0.1] * 10 + [9.0] * 10, [0.1] * 10 + [None] * 10, "costs $0.10, as before."),
    ],
    ids=["now free", "was free", "nearly free", "rounds alike", "known for some tasks"],
)
def test_the_cost_of_a_change(old, new, said):
    assert said in attribute(table([0] * 20, [1] * 20, cost_usd=(old, new)), "prompt", baseline="old").answer


def test_a_saving_is_whole_only_if_it_is_and_a_cheap_change_still_has_to_work():
    outcomes = table([1] * 80, [0] * 80, cost_usd=(1.0, 0.002))
    printed = flat(gate(outcomes, "prompt", baseline="old", metric="dollars"))
    assert "99.8% cheaper" in printed and "(over 99% less)" in printed and "100% cheaper" not in printed
    assert printed.endswith("go ahead with the change, if it passes a gate on the solve rate too.")


def test_a_gate_that_lets_a_harm_through_does_not_recommend_it():
    printed = flat(gate(table([1] * 20, [0] * 20), "prompt", baseline="old", fail_on=["undecided"]))
    assert printed.startswith("Passed: ") and printed.endswith("Next: stay with prompt=old.")


def test_the_two_sides_of_an_effect_do_not_round_alike():
    old = [1] * 992 + [0] * 1008
    result = attribute(table(old, [1] * 1008 + [0] * 992), "prompt", baseline="old")
    assert "from 49.6% to 50.4%" in result.answer


def test_a_dated_name_is_no_earlier_text_of_a_file(store, play):
    for name, solved in [("a", 0), ("b", 0), ("claude@20240620", 1)]:
        store.write(play([solved] * 12, arm={"components": {"judge": name}}))
    printed = flat(attribute(store))
    assert printed.startswith("Changing judge from a to claude@20240620 goes") and "edit" not in printed


def test_long_prompts_have_the_same_names_wherever_they_are_listed(traces, store, play):
    after, before = ({"components": {"system": LONG.format(word)}} for word in ("after", "before"))
    store.write(play([0] * 12, arm=after) + play([1] * 12, arm=before))
    names = sorted(arm["name"] for arm in ArmNames(connect(store)).arms)
    assert names == ["system=…after you answer.", "system=…before you answer."]
    assert "…before you answer." in traces(store, "ls", "--flipped-by", "system")
    assert f"“{names[1]}”" in attribute(store, "arm", baseline=names[0]).answer
    refusal = flat(traces(store, "attribute", "--fail-on", "hurts", code=2))
    option = shlex.split(refusal.partition("as in ")[2].partition(" or ")[0])
    assert traces(store, "attribute", "--fail-on", "hurts", *option).startswith("Passed")


def test_slices_that_open_alike_are_told_apart(store, play):
    store.write(
        each
        for word in ("after", "before")
        for hint in ("off", "on")
        for each in play(
            [(hint, word) == ("on", "before")] * 12,
            arm={"components": {"system": LONG.format(word), "hint": hint}},
        )
    )
    assert "system=…before you answer., turning hint on" in attribute(store, "hint", by="system").answer


def test_the_command_for_an_interaction_keeps_the_metric_and_the_baseline(traces, store, play):
    store.write(
        each
        for model in "ab"
        for hint in ("off", "on")
        for each in play(
            [1] * 20,
            arm={"model": model, "components": {"hint": hint}},
            prompt_tokens=100 if (model == "a") == (hint == "on") else 400,
            completion_tokens=0,
        )
    )
    step = suggested(traces(store, "attribute", "--metric", "tokens", "--baseline", "hint=on"))
    assert step == shlex.split("attribute --factor hint --baseline on --by model --metric tokens")


def test_the_tasks_that_flipped_are_those_of_the_answers_scorer(traces, store, play):
    episodes = play([1] * 12, arm=OLD) + play([1] * 12, arm=NEW)
    for each in episodes:
        each.scores.append(Score(scorer="strict", solved=each.arm.scaffold == "old"))
    store.write(episodes)
    printed = traces(store, "attribute", "--baseline", "old", "--scorer", "strict", "--where", "env = 'e'")
    assert """ --where "env = 'e'" """ in printed
    assert len(traces(store, *suggested(printed), "--format", "json")) == 12


@pytest.mark.parametrize("n_errors", [30, 40])
def test_errors_in_one_arm_are_to_be_mended_and_not_met_with_more_tasks(traces, store, play, n_errors):
    store.write(play([1] * 10 + [0] * 30, arm=OLD) + play([1] * (40 - n_errors) + [None] * n_errors, arm=NEW))
    printed = traces(store, "attribute", "--baseline", "old")
    assert "Next: mend the errors" in printed
    assert len(traces(store, *suggested(printed), "--format", "json")) == n_errors


def test_a_tie_at_nothing_solved_is_no_reason_to_go_ahead():
    printed = flat(gate(table([0] * 80, [0] * 80), "prompt", baseline="old"))
    assert printed.endswith("No arm solves any task, so no change could show.") and "go ahead" not in printed


def test_one_level_that_hurts_does_not_make_the_baseline_the_best(store, play):
    for prompt, solved in [("a", 30), ("b", 10), ("c", 34)]:
        store.write(play([1] * solved + [0] * (60 - solved), arm={"components": {"prompt": prompt}}))
    assert "Next: avoid prompt=b." in str(attribute(store))


def test_a_mean_beside_an_interaction_that_turns_it_around_is_called_a_mean(store, play):
    store.write(
        each
        for x, y, solved in [("off", "off", 10), ("on", "off", 58), ("off", "on", 50), ("on", "on", 35)]
        for each in play([1] * solved + [0] * (60 - solved), arm={"components": {"x": x, "y": y}})
    )
    assert "Also clear, but only on average: x on vs off (+28 points)" in attribute(store).answer


def test_a_plain_arm_of_an_older_version_gives_way_to_its_successor(store, play):
    def write(version, scaffold, hint, solved):
        arm = {"scaffold": scaffold, "components": {"hint": hint}, "fingerprints": {"versions": version}}
        with Writer(store, Run(command="run")) as writer:
            for each in play([solved] * 12, arm=arm):
                writer.write(each)

    write("1", "no_constrain", "off", 1)
    write("2", "default", "off", 0)
    write("2", "hint=on", "on", 1)
    assert attribute(store).select("factor, effect").fetchall() == [("hint", 1)]
    outdated = connect(store).sql("select value from _settings where name = 'scaffold' and is_outdated")
    assert outdated.fetchall() == [("no_constrain",)]


def test_an_audit_breaks_ties_alike_in_whatever_order_it_reads(tmp_path):
    def failing(item):
        call = ToolCall(name="get", result=f"Error: no {item}.", is_error=True)
        return episode(item, steps=[Step(action="get()", tool_calls=[call])], trajectory_id=item)

    found = set()
    for order in ("abcdef", "fedcba", "cfadbe"):
        Store(tmp_path / order).write(map(failing, order))
        failed = audit(tmp_path / order).filter("finding = 'failed_call'")
        found.update(failed.select("detail, example").fetchall())
    assert [detail for detail, _ in found] == ["Error: no a."]
