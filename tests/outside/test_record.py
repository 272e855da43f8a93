"""The store answers what it has been asked before, and arms that part are played together."""

import itertools
import json
import random
import time
from pathlib import Path

import pytest
from desk import Desk, call
from mock_server import chunks, completion, refusal, serving
from outside.projects import commit
from providers import output_text, response
from support import command, rows

from whyloop.analysis import attribute, cost_estimate
from whyloop.runners import Study, run, switches
from whyloop.runners.boundary.record import Record, Tape
from whyloop.runners.messages import HttpRequest, Request, changed
from whyloop.traces import Store, redact_traces
from whyloop.traces.wire.formats import wire_at

PRICES = {"m": {"input": 1000, "output": 0}}
TASKS = 6
world = {}


def numbered(**fields):
    """A model that never says the same twice."""
    numbers = itertools.count()
    return lambda body: completion(f"reply {next(numbers)}") | fields


def ask(task, client, *messages, **fields):
    said = [{"role": "user", "content": each} for each in messages]
    return (
        client.chat.completions.create(model=task.model, messages=said, **fields).choices[0].message.content
    )


@switches(version=["old", "same", "new", "newer", "new again", "new and more"])
def four_steps(task, components, client):
    """From its third request on, `new` differs on the first two tasks, and `newer` on the next two."""
    version, said = components["version"], [task.input]
    for step in range(4):
        if step == 2 and version.split()[0] == {"0": "new", "1": "new", "2": "newer", "3": "newer"}.get(
            task.id[1:]
        ):
            said.append("changed")
        if step == 3 and version == "new and more" and task.id == "t0":
            said.append("changed more")
        said.append(ask(task, client, *said))
    return said[-1]


class Gate:
    def __init__(self, server, store, agent=four_steps, **fields):
        self.server, self.store = server, store
        self.study = Study(env=Desk(tasks=TASKS), agent=agent, models=server.chat, prices=PRICES, **fields)

    def play(self, *versions, **fields):
        """Return the calls that it took."""
        before = len(self.server.requests)
        self.progress = run(self.study.updated(vary={"version": list(versions)}, **fields), self.store)
        assert not (self.progress.remaining or self.progress.errors) or "max_cost" in fields
        return len(self.server.requests) - before

    def answers(self, version):
        query = f"select task_id, answer from trajectories where components['version'] = '{version}'"
        return dict(rows(self.store, query))

    def parted(self, one, other):
        first, second = self.answers(one), self.answers(other)
        return sorted(task for task in first if first[task] != second[task])


@pytest.fixture
def gate(store):
    with serving(numbered()) as server:
        gate = Gate(server, store)
        assert gate.play("old") == 4 * TASKS
        yield gate


def test_a_change_that_asks_the_same_costs_one_call_and_keeps_its_metrics(gate):
    assert (gate.play("old", "same"), gate.progress.spent_usd) == (1, 1)
    assert gate.parted("old", "same") == []
    totals = (
        "select distinct prompt_tokens, cost_usd, count(*) over (partition by replies_hash) from trajectories"
    )
    assert rows(gate.store, totals) == [(4000, 4, 2)]
    assert rows(gate.store, "select count(*) from attempts where shared") == [(4 * TASKS,)]
    assert gate.play("old", "same") == 0


def test_both_tails_are_played_afresh_from_the_fork(gate):
    before = gate.answers("old")
    assert gate.play("old", "new") == 1 + 2 * 2 * 2
    assert (gate.progress.played, gate.progress.stored_before) == (TASKS + 2, TASKS - 2)
    assert gate.parted("old", "new") == ["t0", "t1"]
    assert sorted(task for task, answer in gate.answers("old").items() if answer != before[task]) == [
        "t0",
        "t1",
    ]
    together = "select count(distinct comparison), count(*) from trajectories where comparison is not null"
    assert rows(gate.store, together) == [(1, 4)]


