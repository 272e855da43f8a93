import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT, needs, real_model

pytestmark = pytest.mark.slow

PLANTED_STUDY = ["--study", Path(__file__).with_name("sums.toml"), "--model", "py:planted:model"]
TINY = ["--train", 3, "--validation", 2, "--test", 8]


def example(name, store, *flags, code=0, **variables):
    needs(name != "gepa_prompts" or importlib.util.find_spec("gepa"), "the gepa package")
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{name}.py", "--store", store.path, *map(str, flags)],
        env=os.environ | {"REQUEST_LOG": f"{store.path}.log", "OMP_NUM_THREADS": "1"} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    return done.stdout


def requests(store):
    return [json.loads(line) for line in Path(f"{store.path}.log").read_text().splitlines()]


def last_effect(output):
    return [cell.strip() for cell in output.splitlines()[-3].split("│")[1:-1]]


WINS_ALL = ["contrast", "arm", "8", "1.0", "0.428", "1.0", "8", "0", "helps"]


def test_gepa_is_killed_resumes_and_rewrites_one_module(planted, store, sql):
    flags = [*PLANTED_STUDY, *TINY, "--rounds", 1]
    # An episode takes three requests. It dies at the child's first, after five episodes and a reflection.
    example("gepa_prompts", store, *flags, DIE_AT="17", code=-signal.SIGKILL)
    output = example("gepa_prompts", store, *flags)
    asked = requests(store)
    times = Counter(asked)
    assert [times[each] for each in asked[:16]] == [1] * 16
    assert last_effect(output) == WINS_ALL

    ask = sql(store)
    assert ask("select prompts from candidates order by version") == [({},), ({"research": planted.PLANTED},)]
    assert ask("select count(distinct prompt) from modules where module_id = 'answer'") == [(1,)]
    spent = ask("select split, n_rollouts from rollouts")
    assert spent == [("train", 6), ("validation", 4), ("test", 16), ("reflection", 1)]
    reflection = asked[15]
    assert "This module alone: It said dunno" in reflection
    assert "by-research" in reflection
    assert "by-answer" not in reflection
    for split, question in ask("select distinct split, input from trajectories"):
        assert (question in reflection) == (split == "train")


def test_aflow_finds_the_planted_node(planted, store, sql):
    assert last_effect(example("aflow_workflows", store, *PLANTED_STUDY, *TINY, "--rounds", 2)) == WINS_ALL
    query = """
        select lineage.change, validation_score, workflow->>'$[0].prompt'
        from lineage join candidates using (candidate_id, version) order by version
    """
    assert sql(store)(query) == [
        (None, 0, None),
        ("Guess", 0, "Guess."),
        ("Add the two numbers", 1, planted.PLANTED),
    ]


def test_ace_keeps_the_planted_bullet_and_drops_the_harmful_one(planted, store, sql):
    assert last_effect(example("ace_playbook", store, *PLANTED_STUDY, *TINY, "--rounds", 3)) == WINS_ALL
    ask = sql(store)
    in_order = "select change, solved from candidate_episodes join candidates using (candidate_id)"
    assert ask(f"{in_order} where split = 'train' order by batch") == [
        (None, False),
        ("added bullet b1", False),
        ("added bullet b2", True),
    ]
    assert ask("select text, last_version, n_shown, n_cited, helpful, harmful from bullets") == [
        ("Guess.", 2, 2, 0, 0, 2),
        (planted.PLANTED, 3, 3, 3, 1, 0),
    ]


@pytest.mark.model
@pytest.mark.parametrize("name", ["gepa_prompts", "aflow_workflows", "ace_playbook"])
def test_a_real_model_leaves_candidates_lineage_and_episodes(name, store, sql):
    limits = ["--set", "constrain=on", "--set", "max_steps=3", "--set", "max_new_tokens=32"]
    sizes = ["--train", 1, "--validation", 1, "--test", 1, "--rounds", 1]
    sizes += ["--reflector-tokens", 32 if name == "gepa_prompts" else 256]
    output = example(name, store, "--model", real_model(), *limits, *sizes)
    ask = sql(store)
    assert ask("select version, len(ancestors) from lineage") == [(0, 0), (1, 1)]
    assert ask("select count(*) from candidate_episodes where split = 'test' and tokens > 0") == [(2,)]
    assert last_effect(output)[:3] == ["contrast", "arm", "1"]
