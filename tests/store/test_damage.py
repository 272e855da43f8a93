import shutil

import pyarrow.parquet as pq
import pytest
from support import episode, rows

from whyloop.schema import Step
from whyloop.traces import UserError


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def flip(path):
    data = bytearray(path.read_bytes())
    data[30] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [cut, flip, lambda path: path.unlink()])
@pytest.mark.parametrize("table", ["steps", "arms", "runs"])
def test_a_damaged_file_is_named_and_the_rest_is_usable(store, caplog, harm, table):
    store.write([episode(steps=[Step()])])
    [path] = store.path.glob(f"{table}/*.parquet")
    harm(path)
    assert list(store.check()) == [path]
    assert [(each.arm.scaffold, each.solved) for each in store.read()] == [("react", True)]
    assert str(path) in caplog.text


@pytest.mark.parametrize("harm", [cut, flip])
@pytest.mark.parametrize("table", ["steps", "trajectories"])
def test_episodes_in_a_damaged_batch_are_played_again(store, harm, table):
    store.write([episode(steps=[Step(thought="lost")])])
    [path] = store.path.glob(f"{table}/*.parquet")
    harm(path)
    assert "react/t" not in store.finished_keys()
    store.write([episode(steps=[Step(thought="again")])])
    assert rows(store, "select thought from trajectories left join steps using (trajectory_id)") == [
        ("again",)
    ]
    assert path.exists()


def test_damage_inside_a_large_file_is_found_when_a_query_meets_it(store, caplog):
    texts = ["".join(f"{(n + k) * 2654435761 % 2**32:08x}" for n in range(400_000)) for k in (0, 10**6)]
    store.write([episode(steps=[Step(observation=text) for text in texts])])
    [path] = store.path.glob("steps/*.parquet")
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 2000 + data[2004:])
    assert rows(store, "select count(observation) from steps") == [(0,)]
    assert str(path) in caplog.text


def test_a_newer_format_is_refused_by_name(store):
    store.write([episode()])
    [path] = store.path.glob("trajectories/*.parquet")
    pq.write_table(pq.read_table(path).replace_schema_metadata({"whyloop.format_version": "99"}), path)
    with pytest.raises(UserError, match=f"{path.name} has store format 99"):
        store.read()


def test_compaction_clears_what_a_crash_left_and_nothing_of_the_users(store, monkeypatch):
    monkeypatch.setattr("whyloop.traces.store.rewriting._ABANDONED_AFTER_S", -1)
    store.write([episode()])
    left, theirs = store.path / "runs" / f".{'a' * 22}.tmp", store.path / "runs" / "results.parquet"
    left.touch()
    theirs.touch()
    store.compact()
    assert (left.exists(), theirs.exists()) == (False, True)


def test_a_batch_that_lost_its_trajectories_is_named_and_never_deleted(store, monkeypatch, caplog):
    monkeypatch.setattr("whyloop.traces.store.rewriting._ABANDONED_AFTER_S", -1)
    store.write([episode(steps=[Step()])])
    [mark] = store.path.glob("trajectories/*.parquet")
    aside = mark.rename(store.path / "aside")
    store.write([episode("later")])
    assert {path.parent.name for path in store.check()} == {"arms", "runs", "scores", "steps"}
    assert len(store.read()) == 1 and "has not been copied yet" in caplog.text
    aside.rename(mark)
    assert (store.check(), len(store.read())) == ({}, 2)


def test_a_failed_compaction_does_not_fail_a_finished_write(store, monkeypatch, caplog):
    store.write([episode()])
    monkeypatch.setattr("whyloop.traces.store.rewriting.publish", lambda *_: store.path.read_bytes())
    store.write([episode("later")])
    assert len(store.read()) == 2 and "could not be merged" in caplog.text


def test_compaction_keeps_the_originals_of_a_merged_batch_that_is_damaged(store, tmp_path):
    store.write([episode("a", steps=[Step()])])
    original = shutil.copytree(store.path, tmp_path / "original")
    store.write([episode("b", steps=[Step()])])
    [merged] = store.path.glob("steps/*.parquet")
    flip(merged)
    shutil.copytree(original, store.path, dirs_exist_ok=True)
    store.compact()
    assert rows(store, "select task_id from trajectories join steps using (trajectory_id)") == [("a",)]
