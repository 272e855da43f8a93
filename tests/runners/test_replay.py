import itertools
from dataclasses import astuple

import pytest
from desk import Desk, Drawer, call, verdicts
from support import ROOT, command, episode, rows

from whyloop.runners import Abilities, Action, Reply, Result, Scripted, Study, blame, replay, rescore, run
from whyloop.schema.messages import CallPart
from whyloop.traces import UserError


def careful(request):
    """It stumbles once, writes, reads, and says `done` only if it has read its note back."""
    history = request.prompt.partition("Task")[2]
    if "<tool_response>" not in history:
        return call("write", text="a") if "rejected" in history else "<tool_call>{"
    if '"read"' not in history:
        return call("read")
    return "done" if "['a']" in history.rpartition("<tool_response>")[2] else "lost"


@pytest.fixture
def played(store):
    def play(env=None, **fields):
        study = Study(env=env or Desk(), models=[Scripted(careful)], **fields)
        run(study, store)
        [original] = store.read()
        return original, lambda step, of=original, **options: replay(
            store, of.trajectory_id, step=step, study=study, **options
        )

    return play


def told(trajectory):
    return [(step.action, step.observation, step.shown) for step in trajectory.steps], verdicts(trajectory)


@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_replay_with_nothing_changed_is_the_same(played, store, step):
    original, again = played()
    same = again(step)
    assert (told(same), same.solved, same.arm) == (told(original), True, original.arm)
    assert same.request(2) == original.request(2)
    assert rows(store, "select (select count(*) from trajectories), count(*) from replays") == [(1, 1)]


def test_a_servers_reply_is_restored_from_its_parts_and_not_read_from_text(store):
    def script(request):
        if request.messages[-1].role == "tool":
            return "done"
        made = CallPart("write", '{"text": "a"}', "c7")
        return Reply(call("jam"), calls=[made], reasoning="A block ends with </think>, I recall.")

    study = Study(env=Desk(), models=[Scripted(script, abilities=Abilities(text=False, native_tools=True))])
    run(study, store)
    [original] = store.read()
    again = replay(store, original.trajectory_id, step=1, study=study)
    assert (told(again), again.steps[0].thought) == (told(original), original.steps[0].thought)
    assert again.request(1) == original.request(1)


def test_a_component_changes_from_its_step_on(played):
    _, again = played()
    changed = again(1, set={"scratchpad": "off", "regenerate": "off"})
    assert verdicts(changed)[0] == ["malformed", "accepted"]
    assert ([step.shown for step in changed.steps], changed.answer) == (["notes: ['a']", "", None], "lost")
    assert changed.arm.components["scratchpad"] == "off"


def test_turning_the_scratchpad_on_shows_the_earlier_results(played):
    original, again = played(set={"scratchpad": False})
    assert (original.solved, again(2, set={"scratchpad": True}).solved) == (False, True)


def test_an_action_an_observation_or_the_model_can_change(played, tmp_path):
    _, again = played()
    assert again(0, action='write({"text": "b"})').steps[1].observation == "notes: ['b']"
    lied_to = again(1, observation="nothing")
    assert (lied_to.steps[1].action, lied_to.answer) == ("read({})", "lost")
    assert told(again(2, of=lied_to)) == told(lied_to)
    (tmp_path / "other.py").write_text("def model():\n    return lambda request: 'other'")
    swapped = again(2, model=f"py:{tmp_path}/other.py:model")
    assert (swapped.n_steps, swapped.answer, swapped.arm.model) == (3, "other", "other.py:model")


def test_a_hybrid_replays_from_a_later_segment(played):
    original, again = played(strategies="react_then_cot_sc", set={"max_steps": 1, "regenerate": False})
    assert original.steps[1].module_id == "backoff"
    changed = again(3, action="done")
    assert [step.action for step in changed.steps[2:5]] == [
        original.steps[2].action,
        "done",
        original.steps[4].action,
    ]


def test_an_environment_that_cannot_be_restored_is_refused(played, store):
    ticks = itertools.count()

    class Clock(Drawer):
        async def call(self, call):
            return Result(f"tick {next(ticks)}")

    class Restless(Desk):
        async def open(self, problem):
            return Clock()

    _, again = played(Restless())
    with pytest.raises(UserError, match="cannot be restored to step 1"):
        again(1)
    assert rows(store, "select count(*) from replays") == [(0,)]


def test_real_tools_are_not_called_again_unasked(played):
    class Real(Desk):
        side_effects = True

    _, again = played(Real())
    with pytest.raises(UserError, match=r"write, jam.*--allow-side-effects"):
        again(1)
    assert again(1, allow_side_effects=True).solved


def test_what_cannot_be_replayed_is_named(played, store):
    original, again = played()
    with pytest.raises(UserError, match="no step 9"):
        again(9)
    with pytest.raises(UserError, match="replays cannot be 0"):
        blame(store, original.trajectory_id, replays=0)
    with pytest.raises(UserError, match="ran no tool"):
        again(2, observation="x")
    with pytest.raises(UserError, match="have changed since"):
        replay(
            store, original.trajectory_id, study=Study(env=Desk(), models=[Scripted(careful, label="other")])
        )
    with pytest.raises(UserError, match="Python objects"):
        replay(store, original.trajectory_id)
    store.write([imported := episode("imported")])
    with pytest.raises(UserError, match="not played by"):
        replay(store, imported.trajectory_id)


def test_a_new_scorer_adds_a_row_once_and_leaves_errors_unscored(store):
    store.write([episode("a", False, answer="Yes"), episode("b", None, end_reason="error")])

    def lenient(trajectory):
        return trajectory.answer.lower() == "yes"

    assert [astuple(rescore(store, lenient)) for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert rows(store, "select solved, scorer from trajectories order by task_id") == [
        (True, "lenient"),
        (None, None),
    ]
    with pytest.raises(UserError, match="ZeroDivisionError"):
        rescore(store, lambda trajectory: 1 / 0)
    assert rows(store, "select scorer from scores order by 1") == [("lenient",), ("s",)]


@pytest.mark.slow
def test_the_command_rescores_with_a_function_or_with_the_environment(store, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def model():\n    return lambda request: 'done'\ndef never(t):\n    return False"
    )
    run(Study(env=f"{ROOT}/tests/desk.py:Desk", models="py:mine:model", folder=tmp_path), store)
    command("runners", "rescore", "--scorer", "mine:never", "--store", store.path, cwd=tmp_path)
    assert store.read()[0].solved is False
    command("runners", "rescore", "--store", store.path)
    assert [(score.scorer, score.solved) for score in store.read()[0].scores][1:] == [
        ("never", False),
        ("desk", True),
    ]


def test_controls_follow_the_scorer(store):
    class Guessable(Desk):
        odds = 0.25

        def gold(self, problem):
            return [Action(answer="done")]

        def chance(self, problem):
            return self.odds

    def controls():
        return rows(store, "select solved, score from controls order by role")

    run(Study(env=(env := Guessable()), models=[Scripted(careful)]), store)
    assert astuple(rescore(store, lambda trajectory: False)) == (1, 0, 0)
    assert controls() == [(None, 0.25), (False, 0)]
    with pytest.raises(UserError, match=r"rescore\(store, env\)"):
        rescore(store)
    env.odds = 0.5
    rescore(store, env)
    assert controls() == [(None, 0.5), (True, None)]


def test_rescoring_needs_no_model_that_was_a_python_object(store):
    run(Study(env=f"{ROOT}/tests/desk.py:Desk", models=[Scripted(careful)]), store)
    assert astuple(rescore(store)) == (0, 1, 0)