def test_a_comparison_keeps_its_tails_whatever_is_played_in_between(gate):
    gate.play("old", "new")
    first = gate.answers("old"), gate.answers("new")
    assert gate.play("old", "newer") == 9
    assert gate.parted("old", "newer") == ["t2", "t3"]
    assert gate.play("new", "old") == 0
    assert (gate.answers("old"), gate.answers("new")) == first


def test_a_study_keeps_its_answer_when_another_plays_one_of_its_arms_again(gate):
    query = "select episode_key, answer from trajectories order by 1"
    gate.play("old", "new", name="first")
    before = rows(gate.store, query, study="first")
    gate.play("old", "newer", name="second")
    assert rows(gate.store, query, study="first") == before


def test_an_arm_that_asks_what_an_earlier_one_did_cannot_reroll_its_gate(gate):
    gate.play("old", "new")
    first = gate.answers("old"), gate.answers("new")
    assert gate.play("old", "new again") == 1
    assert (gate.answers("old"), gate.answers("new again")) == first
    assert gate.play("old", "new again") == 0


def test_one_failed_request_cannot_reroll_a_gate(store):
    model, failures = numbered(), []

    @switches(version=["old", "new", "new again"])
    def agent(task, components, client):
        return four_steps(task, components, client.with_options(max_retries=0))

    with serving(lambda body: failures.pop() if failures else model(body)) as server:
        gate = Gate(server, store, agent, limit=3)
        gate.play("old", "new")
        first = gate.answers("old"), gate.answers("new")
        failures.append(refusal(503, "Busy."))
        assert gate.play("old", "new again") == 2
    assert (gate.answers("old"), gate.answers("new again")) == first


def test_data_that_changed_since_the_base_was_recorded_is_not_blamed_on_an_arm(store, caplog):
    @switches(version=["old", "same"])
    def agent(task, components, client):
        ask(task, client, task.input)
        return world["database"][task.id]

    world["database"] = {"t0": "done", "t1": "wrong", "t2": "done"}
    with serving(numbered()) as server:
        gate = Gate(server, store, agent, limit=3)
        gate.play("old")
        world["database"]["t0"] = "wrong"
        assert gate.play("old", "same") == 1
        assert (gate.play("old", "same"), gate.progress.played) == (0, 0)
    assert gate.answers("old") == gate.answers("same") == world["database"]
    assert "On the task t0, the same code went another way" in caplog.text


@pytest.mark.parametrize(("n_checked", "n_calls"), [(1, 1 + 1), (3, 1 + 4 + 3)])
def test_a_step_that_most_episodes_gain_at_the_end_is_not_compared_with_old_answers(
    store, n_checked, n_calls
):
    @switches(version=["old", "checking", "checking again"])
    def agent(task, components, client):
        answer = ask(task, client, task.input)
        is_checked = components["version"] != "old" and int(task.id[1:]) < n_checked
        return ask(task, client, task.input, answer, "Are you sure?") if is_checked else answer

    said = ["done"]
    with serving(lambda body: completion(said[0])) as server:
        gate = Gate(server, store, agent, limit=4)
        gate.play("old")
        said[0] = "drifted"
        assert gate.play("old", "checking") == n_calls
        assert (gate.play("old", "checking"), gate.play("old", "checking again")) == (0, 1)
    if n_checked == 3:
        assert set(gate.answers("old").values()) == set(gate.answers("checking").values()) == {"drifted"}


def test_the_estimate_covers_the_stored_arm_and_is_no_reason_to_ask(gate):
    study = gate.study.updated(vary={"version": ["old", "same"]})
    progress = run(study, gate.store, estimate=cost_estimate, approve=lambda: pytest.fail("It asked."))
    assert (progress.estimate.usd, progress.estimate.is_ceiling) == (2 * 4 * TASKS, True)
    assert progress.spent_usd == 1


