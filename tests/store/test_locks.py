"""Locks on a network's file system, where there are none, in a read-only store and on Windows."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from support import episode

from whyloop.schema.run import Run
from whyloop.traces import Store, UserError, copy_traces, remove_traces
from whyloop.traces.store.rewriting import compact, editing
from whyloop.traces.store.writer import Writer
from whyloop.traces.upkeep import copying


@pytest.fixture
def nfs(monkeypatch):
    """As flock(2) says, NFS gives an exclusive lock only on a file that is open for writing."""
    flock = fcntl.flock

    def as_on_nfs(descriptor, how):
        if how & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)


def write_unmerged(store, *task_ids):
    writer = Writer(store)
    for task_id in task_ids:
        writer.write(episode(task_id))
        writer.flush()


def task_ids(store):
    return sorted(each.task.task_id for each in store.read())


def test_on_nfs_a_compaction_gives_way_to_an_edit(store, nfs):
    write_unmerged(store, "a", "b")
    with editing(store.path):
        assert compact(store.path) == 0
    assert compact(store.path) == 2


def test_on_nfs_a_removal_sees_that_a_run_is_still_writing(store, nfs):
    with Writer(store, Run(study="live")) as writer:
        writer.write(episode())
        writer.flush()
        assert remove_traces(store, study="live").runs == []
    assert remove_traces(store, study="live").runs == [writer.run.run_id]


def test_with_no_locks_episodes_are_stored_and_nothing_is_replaced(store, monkeypatch, caplog):
    def refuse(descriptor, how):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    store.write([episode("a")])
    assert "All is stored" in caplog.text
    with pytest.raises(UserError, match="file locks"):
        remove_traces(store, where="true")
    assert task_ids(store) == ["a"]


def test_a_store_is_read_and_copied_with_no_write_to_it(store, tmp_path):
    write_unmerged(store, "a")
    folders = [store.path, *store.path.iterdir()]
    for folder in folders:
        folder.chmod(0o555)
    # These show a write even by root, whom no mode stops.
    changed_at = [folder.stat().st_mtime_ns for folder in folders]
    assert copy_traces(store, tmp_path / "copy").added == 1
    assert task_ids(store) == ["a"] and store.check() == {}
    assert [folder.stat().st_mtime_ns for folder in folders] == changed_at


@pytest.mark.parametrize("where", [None, "task_id != 'b'"])
def test_a_copy_goes_on_when_a_compaction_takes_its_files(store, tmp_path, monkeypatch, where):
    write_unmerged(store, "a", "b", "c")
    publish, merged = copying.publish, []

    def publish_and_compact(*arguments):
        publish(*arguments)
        merged.append(store.compact())

    monkeypatch.setattr(copying, "publish", publish_and_compact)
    copy_traces(store, tmp_path / "copy", where=where)
    assert merged[0] == 3
    assert task_ids(Store(tmp_path / "copy")) == (["a", "c"] if where else ["a", "b", "c"])


def test_on_windows_a_command_that_writes_says_to_use_wsl(tmp_path):
    # Libraries load their own platform's parts, so they come before the pretence.
    program = """
import asyncio, sys, duckdb, filelock, pyarrow.compute, pyarrow.parquet, pydantic.main
from whyloop.cli.traces import main
sys.platform, sys.modules["fcntl"] = "win32", None
main()
"""
    (tmp_path / "runs.csv").write_text("task_id,solved\na,yes\n")
    words = [sys.executable, "-c", program, "import", "runs.csv"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    [message] = done.stderr.splitlines()
    assert "WSL" in message
