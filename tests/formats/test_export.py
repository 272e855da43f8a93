import csv
import json

import arbitrary
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command, episode, rows

from whyloop.schema import Score, Step, Timing
from whyloop.schema.run import Run
from whyloop.traces import Store, UserError, export_traces, import_traces
from whyloop.traces.store.writer import Writer


def round_trip(store, form, **options):
    out, other = store.path.with_name(f"out.{form}"), Store(store.path.with_name("other"))
    export_traces(store, out, format=form)
    assert not import_traces(out, other, **options).failed
    return other


def distinct(field):
    return lambda trajectory: getattr(trajectory, field)


@settings(max_examples=3)
@given(
    st.lists(
        arbitrary.trajectories,
        min_size=8,
        max_size=12,
        unique_by=(distinct("trajectory_id"), distinct("episode_key"), lambda each: each.arm.arm_id),
    )
)
def test_jsonl_out_and_in_is_the_identity(tmp_path_factory, trajectories):
    store = Store(tmp_path_factory.mktemp("jsonl") / "store")
    store.write(trajectories)
    by_id = distinct("trajectory_id")
    assert sorted(round_trip(store, "jsonl").read(), key=by_id) == sorted(trajectories, key=by_id)


def test_jsonl_keeps_roles_failed_executions_and_later_scores(store, worked):
    failed = worked.model_copy(update={"trajectory_id": "failed", "end_reason": "error", "scores": []})
    store.write([failed, worked, episode("g", role="gold")])
    with Writer(store, Run(command="rescore")) as writer:
        writer.add_scores("worked", [Score(scorer="strict", version="2", solved=False)])
    other = round_trip(store, "jsonl")
    for view in ("trajectories", "controls", "superseded", "scores"):
        query = f"select columns(lambda name: name != 'run_id')::varchar from {view} order by all"
        assert rows(other, query) == rows(store, query) != []
    assert import_traces(store.path.with_name("out.jsonl"), store).already_there == 3


def test_relabelled_jsonl_is_another_episode_with_the_same_steps(store, worked):
    store.write([worked])
    [copy] = round_trip(store, "jsonl", aliases={"model": {"m": "n"}}).read()
    assert (copy.arm.model, copy.arm.components, copy.steps) == ("n", {"window": "2"}, worked.steps)
    assert copy.episode_key != worked.episode_key
    assert copy.arm.arm_id != worked.arm.arm_id


@pytest.mark.parametrize("form", ["atif", "otlp"])
def test_atif_and_otlp_come_back_with_labels_calls_and_usage(store, worked, form):
    store.write([worked])
    other = round_trip(store, form)
    for query in (
        "select env, task_id, model, scaffold, components, input, answer, solved, n_steps from trajectories",
        "select name, arguments, result from tool_calls order by all",
        "select thought from steps where source = 'model' order by step",
        "select sum(prompt_tokens), sum(completion_tokens) from attempts",
    ):
        assert rows(other, query) == rows(store, query)


def test_chat_messages_for_fine_tuning(store, worked):
    store.write([worked, episode("lost", False, steps=worked.steps)])
    done = command(
        "traces", "export", "--to", "openai-chat", "--out", "-", "--where", "solved", "--store", store.path
    )
    user, calls, snow, sun, answer = json.loads(done.stdout)["messages"]
    assert (user["content"], answer) == ("Where is it warm?", {"role": "assistant", "content": "Rome"})
    assert [call["id"] for call in calls["tool_calls"]] == [snow["tool_call_id"], sun["tool_call_id"]]
    assert json.loads(calls["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}


def test_csv_keeps_formulas_as_text_and_imports_to_the_same_values(store, worked):
    answers = ["=SUM(A1)", "'=quoted", "-1", "@x", "\tx", ' two\r\nlines, "quoted"', "'plain", "NA"]
    odd = [
        episode(f"={n}", answer=text, cost_usd=1.234, started_at="2025-01-31T14:30:00Z")
        for n, text in enumerate(answers)
    ]
    store.write([worked, *odd])
    other = round_trip(store, "csv")
    with store.path.with_name("out.csv").open(newline="") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for row in csv.reader(file) for cell in row)
    query = "select * exclude (trajectory_id, episode_key, run_id, arm_id, metadata, acted, side_effects)"
    query += " from trajectories order by task_id"
    assert rows(other, query) == rows(store, query)


def test_mistakes_leave_the_old_file(store, tmp_path, worked):
    store.write([worked])
    (out := tmp_path / "out").write_text("old")
    with pytest.raises(UserError, match="Did you mean 'jsonl'"):
        export_traces(store, out, format="json")
    with pytest.raises(UserError, match="filter"):
        export_traces(store, out, format="jsonl", where="nonsense")
    with pytest.raises(UserError, match="Cannot write"):
        export_traces(store, out, format="atif")
    assert out.read_text() == "old"


def test_jsonl_relabelled_as_an_error_loses_its_score(store, worked):
    store.write([worked])
    [copy] = round_trip(store, "jsonl", aliases={"end_reason": {"finished": "error"}}).read()
    assert (copy.end_reason, copy.solved) == ("error", None)


def test_an_unknown_format_is_told_all_that_the_command_writes(store):
    done = command("traces", "export", "--to", "reflect", "--out", "-", "--store", store.path, code=2)
    assert "Did you mean 'reflection'? Choose from: atif, jsonl, openai-chat, otlp, csv, refl" in done.stderr


def test_otlp_leaves_out_a_duration_that_no_clock_could_hold(store):
    store.write([episode(steps=[Step(action="a", timing=Timing(model_s=1e308))])])
    [copy] = round_trip(store, "otlp").read()
    assert copy.steps[-1].timing.model_s < 1