@pytest.mark.slow
def test_arms_that_share_nothing_are_not_said_to_be_affected(gate):
    assert gate.play("old", "same", share=False) == 2 * 4 * TASKS
    assert attribute(gate.store).select("n_affected, basis").fetchall() == [(None, "controlled")]


def test_an_arm_that_differs_anywhere_gets_all_its_own_tails(gate):
    gate.play("old", "new")
    assert gate.play("old", "new and more") == 9
    assert gate.parted("new", "new and more") == ["t0", "t1"]


def test_arms_that_were_played_apart_are_played_together_once_they_are_compared(gate):
    assert gate.play("new") == 1 + 2 * 2
    assert gate.play("old", "new") == 1 + 2 * 2 * 2
    assert gate.play("old", "new") == 0


def test_a_stored_tail_stands_in_for_a_pinned_model(gate):
    assert gate.play("old", "new", set={"pinned": "on"}) == 1 + 2 * 2
    assert gate.progress.stored_before == TASKS


def test_a_comparison_that_was_stopped_plays_only_what_is_missing(gate):
    assert gate.play("old", "new", max_cost=4, concurrency=1) <= 4
    assert gate.progress.remaining
    paid = len(gate.server.requests)
    gate.play("old", "new")
    assert len(gate.server.requests) == 4 * TASKS + 2 + 8 > paid
    assert gate.parted("old", "new") == ["t0", "t1"]


@pytest.mark.parametrize("fields", [{"share": False}, {"tags": {"index": "2"}}, {"seed": 1}])
def test_no_stored_reply_answers_when_asked_afresh_or_under_other_tags(gate, fields):
    gate.play("same", **fields)
    assert len(gate.parted("old", "same")) == TASKS


def test_no_stored_reply_answers_once_the_server_names_another_model(store):
    fields = {"system_fingerprint": "one"}
    model = numbered()
    with serving(lambda body: model(body) | fields) as server:
        gate = Gate(server, store)
        gate.play("old")
        before = gate.answers("old")
        fields["system_fingerprint"] = "two"
        assert gate.play("old", "same") == 1 + 4 * TASKS
    assert gate.parted("old", "same") == []
    assert not before.items() & gate.answers("old").items()


def test_a_server_with_several_fingerprints_parts_no_arms(store):
    model, luck = numbered(), random.Random(0)
    with serving(lambda body: model(body) | {"system_fingerprint": luck.choice("ab")}) as server:
        gate = Gate(server, store)
        gate.play("old")
        gate.play("old", "same")
    assert gate.parted("old", "same") == []


@switches(version=["old", "same"])
def voting(task, components, client):
    def vote():
        stream = client.chat.completions.create(
            model=task.model, messages=[{"role": "user", "content": "?"}], stream=True, user=str(time.time())
        )
        return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)

    return " ".join(vote() for _ in range(3))


def test_the_nth_identical_request_matches_the_nth_and_a_failed_one_does_not_count(store):
    numbers = itertools.count()

    def answer(body):
        return refusal(503, "Busy.") if (number := next(numbers)) == 1 else chunks(str(number))

    with serving(answer) as server:
        gate = Gate(server, store, voting, limit=1, samples=2)
        assert gate.play("old") == 7
        assert gate.play("old", "same") == 1
    votes = rows(store, "select sample, list(distinct answer) from trajectories group by all order by 1")
    assert [len(answers) for _, answers in votes] == [1, 1]
    assert len({vote for _, [answer] in votes for vote in answer.split()}) == 6


