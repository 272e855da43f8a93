"""The built-in studies and the example."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, command, public_data, real_model, rows

from whyloop.traces import Store, UserError

LISTING = ("get_households_and_groups_and_players", {})


def gold(store):
    """The gold episodes, those solved, and their calls that failed or used an id before it was listed."""
    calls = "from _file_tool_calls semi join controls using (trajectory_id) where invented_id or is_error"
    return rows(store, f"select count(*), count(*) filter (solved), (select count(*) {calls}) from controls")[
        0
    ]


def results(episode):
    return [call.result for step in episode.steps for call in step.tool_calls]


def test_the_helpdesk_runs_with_no_data(tmp_path):
    (tmp_path / "model.py").write_text("def make():\n    return lambda request: 'Goodbye.'\n")
    done = command(
        "runners", "run", "tools", "--model", "py:model:make", "--vary", "regenerate", cwd=tmp_path
    )
    assert "24 played" in done.stderr
    assert gold(Store(tmp_path / "trace-store")) == (12, 12, 0)


@pytest.mark.parametrize(("study", "scored", "skipped"), [("sonos", 33, 13), ("two-step", 8, 0)])
def test_gold_solves_every_scored_case(play, store, study, scored, skipped):
    play(study, [], data=public_data(study))
    assert (play.progress.played, play.progress.skipped) == (scored, skipped)
    assert gold(store) == (scored, scored, 0)


def test_the_household_remembers_within_an_episode_only(play, store):
    data = public_data("sonos")
    start = json.loads((data / "results" / "get_group_volume.json").read_text())
    group = {"group_id": start["groupId"]}
    script = [("adjust_group_volume", group | {"volume_delta": 5}), ("get_group_volume", group)]
    script += [("resume", group), LISTING, ("pause", {"group_id": "attic"})]
    for episode in play("sonos", script, data=data, limit=2).values():
        _, volume, _, listing, refusal = results(episode)
        assert json.loads(volume)["volume"] == start["volume"] + 5
        groups = {each["groupId"]: each for each in json.loads(listing)["households"][0]["groups"]}
        assert groups[start["groupId"]]["playbackState"] == "PLAYING"
        assert refusal == "Unknown group_id: attic"


def test_in_sonos_a_result_that_is_too_large_is_an_error_that_ends_no_episode(play, tmp_path):
    data = shutil.copytree(public_data("sonos"), tmp_path / "sonos", copy_function=shutil.copyfile)
    path = data / "results" / "get_sonos_favorites.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"more": "x" * 8000}))
    [household, *_] = json.loads((data / "results" / f"{LISTING[0]}.json").read_text())["households"]
    script = [("get_sonos_favorites", {"household_id": household["householdId"]})] * 5
    [episode] = play("sonos", script, data=data, limit=1).values()
    assert [call.is_error for step in episode.steps for call in step.tool_calls] == [True] * 5
    assert episode.end_reason == "finished"


def test_two_step_gives_the_weather_and_rejects_unknown_rooms(play):
    script = [
        ("get_weather", {"city": "Oslo", "unit": "fahrenheit"}),
        ("set_volume", {"room_id": "x", "level": 1}),
    ]
    [episode] = play("two-step", script, data=public_data("two-step"), limit=1).values()
    weather, refusal = results(episode)
    assert (json.loads(weather)["temperature"], refusal) == (63, "Unknown room_id: x")


@pytest.mark.parametrize("study", ["sonos", "two-step"])
def test_the_public_studies_ask_for_their_data(play, study):
    with pytest.raises(UserError, match="needs --data"):
        play(study, [])


@pytest.mark.model
def test_the_example_prints_an_attribution(store):
    example = ROOT / "examples" / "own_tools.py"
    assert len(example.read_text().splitlines()) < 60
    arguments = [sys.executable, example, real_model("granite"), store.path]
    printed = subprocess.check_output(arguments, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert all(word in printed for word in ["shapley", "regenerate", "constrain"])
    assert rows(store, "select count(solved) from trajectories") == [(12,)]
    assert rows(store, "select bool_and(solved) from trajectories where task_id = 'by-id'") == [(True,)]


@pytest.mark.model
def test_the_finding_repeats_episodes_of_the_stored_study(store):
    study = ROOT / "examples" / "stockroom" / "finding.toml"
    command("runners", "run", study, "--only", "hammer-act", "--set", "threads=1", "--store", store.path)
    calls = """
        select components['constrain'], solved, list(name order by step), bool_or(invented_id)
        from trajectories join tool_calls using (trajectory_id) group by all order by all
    """
    stored = Store(ROOT / "examples/results/finding")
    assert rows(store, calls) == rows(stored, calls, where="task_id = 'hammer-act'")
