"""Servers that never finish, signals, and results and histories that grow."""

import itertools
import json
import signal
import subprocess
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mock_server import chunks, completion, native, serving
from support import BIN, rows

from whyloop.runners import Scripted, Study, Tools, run
from whyloop.schema.request_log import RequestLog

CASE = {"id": "t", "utterance": "Read it.", "expected": [{"name": "get_page"}]}
CALL = '<tool_call>{"name": "get_page", "arguments": {}}</tool_call>'


@pytest.fixture
def tasks(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("input,gold\nOne?,1\nTwo?,2\n")
    return path


def asking(task, components, client):
    said = [{"role": "user", "content": task.input}]
    return str(
        [*client.with_options(max_retries=0).chat.completions.create(model="m", messages=said, stream=True)]
    )


def slowly(event):
    while True:
        time.sleep(0.02)
        yield event


@pytest.mark.parametrize("agent", [None, asking])
@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (lambda: itertools.repeat(chunks("x" * 100_000)[0]), "grew past"),
        (lambda: slowly(chunks("x")[0]), "reply_timeout"),
        (lambda: slowly({"type": "ping", "choices": []}), "reply_timeout"),
    ],
)
def test_a_reply_that_never_ends_is_the_servers_error(store, tasks, monkeypatch, agent, stream, words):
    monkeypatch.setattr("whyloop.runners.models.served.connection.MOST_BYTES", 1 << 20)
    with serving(lambda _: stream()) as server:
        limit = {"reply_timeout": 0.3 if "timeout" in words else 60}
        run(Study(env="qa", data=tasks, models=[server.chat], agent=agent, set=limit, limit=1), store)
    [(reason, error)] = rows(store, "select end_reason, error from trajectories")
    assert reason == "error" and words in error


def test_a_quiet_run_says_what_it_waits_for(store, monkeypatch, caplog):
    def get_page() -> str:
        """Read it."""
        for _ in range(1000):
            if "Waiting for the tool get_page" in caplog.text:
                return "Told."
            time.sleep(0.01)
        return "Never told."

    monkeypatch.setattr("whyloop.runners.waiting.QUIET_S", 0.2)
    caplog.set_level("INFO", "whyloop")
    model = Scripted(lambda request: "Done." if "<tool_response>" in request.prompt else CALL)
    run(Study(env=Tools([get_page], [CASE], scorer=lambda *_: True), models=[model]), store)
    assert rows(store, "select result from tool_calls") == [("Told.",)]


def test_sigterm_keeps_what_is_finished_as_ctrl_c_does(store, tasks):
    asked, released = threading.Event(), threading.Event()

    def answer(body):
        if "Two?" in str(body):
            asked.set()
            released.wait(30)
        return chunks("1")

    with serving(answer) as server:
        words = [
            "run",
            "qa",
            "--data",
            tasks,
            "--model",
            server.chat,
            "--concurrency",
            "1",
            "--store",
            store.path,
        ]
        with subprocess.Popen([BIN / "runners", *words], stderr=subprocess.PIPE, text=True) as process:
            assert asked.wait(60)
            process.send_signal(signal.SIGTERM)
            assert "Run the same command again" in process.communicate(timeout=30)[1]
        released.set()
    assert process.returncode == 130
    assert rows(store, "select input from trajectories where solved") == [("One?",)]


def get_page() -> str:
    """Read it."""
    return "word " * 4000


def test_a_long_result_is_shown_whole_unless_the_arm_cuts_it(store):
    model = Scripted(lambda request: "Done." if "<tool_response>" in request.prompt else CALL)
    run(Study(env=Tools([get_page], [CASE]), models=[model], vary={"max_result": ["all", "100"]}), store)
    whole, cut = sorted(store.read(), key=lambda each: each.acted["max_result"])
    assert get_page().strip() in whole.request(1)["prompt"] and not whole.steps[0].tool_calls[0].is_error
    assert cut.steps[0].shown == get_page()[:100] + "\n[Cut: these are the first 100 of 20000 characters.]"
    assert cut.steps[0].shown in cut.request(1)["prompt"] and cut.steps[0].observation == get_page()


def reading(task, components, client):
    said = [{"role": "user", "content": task.input}, {"role": "assistant", **native("get_page", "{}")}]
    said.append({"role": "tool", "tool_call_id": "c1", "content": task.call("get_page")})
    return client.chat.completions.create(model="m", messages=said).choices[0].message.content


def test_results_are_cut_on_the_wire_too(store):
    with serving(lambda _: completion("Done.")) as server:
        run(
            Study(env=Tools([get_page], [CASE]), agent=reading, models=[server.chat], set={"max_result": 4}),
            store,
        )
    assert server.requests[-1]["messages"][-1]["content"].startswith("word\n[Cut:")


PIECES = st.lists(
    st.sampled_from(["é\n" * 90, "a" * 300, "\x02" + "xyz" * 70, "1,2;", str([*range(99)])]), max_size=8
)


@given(st.lists(PIECES, max_size=6))
def test_any_history_of_requests_is_rebuilt(histories):
    writer, reader = RequestLog(), RequestLog()
    assert [json.loads(reader.apply(writer.edit({"m": each})))["m"] for each in histories] == histories


def test_a_rewritten_prompt_or_a_trimmed_history_is_not_stored_again():
    log, turns = RequestLog(), [str([*range(n, n + 9000, 97)]) for n in range(60)]
    edits = [log.edit({"messages": [f"Step {n}.", *turns[max(0, n - 20) : n]]}) for n in range(60)]
    assert max(map(len, edits)) < 2 * len(turns[-1])