def test_a_crash_is_not_erased_by_an_arm_that_asks_the_same(store):
    @switches(version=["old", "same"])
    def agent(task, components, client):
        return 1 / (int(ask(task, client, task.input).split()[1]) % 2) and "done"

    with serving(numbered()) as server:
        gate = Gate(server, store, agent)
        gate.play("old")
        assert gate.play("old", "same") == 1
    crashes = "select count(*) from trajectories where end_reason = 'crashed' group by arm_id"
    assert rows(store, crashes) == [(TASKS // 2,)] * 2


def test_a_redacted_reply_answers_nothing_and_leaves_no_stream_behind(store):
    with serving(lambda body: chunks("the key is hunter", "2-hunter2")) as server:
        gate = Gate(server, store, voting, limit=1)
        gate.play("old")
        redact_traces(store, secrets=["hunter2-hunter2"])
        assert rows(store, "select count(replies) from _file_trajectories") == [(0,)]
        assert gate.play("same") == 3
    assert gate.answers("same")["t0"].startswith("the key is hunter2-hunter2")


def test_an_episode_that_leans_on_the_servers_state_lends_no_reply(store):
    @switches(version=["old", "same"])
    def agent(task, components, client):
        first = client.responses.create(model=task.model, input="?")
        return client.responses.create(model=task.model, input="!", previous_response_id=first.id).output_text

    with serving(lambda body: response(output_text("done")) | {"id": f"resp_{time.time_ns()}"}) as server:
        study = Study(env=Desk(), agent=agent, models=f"openai-responses:m@{server.url}")
        for version in ("old", "same"):
            run(study.updated(set={"version": version}), store)
    assert len(server.requests) == 4


@switches(version=["old", "flaky"])
def flaky(task, components, client):
    first = ask(task, client, task.input)
    has_failed = components["version"] == "flaky" and world["luck"].random() < 0.5
    ask(task, client, task.input, first, "The tool failed." if has_failed else "The tool worked.")
    return "failed" if has_failed else "done"


@pytest.mark.slow
def test_a_fault_that_comes_by_chance_is_counted_at_its_rate(store, caplog):
    """If only the episodes that differed in their rehearsal were played again, a quarter would fail."""
    world["luck"] = random.Random(0)
    with serving(numbered()) as server:
        gate = Gate(server, store, flaky, samples=16, concurrency=1)
        gate.play("old")
        gate.play("old", "flaky")
        assert (gate.progress.played, gate.progress.stored_before) == (32 * TASKS, 0)
        assert gate.play("old", "flaky") == 0
    [(rate,)] = rows(store, "select avg(solved::int) from trajectories where components['version'] = 'flaky'")
    assert 0.38 < rate < 0.62
    # The place is named only if luck has the fault come again when it is looked for.
    assert "asks differently twice" in caplog.text or "the same code went another way" in caplog.text


def test_a_timestamp_is_pointed_out(store, caplog):
    @switches(version=["old", "same"])
    def agent(task, components, client):
        return ask(task, client, task.input, ask(task, client, task.input), f"It is now {time.time_ns()}.")

    with serving(numbered()) as server:
        gate = Gate(server, store, agent, limit=2)
        gate.play("old")
        assert gate.play("old", "same") == 1 + 2 * 2
    assert "In request 2, messages[2].content had 'It is now 1" in caplog.text


def test_a_simulated_user_is_part_of_the_record(store, tmp_path):
    @switches(version=["old", "same"])
    def agent(task, components, client):
        return ask(task, client, task.input)

    (tmp_path / "tasks.csv").write_text("input,gold,goal\nHello,done,Get a refund\n")
    numbers, model = itertools.count(), numbered()

    def user(body):
        return chunks(json.dumps({"done": False, "message": f"Please {next(numbers)}"}))

    with serving(model) as server, serving(user) as users:
        fields = {"env": "qa", "data": tmp_path / "tasks.csv", "users": [users.chat], "user_turns": 2}
        study = Study(agent=agent, models=server.chat, **fields)
        run(study.updated(set={"version": "old"}), store)
        run(study.updated(vary={"version": ["old", "same"]}), store)
    assert len(server.requests) == 3 + 1
    assert rows(store, "select count(*), count(distinct replies_hash) from trajectories") == [(2, 1)]


def test_our_own_loop_pays_only_from_the_fork_too(store):
    def answer(body):
        return chunks("done" if len(body["messages"]) > 6 else call("write", text=f"{time.time_ns()}"))

    with serving(answer) as server:
        study = Study(env=Desk(), models=server.chat, set={"native_tools": "off"})
        run(study, store)
        whole = len(server.requests)
        run(study.updated(vary={"window": ["all", "1"]}), store)
    assert (whole, len(server.requests) - whole) == (4, 1 + 2 * 2)


@pytest.mark.slow
def test_a_workspaces_path_makes_no_difference(program, store):
    agent = program("""
first = chat(f"I am in {os.getcwd()}.")
chat("Go on.", first)
print("done" if first["content"] == f"Read {os.getcwd()}/notes." else first["content"])
""")
    Path("tasks.csv").write_text("input,gold\na,done\nb,done\n")

    def answer(body):
        return completion(f"Read {body['messages'][0]['content'][8:-1]}/notes.")

    with serving(answer) as server:
        flags = ["qa", "--data", "tasks.csv", "--agent", agent, "--model", server.chat, "--store", store.path]
        command("runners", "run", *flags)
        Path("agent.py").write_text(Path("agent.py").read_text() + "# A comment.\n")
        command("runners", "run", *flags)
    assert len(server.requests) == 4 + 1
    assert [each.solved for each in Store(store.path).read()] == [True] * 4


TEN_STEPS = """
said = [sys.stdin.read()]
for step in range(10):
    if step == 5 and int(said[0]) % 10 == 0:
        said.append("The tool's result.")
    said.append(chat(*said)["content"])
print(said[-1].split()[0])
"""


@pytest.mark.slow
def test_a_commit_costs_one_call_for_a_comment_and_under_a_fourteenth_for_a_tenth(program, store):
    luck, n_tasks = random.Random(0), 10
    Path("tasks.csv").write_text("input,gold\n" + "".join(f"{n},yes\n" for n in range(n_tasks)))
    with serving(lambda body: completion(f"{luck.choice(['yes', 'no'])} {luck.random()}")) as server:

        def calls(source, *options):
            agent, before = program(source), len(server.requests)
            commit("Change the agent")
            flags = ["--data", "tasks.csv", "--agent", agent, "--model", server.chat, "--store", store.path]
            command("runners", "run", "qa", *flags, *options)
            return len(server.requests) - before

        whole = calls(TEN_STEPS)
        assert whole == 10 * n_tasks
        assert calls(TEN_STEPS + "# A comment.\n", "--vary", "commit=HEAD~1,HEAD") == 1
        touching = calls(TEN_STEPS.replace("result", "new result"), "--vary", "commit=HEAD~2,HEAD")
    assert touching == 1 + 2 * 5 < 2 * whole / 14


def test_a_repeat_is_played_though_its_group_needed_only_a_rehearsal(gate):
    assert gate.play("old", "same", aa=True) >= 4 * TASKS
    assert rows(gate.store, "select count(*) from repeats") == [(TASKS,)]


def test_a_request_has_the_text_that_stored_replies_were_keyed_by():
    body = {"model": "m", "user": "u", "messages": [{"role": "user", "content": "é"}], "temperature": 1}
    tape, wire = Tape(Record()), wire_at("/v1/chat/completions")
    for asked in (body, body | {"model": "other", "temperature": 1.0}, body | {"messages": []}):
        read = {name: asked[name] for name in ("messages", "model", "temperature")}
        text = tape.as_asked(Request(http=HttpRequest(wire, asked, {"openai-beta": "b"}, "q=1")))
        assert text == json.dumps([wire.format, "q=1", [None, "b"], read])
    own = Request(prompt="a")
    assert tape.as_asked(own) == json.dumps(own.as_json())
    assert json.loads(tape.as_asked(changed(own, prompt="b")))["prompt"] == "b"
