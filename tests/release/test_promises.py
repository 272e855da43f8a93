"""What a release promised: its stores open whole."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, command, episode, printed_rows

from whyloop.analysis import connect
from whyloop.traces import Store
from whyloop.traces.store.tables import FORMAT_VERSION

STORES = Path(__file__).parent / "stores"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return lambda name: runpy.run_path(f"{ROOT}/scripts/{name}.py")


@pytest.mark.parametrize("name", ["command_reference", "readme_results", "record_reference"])
def test_a_page_that_is_made_from_the_source_is_current(script, name):
    made = script(name)
    assert made["page"]() == made["PAGE"].read_text(encoding="utf-8"), "Run `make docs`"


def test_no_committed_store_names_a_path_of_the_machine_that_wrote_it():
    import pyarrow.parquet

    files = [*STORES.parent.rglob("*.parquet"), *(ROOT / "examples").rglob("*.parquet")]
    assert len(files) > 20
    for path in files:
        text = str(pyarrow.parquet.read_table(path).to_pylist())
        assert [start for start in ("/home/", "/Users/", "/root/", "/tmp/", str(ROOT)) if start in text] == []


def test_the_format_that_is_written_has_a_kept_store():
    assert (STORES / f"v{FORMAT_VERSION}").is_dir(), "Run scripts/keep_store.py"


def as_known_then(now, then):
    """A later release may add fields and columns."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [*map(as_known_then, now, then)]
    return now


@pytest.mark.parametrize("kept", sorted(STORES.glob("v*/")), ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_takes_new_episodes(kept, tmp_path, script):
    store = Store(shutil.copytree(kept, tmp_path / "store"))
    then, keeping = json.loads(kept.with_suffix(".json").read_text(encoding="utf-8")), script("keep_store")
    assert store.check() == {}
    assert as_known_then(keeping["contents"](store), then) == then
    connection = connect(store)
    for (view,) in connection.execute("select name from (show tables) where name[1] != '_'").fetchall():
        connection.execute(f"from {view}").fetchall()
    assert printed_rows("traces", "attribute", "--study", "desk", "--store", store.path)

    store.write([episode()])
    command("traces", "compact", "--store", store.path)
    assert len(store.read()) == len(then["views"]["trajectories"]) + 1
    assert as_known_then(
        [keeping["record"](store, each) for each in then["records"]], [*then["records"].values()]
    ) == [*then["records"].values()]
