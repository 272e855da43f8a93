"""A new edit of requests is one small file, and works for every agent in every format."""

import json
import sys
from urllib.request import Request, urlopen

import pytest
from mock_server import serving
from outside.speaking import respond

from whyloop.runners import Study, run
from whyloop.runners.boundary import edits

REMINDER = """
from dataclasses import replace

from ....schema.messages import Message
from . import Edit


def remind(request, text, targets):
    return replace(request, messages=[*request.messages, Message.of("user", text)])


EDITS = [Edit("reminder", "messages", remind, about="a last word from the user")]
"""

FORMATS = {
    "chat": ("openai", "/chat/completions", "messages", {}),
    "responses": ("openai-responses", "/responses", "input", {}),
    "messages": ("anthropic", "/messages", "messages", {"max_tokens": 9}),
}


@pytest.fixture
def reminder(tmp_path, monkeypatch):
    (tmp_path / "reminder.py").write_text(REMINDER)
    monkeypatch.setattr(edits, "__path__", [*edits.__path__, str(tmp_path)])
    edits.every_edit.cache_clear()
    edits.edit_named.cache_clear()
    yield
    del sys.modules[f"{edits.__name__}.reminder"]
    edits.every_edit.cache_clear()
    edits.edit_named.cache_clear()


@pytest.mark.parametrize("kind", ["loop", "function", "command"])
@pytest.mark.parametrize("wire", FORMATS)
def test_a_new_edit_reaches_the_server(reminder, program, store, tmp_path, kind, wire):
    prefix, path, turns, fields = FORMATS[wire]
    body = {"model": "m", turns: [{"role": "user", "content": "Ask."}], **fields}

    def function(task, components, client):
        urlopen(Request(task.base_url + path, json.dumps(body).encode())).read()
        return "ok"

    def answer(sent):
        # Our own chat completions have max_tokens, by which the mock tells Messages.
        return respond({k: v for k, v in sent.items() if wire != "chat" or k != "max_tokens"}, "ok")

    agents = {
        "loop": None,
        "function": function,
        "command": program(f"post({path!r}, **{body}); print('ok')"),
    }
    (tmp_path / "tasks.csv").write_text("id,input,gold\nt,Ask.,ok\n")
    with serving(answer) as server:
        study = Study(
            env="qa",
            data=tmp_path / "tasks.csv",
            agent=agents[kind],
            models=f"{prefix}:m@{server.url}",
            vary={"reminder": ["unchanged", "Be right."]},
        )
        run(study, store)
    said = sorted(json.dumps(sent[turns][-1]["content"]) for sent in server.requests)
    assert sorted(("Ask." in each, "Be right." in each) for each in said) == [(True, False), (True, True)]
    assert sorted((each.solved, each.acted.get("reminder", False)) for each in store.read()) == [
        (True, False),
        (True, True),
    ]
