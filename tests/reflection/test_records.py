import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import command, episode

from whyloop.analysis import reflections
from whyloop.analysis.reflection import fit
from whyloop.schema import Attempt, Score, Step, Task, ToolCall
from whyloop.traces import Store, UserError, import_traces


def task(task_id, **fields):
    return Task(env="e", task_id=task_id, input=f"question {task_id}", gold="GOLD", **fields)


def failed(task_id, feedback="The right one is GOLD.", uses_gold=True, **fields):
    score = Score(scorer="s", solved=False, score=0, feedback=feedback, uses_gold=uses_gold)
    return episode(task_id, **{"task": task(task_id), "scores": [score]} | fields)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    invented = ToolCall(name="close", arguments={"id": "T-9"}, is_error=True, invented_id=True)
    two_modules = [
        Step(module_id="find", action="close(T-9)", observation="secret", shown="", tool_calls=[invented]),
        Step(source="harness", module_id="handoff", observation="handed over"),
        Step(module_id="say", action="no", attempts=[Attempt(reply="?", verdict="malformed")] * 2),
        Step(source="harness", module_id="vote", action="vote[no]"),
    ]
    long = [Step(module_id="react", action=f"look[{n}]", observation="x" * 9000) for n in range(3)]
    store = Store(tmp_path_factory.mktemp("store"))
    store.write(
        [
            failed("two", "Both modules went wrong: GOLD.", steps=two_modules),
            failed("long", steps=long),
            failed("safe", "It was rude.", uses_gold=False),
            failed("unsure", uses_gold=None),
            failed("blank", " "),
            episode("unscored", None),
            episode("crashed", None, end_reason="error"),
            failed("held", task=task("held", split="Test")),
            failed("held", scaffold="unaware of the split"),
        ]
    )
    return store


@pytest.fixture(scope="module")
def records(written):
    return {(each.task_id, each.module_id): each for each in reflections(written)}


def test_each_prompt_of_an_episode_has_a_record_but_errors_and_test_tasks_have_none(records):
    alone = [(name, "agent") for name in ("blank", "safe", "unscored", "unsure")]
    assert set(records) == {("two", "find"), ("two", "say"), ("long", "react"), *alone}
    assert records["blank", "agent"].feedback == "The task was not solved.\nThe right answer is 'GOLD'."
    assert records["unscored", "agent"].feedback == "The task was not scored."


def test_a_module_hears_only_of_its_own_steps(records):
    find, say = records["two", "find"], records["two", "say"]
    assert (find.inputs, find.outputs) == ("question two", "Action: close(T-9)\nObservation: (withheld)")
    assert (say.inputs, say.outputs) == ("question two\nhanded over", "Action: no")
    common = "The task was not solved.\nThe right answer is 'GOLD'.\n"
    assert find.feedback == common + 'close({"id": "T-9"}) used an id that no result had listed.'
    assert say.feedback == common + "A reply was not in the form of an action (2 times)."


def test_the_command_leaves_out_gold_and_cuts_observations_before_actions(written, records):
    assert "GOLD" in records["unsure", "agent"].feedback
    flags = ["--to", "reflection", "--out", "-", "--no-gold", "--max-tokens", 100, "--store", written.path]
    done = command("traces", "export", *flags)
    assert "GOLD" not in done.stdout
    assert "test task: 2" in done.stderr
    rows = {row["task_id"]: row for row in map(json.loads, done.stdout.splitlines())}
    assert all(row["module_id"] and row["feedback"] for row in rows.values())
    assert "It was rude." in rows["safe"]["feedback"]
    assert sum(len(rows["long"][key]) for key in ("inputs", "outputs", "feedback")) <= 400
    assert all(f"look[{n}]" in rows["long"]["outputs"] for n in range(3))


def test_records_are_chosen_by_sql_and_module(written):
    assert [each.module_id for each in reflections(written, where="task_id = 'two'", module="say")] == ["say"]
    with pytest.raises(UserError, match="Did you mean 'find'"):
        reflections(written, module="fnd")
    with pytest.raises(UserError, match="at least 16"):
        reflections(written, max_tokens=0)


@given(st.lists(st.lists(st.integers(0, 300), max_size=6), min_size=4, max_size=4), st.integers(64, 2000))
def test_texts_keep_to_their_budget_and_are_cut_only_if_they_must_be(lengths, budget):
    texts = [["x" * length for length in lines] for lines in lengths]
    whole, cut = fit(texts, None), fit(texts, budget)
    assert sum(map(len, cut)) <= budget
    assert list(map(bool, cut)) == list(map(bool, whole))
    assert cut == whole or sum(map(len, whole)) > budget


def test_an_imported_conversation_has_a_record(store, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Refund me."},
        {"role": "assistant", "content": "Which order?"},
        {"role": "user", "content": "Seven."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Too late."},
    ]
    (path := tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    import_traces([path], store, values={"solved": "false"})
    [record] = reflections(store)
    assert (record.module_id, record.inputs) == ("agent", "Refund me.")
    assert record.feedback == "The task was not solved."
    assert all(text in record.outputs for text in ("Which order?", "User: Seven.", "refund", "Too late."))
