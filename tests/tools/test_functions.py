"""The user's own functions as tools."""

import asyncio
import sqlite3
import sys
import threading
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel
from support import rows

from whyloop.runners import Tools
from whyloop.traces import UserError

CASE = {"id": "c", "utterance": "Go.", "answer_contains_any": "done"}


def calls(episode):
    return [call for step in episode.steps for call in step.tool_calls]


class Place(BaseModel):
    city: str


def get_weather(place: Place, unit: Literal["C", "F"] = "C", key: str = "") -> dict:
    """Today's weather."""
    return {"city": place.city, "unit": unit, "has_key": bool(key)}


async def send(user_id: str) -> None:
    await asyncio.sleep(0)


def test_signatures_and_docstrings_describe_the_tools(play):
    env = Tools([partial(get_weather, key="secret"), send], [CASE])
    weather, sending = env.tools
    assert (weather.description, list(weather.properties)) == ("Today's weather.", ["place", "unit"])
    assert (weather.mutates, sending.mutates, sending.ids) == (False, True, ("user_id",))
    episode = play(env, [("get_weather", {"place": {"city": "Oslo"}}), ("send", {"user_id": "u1"})])["c"]
    assert [call.result for call in calls(episode)] == [
        '{"city":"Oslo","unit":"C","has_key":true}',
        '{"ok":true}',
    ]


@pytest.mark.parametrize(("word", "gold"), [({}, 0), ({"side_effects": False}, 1), ({"reads": ["send"]}, 1)])
def test_no_gold_program_acts_on_the_real_world(play, store, word, gold):
    play(Tools([send], [CASE | {"expected": [{"name": "send", "args": {"user_id": "u1"}}]}], **word), [])
    assert rows(store, "select count(*) filter (solved) from controls") == [(gold,)]


def test_a_class_gives_each_episode_its_own_state_on_one_thread(play):
    closed = []

    class Notes:
        def __init__(self):
            self._db = sqlite3.connect(":memory:")
            self._db.execute("create table notes (text)")

        def add(self, text: str) -> int:
            return self._db.execute("insert into notes values (?)", [text]).lastrowid

        def close(self):
            self._db.close()
            closed.append(self)

    env = Tools(Notes, [CASE | {"id": name} for name in "abc"])
    episodes = play(env, [("add", {"text": "x"}), ("add", {"text": "y"})])
    assert [tool.name for tool in env.tools] == ["add"]
    assert [[call.result for call in calls(each)] for each in episodes.values()] == [["1", "2"]] * 3
    assert len(closed) == 1 + 3  # One was made to list the tools.


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda _: sys.exit(3), "SystemExit: 3"),
        (lambda _: {}["k" * 100_000], "KeyError"),
        (lambda _: "x" * 100_000_000, "too large to show"),
        (lambda _: "é" * 3_000_000, "too large to show"),
        (lambda released: released.wait(), "no result in 1 seconds"),
    ],
)
def test_a_broken_tool_costs_one_step(play, fault, words, is_async):
    released = threading.Event()

    def broken():
        return fault(released)

    async def broken_async():
        return fault(released)

    tool = broken_async if is_async else broken
    env = Tools([tool, send], [CASE], tool_timeout=1 if "seconds" in words else 30)
    episode = play(env, [(tool.__name__, {}), ("send", {"user_id": "u1"})])["c"]
    released.set()
    first, second = calls(episode)
    assert first.is_error and words in first.result and len(first.result) <= 8000
    assert not second.is_error and episode.scores[-1].solved


def test_a_scorer_reads_the_case_the_calls_and_the_answer(play):
    def share(case, calls, answer):
        return len(calls) / case["wanted"] if answer == "Done." else 0

    cases = [{"id": wanted, "utterance": "Go.", "wanted": wanted} for wanted in (1, 2)]
    episodes = play(Tools([send], cases, scorer=share), [("send", {"user_id": "u1"})])
    scores = [(score.scorer, score.solved, score.score) for key in "12" for score in episodes[key].scores]
    assert scores == [("share", True, 1), ("share", False, 0.5)]


def test_editing_the_file_of_a_tool_runs_the_episodes_again(play, tmp_path):
    source = f"from whyloop.runners import Tools\nfrom desk_tools import ping\nenv = Tools([ping], [{CASE}])"
    (tmp_path / "helpdesk.py").write_text(source)
    played = []
    for body in ["1", "1", "1 + 1"]:
        (tmp_path / "desk_tools.py").write_text(f"def ping():\n    return {body}\n")
        play("helpdesk:env", [("ping", {})], folder=tmp_path)
        played.append(play.progress.played)
    assert played == [1, 0, 1]


def opaque(lock: threading.Event): ...
def positional(text: str, /): ...


@pytest.mark.parametrize(
    ("tools", "options", "words"),
    [
        ([opaque], {}, "opaque have no JSON schema"),
        ([positional], {}, "positional-only"),
        ([lambda: 1], {}, "not a named function"),
        ([send, send], {}, "Two tools"),
        (Place, {}, "class that takes no arguments"),
        (object(), {}, "All episodes would share this one object"),
        (send, {}, "list of functions"),
        ([send], {"reads": ["sned"]}, "Did you mean 'send'"),
        ([send], {"ids": {"send": ["user"]}}, "Did you mean 'user_id'"),
        ([send], {"scorer": lambda case, calls, answer: None}, "returned None"),
    ],
)
def test_a_mistake_is_named(play, tools, options, words):
    with pytest.raises(UserError, match=words):
        play(Tools(tools, [CASE], **options), [])
