"""An agent's time is its own work and its generating. Queues and a failing server never fail it."""

import json
import threading
import time
import urllib.error
import urllib.request
from collections import Counter

import pytest
from desk import Desk
from mock_server import chunks, completion, in_turn, refusal, serving

from whyloop.runners import Study, replay, run
from whyloop.runners.boundary import supervisor


def ask(task, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": task.input}], **fields}
    with urllib.request.urlopen(f"{task.base_url}/chat/completions", json.dumps(body).encode()) as response:
        response.read()


def four_calls(task, components, client):
    for number in range(4):
        ask(task, messages=[{"role": "user", "content": f"{task.input}, part {number}"}])
    return "done"


def persistent(pause_s):
    def agent(task, components, client):
        while True:
            try:
                return ask(task) or "done"
            except urllib.error.HTTPError as error:
                if error.code == 410:
                    raise
                time.sleep(pause_s)

    return agent


def played(store, answer, agent, tasks=1, **fields):
    with serving(answer) as server:
        server.socket.listen(64)
        run(Study(env=Desk(tasks=tasks), agent=agent, models=server.chat, **fields), store)
    return Counter((each.end_reason, each.solved) for each in store.read()), len(server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("loading_s", [0, 1.5])
def test_sixteen_at_a_server_with_one_slot_end_as_one_alone_does(store, loading_s):
    slot, delays = threading.Lock(), in_turn(loading_s + 0.1, 0.1)

    def answer(body):
        with slot:
            time.sleep(delays(body))
        return completion("done")

    assert played(store, answer, four_calls, 16, time_limit=4)[0] == {("finished", True): 16}


@pytest.mark.slow
def test_a_quick_agent_is_not_charged_for_the_slow_one_ahead_of_it_nor_is_its_replay(store):
    slot, has_begun = threading.Lock(), threading.Event()

    def answer(body):
        with slot:
            if body["messages"][0]["content"] == "Task 0, part 0":
                has_begun.set()
                time.sleep(6)
                return completion("done") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 5000}}
            time.sleep(0.2)
        return completion("done")

    def agent(task, components, client):
        has_begun.wait(60 if task.id == "t1" else 0)
        return four_calls(task, components, client)

    with serving(answer) as server:
        run(study := Study(env=Desk(tasks=2), agent=agent, models=server.chat, time_limit=4), store)
        episodes = {each.task.task_id: each for each in store.read()}
        again = replay(store, episodes["t1"].trajectory_id, step=2, study=study, allow_side_effects=True)
    assert [each.end_reason for each in (episodes["t0"], episodes["t1"], again)] == [
        "budget",
        "finished",
        "finished",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 16])
def test_generating_counts_however_many_play_at_once(store, tasks):
    def answer(body):
        time.sleep(0.4)
        return completion("done")

    assert played(store, answer, four_calls, tasks, time_limit=1)[0] == {("budget", False): tasks}


@pytest.mark.slow
def test_a_stream_that_runs_on_is_cut_off_and_kept_and_does_not_stop_a_run_with_a_cost_limit(store):
    def answer(body):
        while True:
            yield chunks("do")[0]
            time.sleep(0.05)

    money = {"prices": {"m": {"input": 1, "output": 1}}, "max_cost": 1}
    endings, _ = played(store, answer, lambda task, *_: ask(task, stream=True), time_limit=2, **money)
    assert endings == {("budget", False): 1}
    assert store.read()[0].steps[-1].action.startswith("dodo")


@pytest.mark.slow
@pytest.mark.parametrize("pieces", [0, 1])
def test_a_server_that_stalls_is_an_error(store, pieces):
    released = threading.Event()

    def answer(body):
        yield from chunks("do")[:pieces]
        released.wait(60)

    def agent(task, components, client):
        ask(task, stream=True)

    endings, _ = played(store, answer, agent, time_limit=2, set={"timeout": 3})
    released.set()
    assert endings == {("error", None): 1}


@pytest.mark.slow
def test_waiting_out_a_rate_limit_takes_neither_time_nor_requests(store):
    answer = in_turn(*[refusal(429, "Slow down.")] * 8, completion("done"))
    assert played(store, answer, persistent(0.5), time_limit=3, max_requests=1)[0] == {("finished", True): 1}


@pytest.mark.parametrize("pause_s", [0, pytest.param(5, marks=pytest.mark.slow)])
def test_an_agent_that_waits_or_tries_for_ever_at_a_rate_limit_is_an_error(store, monkeypatch, pause_s):
    monkeypatch.setattr(supervisor, "_MOST_FAILURES_IN_A_ROW", 5)
    answer = in_turn(refusal(429, "Slow down."))
    assert played(store, answer, persistent(pause_s), time_limit=2)[0] == {("error", None): 1}


@pytest.mark.parametrize(("given", "cap"), [(3, 3), pytest.param(None, 500, marks=pytest.mark.slow)])
def test_an_episode_has_a_cap_on_requests(store, given, cap):
    def endless(task, components, client):
        while True:
            ask(task)

    endings, n_requests = played(store, in_turn(completion("done")), endless, max_requests=given)
    assert (endings, n_requests) == ({("step_limit", False): 1}, cap)
    assert store.read()[0].arm.components.get("max_requests") == (given and str(given))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("concurrency", "excuse", "ending"),
    [(2, None, ("error", None)), (2, "No reply.", ("error", None)), (1, None, ("crashed", False))],
)
def test_an_agent_that_hangs_up_behind_another_episode_has_no_score(store, concurrency, excuse, ending):
    has_asked, has_hung_up = threading.Event(), threading.Event()

    def answer(body):
        is_second = body["messages"][0]["content"] == "Task 1"
        has_asked.set()
        if is_second or concurrency > 1:
            has_hung_up.wait(60)
        return completion("done")

    def agent(task, components, client):
        if task.id == "t0":
            return ask(task) or "done"
        has_asked.wait(60)
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": task.input}]}).encode()
        try:
            urllib.request.urlopen(f"{task.base_url}/chat/completions", body, timeout=1.5)
        except TimeoutError:
            if not excuse:
                raise
        finally:
            threading.Timer(0.5, has_hung_up.set).start()
        return excuse

    assert played(store, answer, agent, 2, concurrency=concurrency)[0] == {("finished", True): 1, ending: 1}
