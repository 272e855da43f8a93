"""Writers and compactions die at every file operation in turn, and race with a reader."""

import subprocess
import sys

import pytest
from support import ROOT, rows

from whyloop.traces import redact_traces, remove_traces

pytestmark = pytest.mark.slow

WRITER = """
import os, signal, sys
from support import episode
from whyloop.schema import Step
from whyloop.traces import Store

path, name, count, fatal = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
operations = 0

def die_at_the_fatal_operation(event, args):
    global operations
    if event in ("os.rename", "os.remove") and str(args[0]).startswith(path) and os.path.exists(args[0]):
        operations += 1
        if operations == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_at_the_fatal_operation)
for number in range(count):
    Store(path).write([episode(f"{name}{number}", steps=[Step(), Step()])])
"""
STEPS_BY_TASK = (
    "select task_id, count(step) from trajectories left join steps using (trajectory_id) group by 1"
)


def start_writer(store, name, count, fatal=0):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, store.path, name, str(count), str(fatal)], cwd=ROOT / "tests"
    )


def test_a_kill_at_any_file_operation_loses_nothing_that_was_shown(store):
    assert start_writer(store, "first", 1).wait() == 0
    shown = dict(rows(store, STEPS_BY_TASK))
    for fatal in range(1, 100):
        killed = start_writer(store, f"{fatal}-", 1, fatal).wait() != 0
        now = dict(rows(store, STEPS_BY_TASK))
        assert now.items() >= shown.items()
        assert set(now.values()) == {2}
        assert store.check() == {}
        shown = now
        store.compact()
        if not killed:
            assert fatal > 15  # It died in the write, the merge and the sweep.
            return
    pytest.fail("the writer never finished")


def test_every_kind_of_writer_can_be_killed():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/kills.py", "20"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert ": 0" not in done.stdout


def test_removals_and_redactions_lose_nothing_of_the_writers_beside_them(store, caplog):
    assert start_writer(store, "first", 1).wait() == 0
    writers, removed = [start_writer(store, name, 12) for name in "ab"], 0
    while any(writer.poll() is None for writer in writers):
        removed += remove_traces(store, where="task_id like 'a%'").episodes
        redact_traces(store, patterns=["^finished$", "^m$"])
    removed += remove_traces(store, where="task_id like 'a%'").episodes
    assert [writer.returncode for writer in writers] == [0, 0] and removed == 12
    assert dict(rows(store, STEPS_BY_TASK)) == dict.fromkeys(["first0", *(f"b{n}" for n in range(12))], 2)
    assert "damaged" not in caplog.text


def test_readers_see_whole_episodes_once_while_writers_compact(store, caplog):
    writers = [start_writer(store, name, 12) for name in "abc"]
    shown = {}
    while any(writer.poll() is None for writer in writers):
        now = dict(rows(store, STEPS_BY_TASK))
        assert now.items() >= shown.items()
        assert set(now.values()) <= {2}
        shown = now
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert len(store.read()) == 36
    assert "damaged" not in caplog.text
