"""What a release promised: its manual keeps working, and its stores open whole."""

import json
import runpy
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from release.released import BREAKS, RELEASE, RELEASED_PAGES
from support import ROOT, command, episode, needs, printed_rows

from whyloop import runners, traces
from whyloop.analysis import attribute, connect
from whyloop.runners import run
from whyloop.traces import Store
from whyloop.traces.store.tables import FORMAT_VERSION

STORES = Path(__file__).parent / "stores"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return lambda name: runpy.run_path(f"{ROOT}/scripts/{name}.py")


def test_the_released_manual_is_at_hand_and_each_break_is_in_the_changelog():
    needs(RELEASED_PAGES, f"a clone with the history back to {RELEASE}")
    for each in BREAKS:
        assert each.changelog in " ".join((ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split())


@pytest.mark.parametrize("package", [runners, traces])
def test_every_name_that_a_package_loads_on_first_use_is_there(package):
    assert "Store" in package.__all__ or "Study" in package.__all__
    assert [name for name in package.__all__ if not callable(getattr(package, name))] == []


@pytest.mark.parametrize(
    "name", ["command_reference", "record_reference", pytest.param("readme_results", marks=pytest.mark.slow)]
)
def test_a_page_that_is_made_from_the_source_is_current(script, name):
    made = script(name)
    assert made["page"]() == made["PAGE"].read_text(encoding="utf-8"), "Run `make docs`"


def test_no_committed_store_names_a_path_of_the_machine_that_wrote_it():
    files = [*STORES.parent.rglob("*.parquet"), *(ROOT / "examples").rglob("*.parquet")]
    assert len(files) > 20
    for path in files:
        text = str(pq.read_table(path).to_pylist())
        assert [start for start in ("/home/", "/Users/", "/root/", "/tmp/", str(ROOT)) if start in text] == []


def test_the_format_that_is_written_has_a_kept_store():
    assert (STORES / f"v{FORMAT_VERSION}").is_dir(), "Run scripts/keep_store.py"


def as_known_then(now, then):
    """A later release may add fields and columns."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.fixture(params=sorted(STORES.glob("v*/")), ids=lambda path: path.name)
def kept(request):
    return request.param


@pytest.fixture
def store(kept, tmp_path):
    return Store(shutil.copytree(kept, tmp_path / "store"))


def rows_in_files(folder):
    return {
        table.name: [row for path in table.glob("*.parquet") for row in pq.read_table(path).to_pylist()]
        for table in folder.glob("*/")
    }


def test_a_released_store_opens_whole_and_takes_new_episodes(kept, store, script):
    then = json.loads(kept.with_suffix(".json").read_text(encoding="utf-8"))
    keeping = script("keep_store")
    assert store.check() == {}
    assert as_known_then(keeping["contents"](store), then) == then
    connection = connect(store)
    for (view,) in connection.execute("select name from (show tables) where name[1] != '_'").fetchall():
        connection.execute(f"from {view}").fetchall()
    assert printed_rows("traces", "attribute", "--study", "desk", "--store", store.path)

    store.write([episode()])
    command("traces", "compact", "--store", store.path)
    assert len(list(store.path.glob("trajectories/*.parquet"))) == 1
    assert len(store.read()) == len(then["views"]["trajectories"]) + 1
    records = {each: keeping["record"](store, each) for each in then["records"]}
    assert as_known_then(records, then["records"]) == then["records"]
    # The rewritten files still hold every cell, even of a column that today's code has no use for.
    rewritten = rows_in_files(store.path)
    for table, old in rows_in_files(kept).items():
        assert as_known_then(rewritten[table][: len(old)], old) == old, table


def test_the_store_of_format_2_has_every_table_that_its_release_wrote():
    tables = rows_in_files(STORES / "v2")
    assert len(tables) == 14 and all(tables.values())
    assert any(row["replay_needs"] != "null" for row in tables["runs"])
    assert any(row["parent_segment"] is not None for row in tables["steps"])


def test_old_arms_stay_comparable_after_their_study_is_run_with_new_ids(store, script):
    def effects(where=None):
        found = attribute(store, "scratchpad", baseline="on", study="desk", where=where)
        return found.select("level, round(effect * n_tasks, 6), n_tasks, basis").fetchall()

    old = store.read(study="desk")
    old_arms = tuple({each.arm.arm_id for each in old})
    assert len(old) == 6 and len(old_arms) == 2
    # A lenient rescoring passed one of the old failures, which tells the old arms from the new.
    assert effects() == [("off", -2, 3, "controlled")]

    assert run(script("keep_store")["desk_study"](), store).played >= 6
    is_old = f"arm_id in {old_arms}"
    assert len(store.read(f"not {is_old}", study="desk")) == 6
    # An old arm gains the components that its release lacked, at the values that it had in effect.
    before = [each.model_dump() for each in old]
    after = [each.model_dump() for each in store.read(is_old, study="desk")]
    assert as_known_then(after, before) == before
    assert effects(is_old) == [("off", -2, 3, "controlled")]
    assert effects(f"not {is_old}") == [("off", -3, 3, "controlled")]
    # An old arm is never paired with a new one, and no task counts twice.
    assert effects() == [("off", -3, 3, "controlled")]
