import shutil

import pytest
from support import ROOT, command, episode, printed_rows, rows

from whyloop.analysis import attribute, connect
from whyloop.runners import rescore, run
from whyloop.traces import Store, copy_traces

pytestmark = pytest.mark.slow

VIEWS = ("runs", "plans", "trajectories", "controls", "steps", "tool_calls", "attempts", "scores")


def contents(store, views=VIEWS, **scope):
    return {view: rows(store, f"select each::varchar from {view} each order by 1", **scope) for view in views}


def test_a_part_gives_the_answer_that_the_filter_gave(played, tmp_path):
    rescore(played, lambda each: each.solved and each.task.task_id != "t0")
    where, part = "task_id < 't6'", Store(tmp_path / "part")
    command("traces", "copy", "--where", where, "--to", part.path, "--store", played.path)
    assert attribute(part).fetchall() == attribute(played, where=where).fetchall()
    assert printed_rows("traces", "attribute", "--store", part.path)[0]["basis"] == "controlled"
    assert contents(part, VIEWS[4:]) == contents(played, VIEWS[4:], where=where)
    assert (
        connect(part).sql("select n_missing, ceiling from solve_rates").fetchall()
        == connect(played, where=where).sql("select 0, ceiling from solve_rates").fetchall()
    )


def test_a_study_resumes_in_a_part_of_it(played, study, tmp_path):
    copy_traces(played, part := Store(tmp_path / "part"), where="task_id = 't0'")
    assert run(study, part).played == 14
    assert contents(part, ["plans"]) == contents(played, ["plans"])


@pytest.mark.parametrize(
    "merge", [copy_traces, lambda a, b: shutil.copytree(a.path, b.path, dirs_exist_ok=True)]
)
def test_parts_that_overlap_and_their_whole_merge_with_nothing_doubled(played, tmp_path, merge):
    rescore(played, lambda each: True)
    first, second = Store(tmp_path / "first"), Store(tmp_path / "second")
    copy_traces(played, first, where="task_id < 't5'")
    copy_traces(played, second, where="task_id > 't2'")
    for source, target in [(second, first), (played, first), (first, played)]:
        wanted = contents(played)
        merge(source, target)
        assert contents(target) == wanted
        assert target.get(played.read("task_id = 't4'")[0].trajectory_id) == played.read("task_id = 't4'")[0]
        target.compact()
        assert contents(target) == wanted


def test_stores_merge_once_however_often_they_are_copied(played, tmp_path):
    first_release = ROOT / "tests/release/stores/v1"
    merge = ["traces", "copy", played.path, first_release, "--to", tmp_path / "team"]
    command(*merge)
    assert "Copied 0 episodes" in command(*merge).stdout
    merged, parts = (
        contents(Store(tmp_path / "team"), VIEWS[4:]),
        [contents(each) for each in (played, Store(first_release))],
    )
    assert merged == {view: sorted(parts[0][view] + parts[1][view]) for view in merged}


def test_a_study_is_copied_with_its_search(tmp_path):
    kept = Store(ROOT / "tests/release/stores/v1")
    [(name,)] = rows(kept, "select study from runs where command = 'search'")
    copy_traces(kept, part := Store(tmp_path / "part"), study=name)
    assert contents(part, study=name) == contents(kept, study=name)
    assert (
        connect(part).sql("select count(*) from lineage").fetchall()
        == connect(kept).sql("select count(*) from lineage").fetchall()
        != [(0,)]
    )


@pytest.mark.parametrize("words", [["copy", "--to"], ["export", "--to", "jsonl", "--out"]])
def test_a_flipped_bit_in_a_large_file_is_not_passed_on(store, tmp_path, words):
    store.write([episode(answer="".join(f"{n * 2654435761 % 2**32:08x}" for n in range(400_000)))])
    [path] = store.path.glob("trajectories/*.parquet")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert path.name in command("traces", *words, tmp_path / "out", "--store", store.path, code=2).stderr
    assert not (tmp_path / "out").exists()
