import shutil
import time

import pyarrow.parquet as pq
import pytest
from support import command, episode, printed_rows, rows

from whyloop.analysis import connect
from whyloop.runners import replay, rescore, run
from whyloop.schema import Arm
from whyloop.schema.run import Run
from whyloop.traces import UserError, copy_traces, import_traces, remove_traces
from whyloop.traces.store.writer import Writer


def all_rows(store):
    return [row for path in store.path.glob("*/*.parquet") for row in pq.read_table(path).to_pylist()]


@pytest.mark.slow
def test_an_import_with_a_mistyped_label_goes_and_can_be_made_again(played, tmp_path):
    before = all_rows(played)
    (table := tmp_path / "runs.csv").write_text("task_id,solved\na,yes\nb,no\n")
    import_traces(table, played, values={"model": "gtp-4"})
    [run_id] = [
        each["run_id"]
        for each in printed_rows("traces", "info", "--store", played.path)
        if each["command"] == "import"
    ]
    remove = ["traces", "remove", "--run", run_id[:8], "--store", played.path]
    assert "--yes" in command(*remove, input="", code=2).stderr
    assert "gtp-4" in command(*remove, input="n\n", code=1).stdout
    assert len(played.read("model = 'gtp-4'")) == 2
    assert "Removed 2 episodes, and 1 run" in command(*remove, input="y\n").stdout
    assert sorted(map(str, all_rows(played))) == sorted(map(str, before))
    assert import_traces(table, played, values={"model": "gtp-4"}).added == 2


@pytest.mark.parametrize("what", [{"study": "desk"}, {"where": "true"}])
def test_removing_everything_leaves_no_row(played, study, what):
    replay(played, played.read()[0].trajectory_id, step=1, study=study)
    rescore(played, lambda each: True)
    run(study, played)
    remove_traces(played, **what)
    assert all_rows(played) == []
    assert run(study, played).played == 16


def test_removed_episodes_are_missing_and_are_played_again(played, study):
    removed = remove_traces(played, where="task_id = 't1'")
    assert (removed.episodes, removed.runs) == (2, [])
    assert connect(played).sql("select sum(n_missing) from solve_rates").fetchall() == [(2,)]
    assert run(study, played).played == 2


def test_an_earlier_try_does_not_come_back_in_the_place_of_a_removed_episode(store):
    store.write([episode(end_reason="error", solved=None), episode("other")])
    store.write([episode()])
    remove_traces(store, where="task_id = 't' and solved")
    assert [each.task.task_id for each in store.read()] == ["other"]


def test_a_study_leaves_what_another_study_shares(played, study):
    run(study.updated(name="half", vary={"scratchpad": ["on"]}), played)
    assert remove_traces(played, study="desk").shared == 8
    assert rows(played, "select components['scratchpad'], count(*) from trajectories group by 1") == [
        ("on", 8)
    ]
    assert connect(played).sql("select study, n_missing, ceiling from runs, solve_rates").fetchall() == [
        ("half", 0, 1)
    ]
    remove_traces(played, study="half")
    assert all_rows(played) == []


def test_removing_a_rescoring_brings_back_the_earlier_scores(played):
    rescore(played, lambda each: False)
    [(run_id,)] = rows(played, "select run_id from runs where command = 'rescore'")
    assert remove_traces(played, run=run_id).episodes == 0
    assert len(played.read("solved")) == 8


@pytest.mark.parametrize("merge", [copy_traces, lambda a, b: shutil.copytree(a, b, dirs_exist_ok=True)])
def test_an_older_copy_does_not_bring_back_what_was_removed(played, tmp_path, merge):
    older = shutil.copytree(played.path, tmp_path / "older")
    remove_traces(played, where="not solved")
    for source, target in [(older, played.path), (played.path, older)]:
        merge(source, target)
        for _ in range(2):
            assert [each.solved for each in type(played)(target).read()] == [True] * 8
            type(played)(target).compact()


def test_a_run_that_is_still_writing_keeps_its_arms(store):
    arm = Arm(arm_id="a", components={"plan": "on"})
    with Writer(store, Run(study="live")) as writer:
        writer.write(episode("early", arm=arm))
        writer.flush()
        assert remove_traces(store, study="live").runs == []
        writer.write(episode("late", arm=arm))
    assert rows(store, "select task_id, components from trajectories", study="live") == [
        ("late", {"plan": "on"})
    ]


def test_nothing_goes_that_was_not_shown(store):
    def confirm(_):
        time.sleep(0.01)
        store.write([episode("later")])
        return True

    store.write([episode()])
    assert remove_traces(store, where="solved", confirm=confirm).episodes == 1
    assert [each.task.task_id for each in store.read()] == ["later"]


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ({}, "Say what"),
        ({"where": " "}, "Say what"),
        ({"run": "zz"}, "No run"),
        ({"study": "dsk"}, "desk"),
        ({"where": "x"}, "filter"),
    ],
)
def test_a_mistake_removes_nothing(store, what, words):
    store.write([episode()], study="desk")
    with pytest.raises(UserError, match=words):
        remove_traces(store, **what)
    assert len(store.read()) == 1
