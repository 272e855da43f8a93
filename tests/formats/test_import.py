"""The command, and what it does with bad files."""

import json
import os
import subprocess
import zipfile

import pytest
from support import BIN, command, rows

from whyloop.traces import import_traces, json_stream, source
from whyloop.traces.formats import inspect
from whyloop.traces.imports import stage

CHAT = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
LINE = json.dumps(CHAT) + "\n"


def test_a_bad_file_is_named_and_stops_no_other(store, tmp_path):
    folder = tmp_path / "runs [new]"
    folder.mkdir()
    (folder / "a.jsonl").write_text(LINE * 2 + LINE[:20])
    (folder / "b.jsonl").write_text(LINE)
    (folder / "settings.json").write_text('{"theme": "dark"}')
    first = command("traces", "import", folder, "--set", "env=e", "--store", store.path, code=2)
    assert "a.jsonl was not imported: line 3 is not valid JSON" in first.stderr
    assert "Passed over" in first.stderr
    assert "No task_id is recorded" in first.stderr
    assert "Imported 1 episode from 1 file (openai-chat)." in first.stdout
    again = command("traces", "import", folder / "b.jsonl", "--set", "env=e", "--store", store.path)
    assert "Imported 0 episodes" in again.stdout
    assert "1 was already in the store" in again.stdout
    assert rows(store, "select (select count(*) from runs), count(*) from trajectories") == [(1, 1)]


def test_a_file_too_large_to_hold_still_adds_all_or_nothing(store, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "_HELD_BYTES", 20_000)
    monkeypatch.setattr(json_stream, "_BLOCK", 7)
    (tmp_path / "a.jsonl").write_text(LINE * 50 + '{"messages": [{"content": "no role"}]}')
    (tmp_path / "b.json").write_text(json.dumps([{**CHAT, "cost_usd": 123.456}] * 50, indent=1))
    result = import_traces(tmp_path, store, values={"env": "e", "model": "m"})
    assert "line 51 is not understood: in messages[0], a message lacks" in result.failed[tmp_path / "a.jsonl"]
    assert rows(store, "select count(*), min(cost_usd), min(model) from trajectories") == [(50, 123.456, "m")]
    assert rows(store, "select count(*) from steps") == [(100,)]


def test_each_kind_of_bad_file_gives_its_cause(store, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_RECORD_BYTES", 300_000)
    monkeypatch.setattr(json_stream, "MAX_RECORD_BYTES", 300_000)
    monkeypatch.setattr(inspect, "MAX_RECORD_BYTES", 300_000)
    monkeypatch.setattr(inspect, "MAX_UNZIPPED_BYTES", 500_000)

    def nested(depth):
        call = {"name": "f", "arguments": "[" * depth + "]" * depth}
        return json.dumps({"messages": [{"role": "assistant", "tool_calls": [call]}]}).encode()

    files = {
        "empty.json": (b"", "it is empty"),
        "latin.csv": (b"task_id,solved\n\xe9,1\n", "not UTF-8"),
        "noise.bin": (bytes(range(256)), "none of the formats"),
        "cut.eval": (b"PK\x03\x04 cut", "cannot be read"),
        "cut.parquet": (b"PAR1 cut", "cannot be read"),
        "deep.json": (b'{"a":' * 40_000, "nested deeper than the limit"),
        "deep arguments.json": (nested(400), "nested deeper than the limit"),
        "huge.json": (b'{"messages": "' + b"x" * 400_000 + b'"}', "larger than the limit"),
        "shape.jsonl": (
            LINE.encode() + b'{"messages": 1}',
            "line 2 is not understood: in messages, expected",
        ),
        "future.json": (b'{"schema_version": "ATIF-v2.0", "agent": {}, "steps": []}', "Upgrade whyloop"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    for name, size in (("bomb.eval", 400_000), ("bombs.eval", 600_000)):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("header.json", " " * size)
        files[name] = (b"", "the limit of")
    files["absent*.json"] = (b"", "no such file")
    (tmp_path / "fine.json").write_bytes(nested(200))
    result = import_traces([tmp_path / name for name in [*files, "fine.json"]], store)
    for name, (_, cause) in files.items():
        assert cause in result.failed[tmp_path / name], name
    assert len(store.read()) == result.added == 1


def test_a_dry_run_shows_overlap_and_clashing_ids_and_writes_nothing(bring, store, tmp_path):
    bring("env,scaffold,task_id,input,solved\ne,ours,1,one,1\ne,ours,2,two,1\n")
    (tmp_path / "b.csv").write_text("env,scaffold,task_id,input,solved\ne,theirs,2,TWO,0\ne,theirs,3,x,1\n")
    before = sorted(store.path.rglob("*"))
    done = command(
        "traces", "import", tmp_path / "b.csv", "--dry-run", "--format", "json", "--store", store.path
    )
    wanted = ("scaffold", "n_new", "n_stored", "n_tasks", "n_shared", "n_input_differs")
    assert [tuple(map(arm.get, wanted)) for arm in json.loads(done.stdout)] == [
        ("ours", 0, 2, 2, 1, 1),
        ("theirs", 2, 0, 2, 1, 1),
    ]
    assert "different inputs, such as '2'" in done.stderr
    assert sorted(store.path.rglob("*")) == before


def test_a_format_from_outside(bring, store, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def read(path):\n"
        "    for line in path.read_text().splitlines():\n"
        "        task, grade = line.split()\n"
        "        yield {'task_id': task, 'solved': grade, 'messages': [{'role': 'user', 'content': task}]}\n"
    )
    spec = f"{tmp_path}/mine.py:read"
    assert bring("a yes\nb no", "runs.odd", format=spec).added == 2
    assert rows(store, "select input, solved from trajectories order by 1") == [("a", True), ("b", False)]
    assert "mine.py, line 3" in str(bring("a b c", "runs.odd", format=spec).failed)


def test_a_format_from_outside_may_give_steps_as_dicts_and_an_alias_any_value(bring, store, tmp_path):
    (tmp_path / "steps.py").write_text("def read(path): yield {'solved': 2, 'steps': [{'action': 'Go.'}]}")
    bring("x", format=f"{tmp_path}/steps.py:read", aliases={"solved": {2: True}})
    assert rows(store, "select answer, solved from trajectories") == [("Go.", True)]


@pytest.mark.slow
def test_a_reader_of_your_own_has_pandas_though_the_command_does_without(store, tmp_path):
    (tmp_path / "chats.jsonl").write_text(LINE)
    (tmp_path / "mine.py").write_text(
        "def read(path):\n"
        "    import pandas, pyarrow\n"
        "    print('nulls:', pyarrow.array(pandas.Series([1.0, None])).null_count)\n"
        "    return []\n"
    )
    words = [BIN / "traces", "import", "chats.jsonl", "--store", store.path]
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    plain = subprocess.run(words, cwd=tmp_path, env=timed, capture_output=True, text=True, check=True)
    assert "pyarrow.lib" in plain.stderr and "pandas.core" not in plain.stderr
    own = subprocess.run([*words, "--from", "mine:read"], cwd=tmp_path, capture_output=True, text=True)
    assert "nulls: 1" in own.stdout
