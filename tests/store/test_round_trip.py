import subprocess
import sys

import arbitrary
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import episode, rows

from whyloop.schema import Attempt, Step, ToolCall
from whyloop.traces import Store


@pytest.mark.slow
@settings(max_examples=15)
@given(written=st.lists(arbitrary.trajectories, min_size=3, max_size=6))
def test_any_trajectory_comes_back_unchanged(tmp_path_factory, written):
    store = Store(tmp_path_factory.mktemp("store"))
    store.write(written[:2])
    store.write(written[2:])
    assert {each.trajectory_id: each for each in store.read()} == {
        each.trajectory_id: each for each in written
    }


def test_lone_surrogates_are_replaced_and_nul_is_kept(store):
    step = Step(
        attempts=[Attempt(reply="a\ud800\0b")], tool_calls=[ToolCall(name="f", arguments={"\udfff": "\0"})]
    )
    store.write([episode(steps=[step])])
    assert rows(store, "select reply from attempts") == [("a\ufffd\0b",)]
    assert store.read()[0].steps[0].tool_calls[0].arguments == {"\ufffd": "\0"}


def test_plain_duckdb_reads_the_files(store):
    store.write([episode("a", True), episode("b", False)])
    program = f"""
import duckdb, sys
files = duckdb.read_parquet("{store.path}/trajectories/*.parquet")
print(files.aggregate("scaffold, avg(solved::int)").fetchall())
assert not any(name.startswith("whyloop") for name in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[('react', 0.5)]"


def test_an_observation_is_stored_once(store):
    text = "".join(f"{n * 2654435761 % 2**32:08x}" for n in range(20_000))
    store.write(
        [episode(steps=[Step(observation=text, shown=text, tool_calls=[ToolCall(name="f", result=text)])])]
    )
    assert sum(path.stat().st_size > len(text) / 4 for path in store.path.rglob("*.parquet")) == 1
    assert rows(store, "select shown, result from steps join tool_calls using (trajectory_id)") == [
        (text, text)
    ]


def test_a_folder_name_is_never_read_as_sql_or_a_pattern(tmp_path):
    store = Store(tmp_path / "it's [a]*" / "model=x")
    store.write([episode()])
    assert rows(store, "select model from trajectories") == [("m",)]


def test_an_empty_store_has_the_same_typed_views(store):
    def columns():
        return rows(store, "select table_name, column_name, data_type from duckdb_columns() order by all")

    empty = columns()
    assert store.read() == []
    store.write([episode(steps=[Step(attempts=[Attempt(reply="")], tool_calls=[ToolCall(name="f")])])])
    assert columns() == empty
