import shutil
import time

import pytest
from support import episode, rows

from whyloop.schema import Arm, Score, Step
from whyloop.schema.run import Planned, Run
from whyloop.traces import Store, UserError
from whyloop.traces.store.writer import Writer


def test_a_retry_supersedes_an_error_and_its_steps(store):
    store.write([episode(solved=None, end_reason="error", steps=[Step(thought="first")])])
    assert "react/t" not in store.finished_keys()
    store.write([episode(steps=[Step(thought="second")])])
    store.write([episode(solved=None, end_reason="aborted", steps=[Step(thought="third")])])
    assert rows(store, "select solved, thought from trajectories full join steps using (trajectory_id)") == [
        (True, "second")
    ]
    assert rows(store, "select end_reason from superseded order by 1") == [("aborted",), ("error",)]
    assert "react/t" in store.finished_keys()


def test_controls_stay_out_of_the_episode_views(store):
    store.write([episode("a", steps=[Step()]), episode("b", role="gold", steps=[Step()])])
    counts = (
        "select (select count(*) from trajectories), (select count(*) from steps), count(*) from controls"
    )
    assert rows(store, counts) == [(1, 1, 1)]


def test_a_later_score_decides_and_the_earlier_one_stays(store):
    store.write([first := episode(solved=False)])
    with Writer(store, Run(command="rescore")) as writer:
        writer.add_scores(first.trajectory_id, [Score(scorer="lenient", version="2", solved=True)])
    assert rows(store, "select solved, score, scorer from trajectories") == [(True, None, "lenient")]
    assert [score.scorer for score in store.read()[0].scores] == ["s", "lenient"]


def test_an_episode_counts_in_every_study_that_planned_it_under_that_studys_label(store):
    store.write([episode("a"), episode("b")], study="first")
    with Writer(store, Run(study="second", plan_id="p")) as writer:
        writer.plan([Arm(arm_id="react", scaffold="full")], [Planned("react/a", "react", "e", 0, "a", 0)])
    query = "select task_id, scaffold from trajectories order by 1"
    assert rows(store, query) == [("a", "react"), ("b", "react")]
    assert rows(store, query, study="second") == [("a", "full")]
    with pytest.raises(UserError, match="Choose from: first, second"):
        store.read(study="third")


def test_where_narrows_every_view(store):
    store.write([episode(name, name == "a", steps=[Step(thought=name)]) for name in "abc"])
    assert [each.task.task_id for each in store.read(where="solved")] == ["a"]
    where = "trajectory_id in (select trajectory_id from steps where thought = 'c')"
    assert rows(store, "select thought from steps", where=where) == [("c",)]
    with pytest.raises(UserError, match="slved"):
        store.read(where="slved")


def test_a_trajectory_is_found_by_the_start_of_its_id(store):
    store.write([episode("a", trajectory_id="ab"), episode("b", trajectory_id="abc")])
    assert store.get("ab").task.task_id == "a"
    with pytest.raises(UserError, match="Several"):
        store.get("a")
    with pytest.raises(UserError, match="No trajectory"):
        store.get("'")


def test_an_episode_becomes_visible_while_its_writer_is_open(store):
    with Writer(store) as writer:
        writer.write(episode())
        for _ in range(300):
            if store.read():
                break
            time.sleep(0.1)
        assert len(store.read()) == 1


def test_copies_that_grew_apart_merge_with_each_episode_once(store, tmp_path):
    store.write([episode("both", steps=[Step()])])
    copy = Store(shutil.copytree(store.path, tmp_path / "copy"))
    store.write([episode("here", steps=[Step()])])
    copy.write([episode("there", steps=[Step()])])
    shutil.copytree(copy.path, store.path, dirs_exist_ok=True)
    query = "select task_id from trajectories join steps using (trajectory_id) order by 1"
    assert rows(store, query) == [("both",), ("here",), ("there",)]
    assert store.compact() == 2
    assert rows(store, query) == [("both",), ("here",), ("there",)]
    assert len(list(store.path.glob("trajectories/*"))) == 1


def test_an_execution_that_two_merged_stores_each_wrote_shows_once(store, tmp_path):
    both = episode(steps=[Step()])
    store.write([both])
    (other := Store(tmp_path / "other")).write([both])
    shutil.copytree(other.path, store.path, dirs_exist_ok=True)
    assert store.read() == [both]
    assert rows(store, "from superseded") == []


def test_only_whole_keys_count_as_finished_even_where_they_share_a_bucket(store, monkeypatch):
    monkeypatch.setattr("whyloop.traces.store._KEY_BUCKETS", 2)
    assert not store.finished_keys()
    store.write([episode(episode_key=str(number)) for number in range(100, 200)])
    keys = store.finished_keys()
    assert keys and [number for number in range(2000) if str(number) in keys] == list(range(100, 200))
