"""The commands that ask a model beside the agent, and say what that cost."""

import pytest
from support import command, episode, rows

from whyloop.cli.traces.rates import View

LABELLER = """
import json
from whyloop.runners import Abilities, Scripted

def model():
    reply = json.dumps({"reason": "It stopped.", "kind": "gave_up"})
    return Scripted(lambda request: reply, "reader", Abilities(text=False))
"""


@pytest.fixture
def label(store, tmp_path):
    store.write([episode("t0", False)])
    (tmp_path / "reader.py").write_text(LABELLER)
    flags = ["--model", "py:reader:model", "--store", store.path]
    return lambda kinds, **more: command("runners", "label", "--kinds", kinds, *flags, cwd=tmp_path, **more)


@pytest.mark.slow
def test_one_word_is_a_kind_and_its_cost_is_shown(label, traces, store):
    label("gave_up")
    assert rows(store, "select kind from labels") == [("gave_up",)]
    shown = traces(store, "rates", "--view", "other_costs").splitlines()
    assert shown[0].split()[:3] == ["asked_as", "model", "n_calls"]
    assert shown[2].split()[:3] == ["labeller", "reader", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kinds", "kinds, new.txt"])
def test_a_file_of_kinds_is_read_whatever_its_name(label, store, tmp_path, name):
    (tmp_path / name).write_text("gave_up: it stopped early\n")
    label(name)
    assert rows(store, "select kind from labels") == [("gave_up",)]


@pytest.mark.slow
def test_a_missing_file_is_no_kind(label):
    assert "kinds.txt" in label("kinds.txt", code=2).stderr


@pytest.mark.parametrize("view", View)
def test_every_view_of_rates_prints_as_a_table(traces, store, play, view):
    store.write(play([1, 0]))
    has_rows = bool(traces(store, "rates", "--view", view, "--format", "json"))
    assert bool(traces(store, "rates", "--view", view)) == has_rows
