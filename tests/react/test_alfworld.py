"""ALFWorld on the real package: a room of our own in the newer grammar, and public games in the older."""

import asyncio
import importlib.util
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from react.stage import acting, observations, play
from support import BIN, needs, public_data, real_model, rows

from whyloop.runners import Abilities, Scripted, Study, run
from whyloop.runners.suites import alfworld
from whyloop.traces import Store, UserError

pytestmark = pytest.mark.slow

ROOM = """
(define (problem room) (:domain alfred)
  (:objects
    agent1 - agent  pen_bar_1 - object  desk_bar_1 shelf_bar_1 - receptacle
    loc_bar_0 loc_bar_1 loc_bar_2 - location  PenType - otype  DeskType ShelfType - rtype)
  (:init
    (atLocation agent1 loc_bar_0) (objectType pen_bar_1 PenType) (pickupable pen_bar_1)
    (receptacleType desk_bar_1 DeskType) (receptacleAtLocation desk_bar_1 loc_bar_1)
    (receptacleType shelf_bar_1 ShelfType) (receptacleAtLocation shelf_bar_1 loc_bar_2)
    (inReceptacle pen_bar_1 desk_bar_1) (objectAtLocation pen_bar_1 loc_bar_1) (canContain ShelfType PenType))
  (:goal (inReceptacle pen_bar_1 shelf_bar_1)))
"""
WINNING = ["go to desk 1", "take pen 1 from desk 1", "go to shelf 1", "move pen 1 to shelf 1"]


@pytest.fixture(scope="module", autouse=True)
def package(tmp_path_factory):
    spec = needs(importlib.util.find_spec("alfworld"), "the alfworld extra")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALFWORLD_DATA", str(tmp_path_factory.mktemp("alfworld")))
        yield Path(spec.origin).parent


@pytest.fixture(scope="module")
def game(package):
    return {
        "pddl_domain": (package / "data" / "alfred.pddl").read_text(),
        "grammar": (package / "data" / "alfred.twl2")
        .read_text()
        .replace("UNKNOWN GOAL", "put a pen on shelf"),
        "pddl_problem": ROOM,
    }


def write_game(folder, game, trial="trial_1"):
    path = folder / "valid_unseen" / "pick_and_place_simple-Pen-None-Shelf-1" / trial / "game.tw-pddl"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(game))
    return folder


@pytest.fixture(scope="module")
def room(game, tmp_path_factory):
    return write_game(tmp_path_factory.mktemp("games"), game)


@pytest.fixture(scope="module")
def played(room, tmp_path_factory):
    """One run of many arms, by (strategy, scaffold)."""

    def script(request):
        if request.prompt.endswith(("Answer:", "Thought:")):
            return " So.\nAnswer: won"
        return acting("think: The desk first.", "dance", *WINNING)(request)

    scaffolds = {
        "sparse": {"constrain": "on"},
        "dense": {"thoughts": "dense"},
        "blind": {"constrain": "on", "scratchpad": "off"},
        "direct": {"tools": "off"},
    }
    store = Store(tmp_path_factory.mktemp("store"))
    model = Scripted(script, abilities=Abilities(constraints=("gbnf",)))
    trajectories = play(store, "alfworld", room, model, scaffolds=scaffolds, set={"open_games": 3})
    return store, {(each.arm.strategy, each.arm.scaffold): each for each in trajectories}


def test_a_won_game_ends_the_episode_and_gold_wins(played):
    store, arms = played
    trajectory = arms["react", "sparse"]
    assert observations(trajectory) == [
        None,
        "Nothing happens.",
        "On the desk 1, you see a pen 1.",
        "You pick up the pen 1 from the desk 1.",
        "On the shelf 1, you see nothing.",
        "You move the pen 1 to the shelf 1.",
    ]
    assert (trajectory.end_reason, trajectory.solved) == ("finished", True)
    assert rows(store, "select kind, split, input, solved, n_steps from controls") == [
        ("pick_and_place_simple", "valid_unseen", "Your task is to: put a pen on shelf.", True, 4)
    ]


def test_saying_won_wins_nothing(played):
    trajectory = played[1]["react", "direct"]
    assert (trajectory.answer, trajectory.solved) == ("won", False)


def test_sparse_and_dense_thoughts(played):
    sparse, dense, act = (
        played[1][arm] for arm in [("react", "sparse"), ("react", "dense"), ("act", "sparse")]
    )
    assert [step.thought for step in sparse.steps] == ["The desk first.", *[None] * 5]
    assert sparse.request(1)["prompt"].endswith(
        "\nAction 1: think: The desk first.\nObservation 1: OK.\nAction 2:"
    )
    assert [step.thought for step in dense.steps] == [f"Idea {number}." for number in range(1, 7)]
    assert "think:" not in dense.request(0)["prompt"] + act.request(0)["prompt"]
    assert "Thought" not in sparse.request(0)["prompt"] + act.request(0)["prompt"]
    assert dense.solved and act.solved


