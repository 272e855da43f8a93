import sys
from pathlib import Path

import pytest
from support import rows

from whyloop.analysis import attribute, connect
from whyloop.runners import Reply, Study, replay, run
from whyloop.traces import UserError


@pytest.fixture
def study(model):
    Path("talks.csv").write_text('id,input,gold,Goal,turns\na,one,THREE,Get three.,"two\nthree"\n')
    return Study(env="qa", data="talks.csv", models=[model(str.upper, "agent")], users="script")


def test_our_loop_takes_a_script_turn_by_turn(store, study):
    run(study, store)
    [episode] = store.read()
    said = [(step.source, step.action or step.observation) for step in episode.steps]
    assert said == [
        ("model", "ONE"),
        ("user", "two"),
        ("model", "TWO"),
        ("user", "three"),
        ("model", "THREE"),
    ]
    history = [message["content"] for message in episode.request(4)["messages"][1:]]
    assert history == ["one", "ONE", "two", "TWO", "three"]
    assert (episode.solved, episode.n_steps) == (True, 3)


def test_a_model_plays_the_user_as_a_factor_and_its_tokens_are_its_own(store, study, model):
    def user(wanted):
        def reply(prompt):
            assert "Get three." in prompt
            done = "true" if wanted.upper() in prompt else "false"
            return Reply(f'{{"done": {done}, "message": "{wanted}"}}', prompt_tokens=100, completion_tokens=1)

        return model(reply, wanted)

    run(study.updated(users=[user("two"), user("three")]), store)
    found = rows(
        store, "select components['user'], solved, n_steps, prompt_tokens from trajectories order by 1"
    )
    assert found == [("three", True, 2, None), ("two", False, 2, None)]
    assert attribute(store).select("factor, level, effect, basis").fetchall() == [
        ("user", "three", 1, "controlled")
    ]
    assert connect(store).sql("select sum(prompt_tokens) from other_costs").fetchall()[0] == (400,)


def test_a_user_that_breaks_down_is_no_failure_of_the_agent(store, study, model):
    run(study.updated(users=[model(lambda prompt: "Hm.", "user")]), store)
    assert rows(store, "select end_reason, solved from trajectories") == [("error", None)]


def test_a_replay_hears_the_same_user(store, study, model):
    user = model(lambda prompt: {"done": False, "message": f"turn {len(user.asked)}"}, "user")
    study = study.updated(users=[user], user_turns=2)
    run(study, store)
    [original] = store.read()
    again = replay(store, original.trajectory_id, step=4, action="THREE", study=study)
    assert [step.observation for step in again.steps] == [step.observation for step in original.steps]
    assert (original.solved, again.solved, len(user.asked)) == (False, True, 2)


def shouting(task, components, client):
    return task.messages[-1]["content"].upper()


LAST_WORD = f"cmd:{sys.executable} -S -c 'import sys; print(sys.stdin.read().split()[-1].upper())'"


@pytest.mark.parametrize("agent", [shouting, LAST_WORD])
def test_an_outside_agent_is_started_on_each_turn(store, study, agent):
    run(study.updated(models=[], agent=agent), store)
    [episode] = store.read()
    assert episode.metadata["conversation"] == '["one", "ONE", "two", "TWO", "three", "THREE"]'
    assert episode.solved


@pytest.mark.parametrize(
    ("change", "cause"), [({"data": "tasks.csv"}, "no column turns"), ({"strategies": "cot_sc"}, "one chat")]
)
def test_what_a_user_cannot_take_part_in_is_refused(store, study, change, cause):
    with pytest.raises(UserError, match=cause):
        run(study.updated(**change), store)
