"""Against the real Harbor and Inspect, which have an environment of their own."""

import zipfile
from pathlib import Path

import pytest
from support import episode, peer, printed_rows, rows

from whyloop.schema import Step, ToolCall
from whyloop.traces import Store, export_traces, import_traces

PEERS = Path(__file__).parent / "peers"


def test_harbor_accepts_our_atif_and_we_read_its_job(store, tmp_path, worked):
    odd = [
        Step(source="harness", action="vote", tool_calls=[ToolCall(name="tally", arguments="a b")]),
        Step(source="user", observation="And?"),
        Step(observation="No call was found."),
    ]
    store.write([worked, episode("bare"), episode("odd", steps=odd, trajectory_id="../odd")])
    export_traces(store, tmp_path / "atif", format="atif")
    assert peer(PEERS / "use_harbor.py", tmp_path / "atif", tmp_path / "job", home=tmp_path) == 3

    other = Store(tmp_path / "other")
    assert not import_traces(tmp_path / "job", other).failed
    assert rows(other, "select task_id, solved, end_reason, n_steps from trajectories order by 1") == [
        ("lost", False, "finished", 2),
        ("slow", True, "budget", 2),
        ("throttled", None, "error", 2),
        ("unbuilt", None, "error", None),
        ("won", True, "finished", 2),
    ]
    assert rows(
        other, "select distinct env, model, scaffold, components, prompt_tokens from trajectories"
    ) == [
        (
            "shell-tasks",
            "m",
            "terminus-2",
            {"environment.type": "docker", "max_turns": "5", "version": "2"},
            30,
        )
    ]
    again = import_traces(tmp_path / "job/*/agent/trajectory.json", other)
    assert (again.added, again.already_there) == (0, 4)


@pytest.mark.slow
def test_logs_of_the_current_inspect_give_its_totals_and_a_paired_effect(store, tmp_path):
    totals = peer(PEERS / "write_inspect_logs.py", tmp_path, home=tmp_path)
    [log] = (tmp_path / "task_args").glob("*.eval")
    assert {member.compress_type for member in zipfile.ZipFile(log).infolist()} == {93}  # zstd
    assert import_traces(tmp_path / "task_args", store).added == 16
    ours = """
        select avg(solved::int), sum(prompt_tokens + completion_tokens), sum(completion_tokens)
        from trajectories group by components order by components
    """
    assert list(map(list, rows(store, ours))) == totals
    assert rows(store, "select distinct sample from trajectories order by 1") == [(0,), (1,)]
    assert rows(store, "select count(*), sum(result::int) from tool_calls") == [(8, 40)]
    assert rows(store, "select count(*), sum(reused_tokens) from attempts") == [(24, 96)]
    [effect] = printed_rows("traces", "attribute", "--store", store.path)
    assert (effect["factor"], effect["level"], effect["n_tasks"]) == ("calculator", "on", 4)
    assert (effect["effect"], effect["basis"]) == (0.75, "observational")

    other = Store(tmp_path / "other")
    import_traces(tmp_path / "solver_args", other)
    assert rows(other, "select distinct components from trajectories") == [
        ({"calculator": "off", "turns": "2"},)
    ]
