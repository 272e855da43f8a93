"""Replay, blame and `runners record`, for commands."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from desk import Desk
from mock_server import completion, in_turn, refusal, serving
from support import BIN, rows

from whyloop.analysis import connect
from whyloop.runners import Study, blame, replay, run
from whyloop.traces import UserError

READER = """
history = [f"{sys.stdin.read()} in {os.getcwd()}"]
while calls := (reply := chat(*history, temperature=0)).get("tool_calls"):
    text = open(json.loads(calls[0]["function"]["arguments"])["path"]).read()
    history += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": text}]
print(reply["content"])
"""


def reads_twice(body):
    """It says what it read last, unless it is sampled."""
    results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
    if len(results) == 2:
        return completion("done" if body["temperature"] else results[-1])
    path = f"{body['messages'][0]['content'].rpartition(' in ')[2]}/{'ab'[len(results)]}.txt"
    return completion(None, {"name": "read", "arguments": f'{{"path": "{path}"}}'})


@pytest.fixture
def played(program, store):
    """Return a function that plays an episode, and then one that replays it."""
    Path("work").mkdir()
    for name in "ab":
        Path(f"work/{name}.txt").write_text(f"text of {name}")

    def play(**settings):
        settings = settings or {"folder": "work", "in_place": True}
        study = Study(env=Desk(), agent=program(READER), models=server.chat, set=settings)
        run(study, store)
        server.requests.clear()
        return store.read()[0].trajectory_id, {"study": study, "allow_side_effects": True}

    with serving(reads_twice) as server:
        play.server = server
        yield play


def test_a_replay_goes_live_at_its_step_in_a_new_copy_and_only_then_with_the_change(played, store):
    episode, given = played(folder="work")
    again = replay(store, episode, step=2, set={"request.temperature": 1}, **given)
    assert [step.attempts[0].shared for step in again.steps[1:]] == [True, False, False]
    assert [again.request(step)["temperature"] for step in (1, 2, 3)] == [0, 1, 1]
    assert (again.solved, len(played.server.requests)) == (True, 2)
    other = replay(store, episode, step=2, action="done", **given)
    assert (other.solved, other.n_steps, len(played.server.requests)) == (True, 2, 2)


def test_a_replay_may_show_more_of_a_result_than_the_original_did(played, store):
    episode, given = played(folder="work", max_result=4)
    assert replay(store, episode, step=3, set={"max_result": "all"}, **given).answer == "text of b"


@pytest.mark.parametrize("step", [2, 3])
def test_a_replay_says_where_the_agent_asks_something_else_and_stores_nothing(played, store, step):
    episode, given = played()
    Path("work/a.txt").write_text("text of another")
    with pytest.raises(
        UserError, match=r"at step 2 .* message 2 \(tool\), 'text of a' is now 'text of another'"
    ):
        replay(store, episode, step=step, **given)
    assert (played.server.requests, rows(store, "select count(*) from replays")) == ([], [(0,)])


def test_a_replay_needs_leave_to_run_the_agents_tools_again(played, store):
    episode, given = played()
    with pytest.raises(UserError, match="--allow-side-effects"):
        replay(store, episode, study=given["study"])
    with pytest.raises(UserError, match="--observation cannot act"):
        replay(store, episode, step=1, observation="?", **given)


def test_blame_samples_an_agent_that_is_greedy(played, store):
    episode, given = played()
    blame(store, episode, replays=1, **given)
    assert connect(store).sql("select step, n_flipped from blame").fetchall() == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("reply", "code", "end_reason"),
    [(completion("Hello."), 0, "finished"), (refusal(500, "Down, sk-the-real-key."), 1, "error")],
)
def test_any_program_is_recorded_with_its_own_model_output_and_exit_code(
    program, store, reply, code, end_reason
):
    words = shlex.split(program("print(os.environ['OPENAI_API_KEY']); print(chat(input())['content'])")[4:])
    with serving(in_turn(reply)) as server:
        variables = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-the-real-key"}
        flags = ["record", "--store", store.path, "--task", "greet", "--", *words]
        done = subprocess.run(
            [BIN / "runners", *flags], env=variables, input="Hi.", text=True, capture_output=True
        )
    [episode] = store.read()
    assert (done.returncode, done.stdout.split()) == (code, ["whyloop", "Hello."][: 2 - code])
    assert (episode.end_reason, episode.arm.model, episode.task.input) == (end_reason, "own", "Hi.")
    assert server.headers[0]["authorization"] == "Bearer sk-the-real-key"
    assert "sk-the-real-key" not in episode.model_dump_json()
