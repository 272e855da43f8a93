"""A prompt that is given as `@FILE`."""

import json
from pathlib import Path

import pytest
from support import rows

from whyloop.analysis import connect
from whyloop.runners import Scripted, Study, replay, run
from whyloop.traces import UserError


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("input,gold\n" + "".join(f"Task {n},yes\n" for n in range(4)))
    Path("old.md").write_text("Be plain.")
    model = Scripted(lambda request: "yes" if "kind" in json.dumps(request.as_json()) else "no")
    return Study(env="qa", data="tasks.csv", models=[model], vary={"system": ["@old.md", "@new.md"]})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_prompt_in_another_encoding_is_refused(study, store, encoding):
    Path("new.md").write_text("Soyez zélé." if encoding == "cp1252" else "Be kind.", encoding=encoding)
    with pytest.raises(UserError, match=r"new\.md is not in UTF-8"):
        run(study, store)


@pytest.mark.parametrize("level", ["@copy/new.md", "@other.md", "new.md"])
def test_a_replay_changes_no_answer(study, store, level):
    def answer():
        levels = rows(store, "select distinct files['system'], solved from trajectories order by all")
        return levels, connect(store).sql("from attribution(['system']) order by all").fetchall()

    Path("copy").mkdir()
    for name in ("new.md", "copy/new.md", "other.md"):
        Path(name).write_text("Be kind.")
    run(study, store)
    Path("new.md").write_text("Be brief.")
    run(study, store)
    before = answer()
    assert ("new.md", False) in before[0]
    [episode, *_] = store.read("components['system'] = 'Be plain.'")
    replay(store, episode.trajectory_id, set={"system": level}, study=study)
    assert answer() == before
