"""Episodes are paid for once: a release resumes and replays what an earlier one stored.

The first release wrote resumed/store from the studies beside it. A failure here means that arm ids or episode
keys have moved, and that every user would play their studies again.
"""

import runpy
import shutil
import socket
from pathlib import Path

import pytest
from support import ROOT, rows

from whyloop.runners import Study, prompts, replay, run
from whyloop.runners.study import identity
from whyloop.runners.study.identity import REVISIONS
from whyloop.traces import Store

KEPT = Path(__file__).parent / "resumed"
FIRST = {"tool_call.jinja": "first_release/tool_call.jinja"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KEPT, tmp_path / "kept"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A resume needs no server."))
    return Store("store")


@pytest.fixture
def first_wording(monkeypatch):
    """As if the prompt that lists tools had not been changed on purpose."""
    for module, name in [(prompts, "template"), (identity, "_text")]:
        read = getattr(module, name)
        monkeypatch.setattr(module, name, lambda file, read=read: read(FIRST.get(file, file)))


def executions(store):
    return rows(store, "select trajectory_id from _file_trajectories order by all")


@pytest.mark.parametrize("name", sorted(path.name for path in KEPT.glob("*.toml")))
@pytest.mark.usefixtures("first_wording")
def test_a_study_plans_the_same_arms_and_episodes_and_plays_none(store, name, caplog, monkeypatch):
    if name == "served.toml":
        for revision in ("thinking_room", "thoughts_handed_back"):
            monkeypatch.delitem(REVISIONS, revision)
    plans, before = rows(store, "from plans order by all"), executions(store)
    run(Study.load(name), store)
    assert (rows(store, "from plans order by all"), executions(store)) == (plans, before)
    assert "again" not in caplog.text


def test_only_the_arms_that_read_our_list_of_tools_are_played_again_for_its_wording(store, caplog):
    assert [run(Study.load(name), store).played for name in ("agent.toml", "helpdesk.toml", "loop.toml")] == [
        0,
        0,
        5,
    ]
    assert "changed the prompt tool_call.jinja. So 4 stored arms are played again." in caplog.text


@pytest.mark.usefixtures("first_wording")
def test_only_a_model_that_may_think_is_played_again_for_it(store):
    run(Study.load("served.toml"), store)
    versions = "select model, count(distinct arm_id) from _file_arms where backend ^@ 'openai' group by all"
    assert dict(rows(store, versions)) == {"m": 2, "t": 1}


@pytest.mark.usefixtures("first_wording")
def test_a_search_gets_its_episodes_and_its_reflectors_reply_back(store):
    before = executions(store)
    assert len(runpy.run_path("search.py")["search"].tasks("train")) == 1
    assert executions(store) == before


def test_the_stored_graph_study_is_whole(tmp_path):
    store = shutil.copytree(ROOT / "examples" / "results" / "graph", tmp_path / "graph")
    progress = run(Study.load("graph"), store)
    assert (progress.stored_before, progress.played) == (720, 0)


@pytest.mark.parametrize(
    "where",
    [
        "model = 'shop:text_model' and scaffold = 'regenerate=on,scratchpad=on'",
        "model = 'chat' and scaffold = 'regenerate=on,scratchpad=off'",
        "strategy = 'react_then_cot_sc' and scaffold = 'exemplars=1'",
    ],
)
@pytest.mark.usefixtures("first_wording")
def test_an_episode_replays_with_the_same_requests(store, where):
    def told(episode):
        steps = [(step.thought, step.action, step.observation, step.shown) for step in episode.steps]
        return episode.arm.arm_id, steps, episode.request(0), episode.request(1), episode.solved

    [original] = store.read(where)
    assert told(replay(store, original.trajectory_id, step=1)) == told(original)
