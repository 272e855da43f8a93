"""The graph study in two shards. Its policies are barely trained, which is quick and changes no count."""

import shutil
import subprocess

import pytest
from support import BIN, rows

from whyloop.analysis import connect
from whyloop.runners import Study, run
from whyloop.traces import Store

MODELS = [f"tiny:{seed}@10" for seed in range(3)]
GRAPH = Study.load("graph", models=MODELS)


def results(store):
    episodes = rows(store, "select episode_key, answer, solved, n_steps from trajectories order by all")
    rates = "select scaffold, n_tasks, n_missing, solve_rate, ci_low, chance, ceiling from solve_rates"
    return episodes, connect(store).sql(f"{rates} order by all").fetchall()


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    run(GRAPH, store := Store(tmp_path_factory.mktemp("single")))
    assert len(results(store)[0]) == 720
    return results(store)


@pytest.mark.slow
def test_two_stores_copied_together_are_a_single_run(single, store, tmp_path):
    run(GRAPH.updated(shard="1/2"), store)
    assert {rate[1:3] for rate in results(store)[1]} == {(90, 90)}
    run(GRAPH.updated(shard="2/2"), other := Store(tmp_path / "other"))
    shutil.copytree(other.path, store.path, dirs_exist_ok=True)
    assert results(store) == single


@pytest.mark.integration  # Two more programs that each load torch.
def test_two_shards_at_once_into_one_store_are_a_single_run(single, store):
    command = [
        BIN / "runners",
        "run",
        "graph",
        "--store",
        store.path,
        *(f"--model={each}" for each in MODELS),
    ]
    shards = [subprocess.Popen([*command, "--shard", shard]) for shard in ("1/2", "2/2")]
    assert [shard.wait() for shard in shards] == [0, 0]
    assert results(store) == single


def test_a_shard_with_no_task_plays_nothing(store):
    assert run(GRAPH.updated(limit=2, shard="3/3"), store).planned == 0
