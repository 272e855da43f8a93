"""The tools of a real MCP server."""

import importlib.util
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs, rows

from whyloop.traces import UserError

pytestmark = pytest.mark.slow

SERVER = Path(__file__).with_name("server.py")
LIST, TAG = ("list_notes", {}), ("tag", {"note_id": "second"})


def case(name):
    return {"id": name, "utterance": name, "expected": [{"name": TAG[0], "args": TAG[1]}]}


def misbehave(how):
    return "misbehave", {"how": how}


def calls(episode):
    return [call for step in episode.steps for call in step.tool_calls]


@pytest.fixture(autouse=True)
def _installed():
    needs(importlib.util.find_spec("mcp"), "the mcp extra")


@pytest.fixture
def stdio(tmp_path):
    yield shlex.join([sys.executable, str(SERVER), str(tmp_path / "pids")])
    for pid in (tmp_path / "pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.fixture
def http(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [sys.executable, SERVER, tmp_path / "pids", str(listener.fileno())]
        server = subprocess.Popen(arguments, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield url
    server.kill()
    server.wait()


SCRIPTS = {
    "faults": [LIST, misbehave("raise"), misbehave("flood"), TAG],
    "hang": [misbehave("hang"), TAG, misbehave("link")],
    "block": [misbehave("block"), TAG],
    "die": [TAG, misbehave("die")],
}


@pytest.fixture
def data(folder):
    return folder(cases=[case(name) for name in SCRIPTS])


def assert_faults_cost_a_step_each(episode):
    _, raised, flooded, tagged = calls(episode)
    assert raised.is_error and "too large to show" in flooded.result
    assert (tagged.is_error, tagged.invented_id, episode.scores[-1].solved) == (False, False, True)
    assert "list_notes" not in episode.scores[0].feedback  # Its hint makes it no mutation.


def assert_no_verdict(episode):
    assert (episode.end_reason, episode.scores, "MCP server" in episode.error) == ("error", [], True)


def test_a_server_on_stdio_is_fresh_for_each_episode(play, data, folder, store, stdio, monkeypatch):
    monkeypatch.setenv("NOTES_SUFFIX", " tagged")
    folder(tools=[{"name": "misbehave"}, {"name": "tag", "description": "Ours."}, {"name": "list_notes"}])
    settings = {"mcp": stdio, "mcp_env": "NOTES_SUFFIX"}
    episodes = play("tools", SCRIPTS, data=data, set=settings, only=["faults", "die"])
    assert_faults_cost_a_step_each(episodes["faults"])
    assert_no_verdict(episodes["die"])
    assert calls(episodes["faults"])[-1].result == calls(episodes["die"])[0].result == "1 tagged"
    shown = [each.description for each in play.last_request.tools]
    assert shown == ["", "Ours.", "List the notes."]
    assert rows(store, "from controls") == []


def test_a_server_whose_tools_all_only_read_is_shared(play, data, folder, stdio, tmp_path):
    folder(cases=[{"id": name, "utterance": name, "expected": [{"name": LIST[0]}]} for name in "abc"])
    folder(tools=[{"name": "list_notes"}])
    assert len(play("tools", [LIST], data=data, set={"mcp": stdio})) == 3
    assert len((tmp_path / "pids").read_text().split()) == 2  # One lists the tools, and one serves them.


def test_a_server_at_a_url_whose_state_episodes_would_share_is_refused(play, data, http):
    with pytest.raises(UserError, match="tag does not say that it only reads"):
        play("tools", SCRIPTS, data=data, set={"mcp": http})


def test_a_call_that_blocks_the_whole_server_costs_one_step(play, data, stdio):
    episode = play("tools", SCRIPTS, data=data, set={"mcp": stdio, "tool_timeout": 2}, only="block")["block"]
    assert [call.result for call in calls(episode)] == ["The tool gave no result in 2 seconds.", "1"]


def test_a_server_over_http(play, data, http):
    def episode(name, **settings):
        return play("tools", SCRIPTS, data=data, set={"mcp": http, "mcp_fresh": True, **settings}, only=name)[
            name
        ]

    assert_faults_cost_a_step_each(episode("faults"))
    hung, tagged, linked = calls(episode("hang", tool_timeout=2))
    assert linked.result == "notes://first First The first note."
    assert (hung.result, tagged.result) == ("The tool gave no result in 2 seconds.", "2")
    assert_no_verdict(episode("die"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("no-such-program", "No such file"),
        (f"{sys.executable} -c 'import nothing_here'", "No module named"),
        (f"{sys.executable} -c pass ; touch made", "not given to a shell"),
        ("python 'server.py", "quotes"),
    ],
)
def test_a_server_that_cannot_start_is_named(play, folder, tmp_path, line, words):
    with pytest.raises(UserError, match=words):
        play("tools", [], data=folder(cases=[case("a")]), set={"mcp": line, "mcp_dir": tmp_path})
    assert not (tmp_path / "made").exists()
