"""Helpers for all tests."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from whyloop.schema import Arm, Score, Task, Trajectory

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside this checkout")
    return path


def benchmark(name):
    """A module of benchmarks/, whose simulations some tests run in small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return importlib.import_module(name)


def needs(available, what):
    """Skip on a laptop that lacks something heavy. CI installs everything, so there it is a failure."""
    if not available:
        (pytest.fail if os.environ.get("WHYLOOP_TEST_ALL") else pytest.skip)(f"needs {what}")
    return available


def real_model(name="135M"):
    """The smallest one, or `granite` where a model has to make real tool calls."""
    needs(importlib.util.find_spec("llama_cpp"), "llama-cpp-python: run `make models`")
    return str(needs(next(ROOT.glob(f"models/*{name}*.gguf"), None), f"`make models SIZES={name}`"))


def command(program, *args, code=0, **options):
    """Run `runners` or `traces` as a user would."""
    done = subprocess.run([BIN / program, *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def peer(script, *args, home):
    """Run a script on the real Harbor and Inspect, which have an environment of their own."""
    python = Path(os.environ.get("WHYLOOP_HARBOR_VENV", ROOT / ".venv-harbor")).absolute() / "bin" / "python"
    needs(python.exists(), "harbor and inspect-ai in .venv-harbor, or in WHYLOOP_HARBOR_VENV")
    offline = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    done = subprocess.run(
        [python, script, *args],
        env={"HOME": str(home), "PATH": os.environ["PATH"], **offline},
        cwd=home,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def printed_rows(program, *args, **options):
    return json.loads(command(program, *args, "--format", "json", **options).stdout)


def rows(store, query, **scope):
    return store.query(lambda connection: connection.execute(query).fetchall(), **scope)


def episode(task_id="t", solved=True, *, scaffold="react", **fields):
    """A stored episode with nothing in it but what a test cares about."""
    defaults = {
        "episode_key": f"{scaffold}/{task_id}",
        "arm": Arm(arm_id=scaffold, model="m", scaffold=scaffold),
        "task": Task(env="e", task_id=task_id),
        "end_reason": "finished",
        "scores": [] if solved is None else [Score(scorer="s", solved=solved, score=float(solved))],
    }
    return Trajectory(**defaults | fields)
