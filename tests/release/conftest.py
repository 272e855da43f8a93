"""What a reader of the manual has at hand."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from mock_server import chunks, serving
from release.reader import Reader, shell
from support import BIN

from whyloop.traces import Store

# Read before the tests' own cache is set. `make demo` leaves the graph policies here, which saves a minute.
TRAINED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "whyloop", "policies")


@pytest.fixture(scope="module")
def _surroundings(tmp_path_factory):
    cache = Path(os.environ["XDG_CACHE_HOME"], "whyloop", "policies")
    cache.mkdir(parents=True, exist_ok=True)
    for policy in TRAINED.glob("*-steps1500.pt"):
        shutil.copy(policy, cache)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(BIN), prepend=os.pathsep)
        patch.setenv("COLUMNS", "100")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "reader")
            patch.setenv(f"GIT_{role}_EMAIL", "reader@example.org")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def server(monkeypatch):
    """It stands in for OpenAI too. `server.say` gives a request's reply, as a text or as a whole message."""

    def answer(body):
        said = server.say(body)
        if body.get("stream"):
            return chunks(said)
        message = said if isinstance(said, dict) else {"role": "assistant", "content": said}
        usage = {"prompt_tokens": len(str(body["messages"])) // 4, "completion_tokens": 9}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"model": "served", "choices": [choice], "usage": usage}

    with serving(answer) as server:
        server.say = lambda body: "Done."
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


@pytest.fixture
def reader(_surroundings, page, server, tmp_path, monkeypatch):
    """The reader starts in a folder that has a clone's examples."""
    shutil.copytree(page.root / "examples", tmp_path / "whyloop" / "examples")
    monkeypatch.chdir(tmp_path / "whyloop")
    monkeypatch.setattr(sys, "path", [*sys.path])
    return Reader(page, server.url)


@pytest.fixture(scope="module")
def _graph_store(_surroundings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    run = f"runners run graph --model tiny:0 --limit 12 --store {folder}"
    shell(f"{run}; {run} --vary scratchpad --vary tools")
    return folder


@pytest.fixture
def graph_store(_graph_store, reader):
    return Store(shutil.copytree(_graph_store, "trace-store"))