def test_the_prompt_shows_one_kind_of_exemplar_in_the_games_grammar(played):
    prompt = played[1]["act", "sparse"].request(0)["prompt"]
    assert prompt.count("Your task is to") == 2
    assert "move pencil 2 to shelf 1\nObservation 6: You move the pencil 2 to the shelf 1." in prompt
    assert "in/on" not in prompt
    assert prompt.endswith("a desk 1, and a shelf 1.\nYour task is to: put a pen on shelf.\nAction 1:")


def test_the_admissible_commands_are_the_constraint_and_leak_nothing_withheld(played):
    def grammar(arm, step):
        return played[1][arm].request(step)["constraint"][1]

    assert '"go to desk 1"' in grammar(("act", "sparse"), 0)
    assert ['"take pen 1 from desk 1"' in grammar(("act", "sparse"), step) for step in (2, 3, 4)] == [0, 1, 0]
    assert ['"think: "' in grammar((strategy, "sparse"), 0) for strategy in ("act", "react")] == [False, True]
    assert grammar(("act", "blind"), 3) == grammar(("act", "blind"), 0)


def test_a_public_game_with_the_papers_exemplars_loads_off_the_event_loop(store):
    data = public_data("alfworld")
    env, ticks = alfworld.environment(data), []
    assert sorted(problem.kind for problem in env.problems(0)) == sorted(2 * list(alfworld.games.KINDS))
    papers = env.loop_options.read_exemplars(data / "react_prompts_alfworld_3prompts.json")
    assert (
        [each.kind for each in papers[::2]]
        == [each.kind for each in papers[1::2]]
        == list(alfworld.games.KINDS)
    )
    problem = next(each for each in env.problems(0) if "Vase-None-Safe" in each.id)

    async def win():
        opening = asyncio.ensure_future(env.open(problem))
        while not opening.done():
            ticks.append(await asyncio.sleep(0.01))
        return [
            (call, await opening.result().call(call)) for action in env.gold(problem) for call in action.calls
        ]

    try:
        *_, (call, result) = asyncio.run(win())
    finally:
        env.close()
    assert len(ticks) > 10
    assert " in/on safe 1" in call.arguments["command"]
    assert result.ends == "finished"


def test_a_game_that_cannot_be_played_leaves_the_others_alone(store, tmp_path, game):
    write_game(tmp_path, game)
    write_game(tmp_path, game | {"solvable": False}, "unsolvable")
    write_game(tmp_path, game | {"pddl_problem": "(define"}, "broken")
    model = Scripted(acting("dance", "look"))
    run(
        Study.load("alfworld", data=tmp_path, models=[model], strategies=["act"], set={"max_steps": 2}), store
    )
    ended = {each.task.task_id.split("/")[1]: each for each in store.read()}
    assert {name: each.end_reason for name, each in ended.items()} == {
        "trial_1": "step_limit",
        "unsolvable": "skipped",
        "broken": "error",
    }
    assert "TextWorld failed" in ended["broken"].error
    assert ended["trial_1"].outcome.feedback.endswith("It refused 1 of 2 commands, first 'dance'.")
    assert "No `take` command succeeded" in ended["trial_1"].outcome.feedback


def test_bad_folders_say_what_to_do(tmp_path, game):
    with pytest.raises(UserError, match="alfworld-download"):
        alfworld.environment()
    with pytest.raises(UserError, match=r"trial_1.game\.tw-pddl is not an ALFWorld game: grammar"):
        alfworld.environment(write_game(tmp_path / "damaged", {}))
    write_game(
        tmp_path / "mixed", game | {"grammar": game["grammar"].replace("move {o} to", "put {o} in/on")}, "old"
    )
    with pytest.raises(UserError, match="one release"):
        alfworld.environment(write_game(tmp_path / "mixed", game))


def living_processes():
    """Each one's id, parent and group."""
    listed = subprocess.run(
        ["ps", "-Ao", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=True
    )
    return [
        tuple(map(int, each[:3])) for each in map(str.split, listed.stdout.splitlines()) if each[3][0] != "Z"
    ]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_run(room, tmp_path, stop):
    (tmp_path / "slow.py").write_text(
        "import asyncio\n\n"
        "async def wait(request):\n    print('playing', flush=True)\n    await asyncio.sleep(600)\n\n"
        "def model():\n    return wait\n"
    )
    arguments = [BIN / "runners", "run", "alfworld", "--data", room, "--model", "py:slow:model"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=tmp_path, text=True, start_new_session=True, **pipes) as runner:
        try:
            assert runner.stdout.readline() == "playing\n"
            [group] = {group for _, parent, group in living_processes() if parent == runner.pid}
        finally:
            os.killpg(runner.pid, stop)
        assert "Traceback" not in runner.communicate(timeout=60)[1]
    for _ in range(100):
        if not (left := [each for each in living_processes() if each[2] == group]):
            break
        time.sleep(0.1)
    assert not left


@pytest.mark.model
def test_a_real_model_under_the_constraint_gives_only_admissible_commands(store, room):
    settings = {"threads": 1, "exemplars": 0, "max_steps": 2, "constrain": "on", "max_new_tokens": 12}
    act, react = sorted(
        play(store, "alfworld", room, real_model(), set=settings), key=lambda each: each.arm.strategy
    )
    assert [call.is_error for step in act.steps for call in step.tool_calls] == [False, False]
    assert (react.end_reason, react.solved) == ("step_limit", False)
