"""Whose fault a failure is, and what a second run does about it."""

import shutil
import threading
from pathlib import Path

import pytest
from mock_server import completion, in_turn, refusal, serving
from support import rows

from whyloop.runners import Study, run, switches
from whyloop.traces import Store, UserError


def study_of(tmp_path, agent, n_tasks, **fields):
    lines = ["id,input,gold", *(f"t{n},{n},ok" for n in range(n_tasks))]
    (tmp_path / "tasks.csv").write_text("\n".join(lines))
    return Study(env="qa", data=tmp_path / "tasks.csv", agent=agent, **fields)


def endings(store):
    return dict(rows(store, "select end_reason, count(*) from trajectories group by all"))


def test_a_crash_stays_until_it_is_retried_and_then_stays_on_record(store, tmp_path):
    broken = {"t1", "t3"}

    def agent(task, components, client):
        assert task.id not in broken
        return "ok"

    study = study_of(tmp_path, agent, 4)
    first = run(study, store)
    broken.clear()
    second = run(study, store)
    assert [(each.played, each.crashes, each.errors) for each in (first, second)] == [(4, 2, 0), (0, 2, 0)]
    assert endings(store) == {"finished": 2, "crashed": 2}
    assert run(study.updated(retry_crashes=True), store).played == 2
    assert endings(store) == {"finished": 4}
    assert rows(store, "select end_reason from superseded") == [("crashed",)] * 2


@pytest.mark.parametrize("n_tasks", [2, 200])
def test_an_agent_that_cannot_run_at_all_stops_the_run_and_nothing_counts(store, tmp_path, n_tasks):
    missing, started = ["numpy"], []

    def agent(task, components, client):
        started.append(task.id)
        if missing:
            raise ModuleNotFoundError("No module named 'numpy'")
        return "ok"

    study = study_of(tmp_path, agent, n_tasks, vary={"system": ["a", "b"]})
    with pytest.raises(UserError, match=r"counts none of them: .*No module named 'numpy'"):
        run(study, store)
    assert len(started) < 200 and rows(store, "from trajectories where solved is not null") == []
    missing.clear()
    run(study, store)
    assert endings(store) == {"finished": 2 * n_tasks}


def test_an_arm_that_always_crashes_counts_beside_one_that_works(store, tmp_path):
    @switches(broken=[True, False])
    def agent(task, components, client):
        assert not components["broken"]
        return "ok"

    run(study_of(tmp_path, agent, 12, vary={"broken": []}), store)
    assert endings(store) == {"finished": 12, "crashed": 12}


def test_the_last_episode_of_a_resumed_run_is_not_forgiven_its_crash(store, tmp_path):
    def agent(task, components, client):
        assert task.id != "t2"
        return "ok"

    run(study_of(tmp_path, agent, 3, limit=2), store)
    run(study_of(tmp_path, agent, 3), store)
    assert endings(store) == {"finished": 2, "crashed": 1}


AGENT = """
import json, os, sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

def answer(given, url):
    if given == "1":
        raise HTTPError("the agent's own service", 500, "down", None, None)
    if given == "2":
        raise ConnectionError("the agent's own database")
    if given == "3":
        sys.exit(3)
    body = {"model": "m", "messages": [{"role": "user", "content": given}]}
    try:
        urlopen(Request(url + "/chat/completions", json.dumps(body).encode())).read()
    except HTTPError:
        return "My server failed."
    return " ok\\n"

def agent(task, components, client):
    return answer(task.input, task.base_url)

if __name__ == "__main__":
    print(answer(sys.stdin.read(), os.environ["OPENAI_BASE_URL"]))
"""


def test_the_same_agent_scores_the_same_as_a_function_and_as_a_command(program, tmp_path):
    def answer(body):
        return refusal(400, "Not now.") if body["messages"][0]["content"] == "4" else completion("Hello.")

    command = program("")
    Path("agent.py").write_text(AGENT)
    outcomes = []
    with serving(answer) as server:
        for number, agent in enumerate([command, "agent.py:agent"]):
            store = Store(tmp_path / f"store{number}")
            run(study_of(tmp_path, agent, 5, models=server.chat), store)
            outcomes.append(
                rows(store, "select end_reason, answer, solved from trajectories order by task_id")
            )
    expected = [("finished", "ok", True), *[("crashed", None, False)] * 3, ("error", None, None)]
    assert outcomes == [expected, expected]


def test_two_runs_on_one_store_pay_for_each_episode_once(store, tmp_path, caplog):
    has_begun, may_end = threading.Event(), threading.Event()

    def answer(body):
        has_begun.set()
        may_end.wait(60)
        return completion("ok")

    def agent(task, components, client):
        return client.chat.completions.create(model="m", messages=[{"role": "user", "content": task.input}])

    caplog.set_level("INFO", "whyloop")
    with serving(answer) as server:
        study = study_of(tmp_path, agent, 4, models=server.chat)
        runs = [threading.Thread(target=run, args=[each, store]) for each in (study.updated(limit=3), study)]
        runs[0].start()
        has_begun.wait(60)
        runs[1].start()
        while "Waiting for it" not in caplog.text and runs[1].is_alive() and len(server.requests) < 4:
            runs[1].join(0.01)
        may_end.set()
        for each in runs:
            each.join()
    assert (len(server.requests), endings(store)) == (4, {"finished": 4})
    assert list(store.path.glob("runs/.*.*")) == []


def test_a_run_pays_for_nothing_that_its_disk_has_no_room_for(store, tmp_path, monkeypatch):
    usage, room = shutil.disk_usage(tmp_path), [0]

    def agent(task, components, client):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": task.input}])
        room[0] -= 1
        return "ok"

    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=(room[0] > 0) << 30))
    with serving(in_turn(completion("ok"))) as server:
        study = study_of(tmp_path, agent, 9, models=server.chat, concurrency=1)
        for room[0], n_paid in [(0, 0), (3, 3), (0, 3)]:
            with pytest.raises(UserError, match="has only 0 kB left"):
                run(study, store)
            assert len(server.requests) in (n_paid, n_paid + bool(n_paid))  # One may have been in flight.
        assert endings(store)["finished"] == 3
