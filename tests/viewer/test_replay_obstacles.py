"""The replay command and an episode's page give the same reason why there is no replay."""

from pathlib import Path

import pytest
from mock_server import chunks, serving
from support import episode

from whyloop.analysis.viewer.server import create_app
from whyloop.runners import Study, replay, run
from whyloop.schema import Step
from whyloop.traces import UserError


def assert_both_say(reason, store):
    [stored] = store.read()
    assert reason in create_app(store).test_client().get(f"/episode?id={stored.trajectory_id}").text
    with pytest.raises(UserError, match=reason):
        replay(store, stored.trajectory_id)


def test_an_episode_that_was_brought_in(store):
    store.write([episode(steps=[Step(action="go")])])
    assert_both_say("not played by", store)


def test_a_file_that_has_changed(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("id,input,gold\nsum,What is 2 + 2?,4\n")
    with serving(lambda body: chunks("4")) as server:
        run(Study(env="qa", data="tasks.csv", models=server.chat), store)
        Path("tasks.csv").write_text("id,input,gold\nsum,What is 2 + 3?,5\n")
        assert_both_say("tasks.csv has changed since it was played", store)
