import itertools
import json
import sys

import pytest

from whyloop.cli.app import launch
from whyloop.cli.traces import app
from whyloop.schema import Arm, Score, Task, Trajectory
from whyloop.schema.base import digest


@pytest.fixture(scope="session")
def play():
    """An arm's episodes, from an outcome or a tuple of samples for each task. None is an error."""
    keys = itertools.count()

    def play(outcomes, env="e", *, arm=(), replicate=0, task_hash=None, version=None, **fields):
        labels = {"model": "m"} | dict(arm)
        arm = Arm(**{"arm_id": digest(labels)} | labels)
        return [
            Trajectory(
                episode_key=str(next(keys)),
                arm=arm,
                task=Task(
                    env=env, task_id=str(task), replicate=replicate, task_hash=task_hash, kind="ab"[task % 2]
                ),
                sample=sample,
                scores=[] if solved is None else [Score(scorer="s", version=version, solved=bool(solved))],
                **{"end_reason": "error" if solved is None else "finished"} | fields,
            )
            for task, samples in enumerate(outcomes)
            for sample, solved in enumerate(samples if isinstance(samples, tuple) else [samples])
        ]

    return play


@pytest.fixture(scope="session")
def records():
    return lambda relation: [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


@pytest.fixture
def traces(monkeypatch, capsys):
    """Run `traces` in this process, which saves half a second a call. JSON comes back parsed."""

    def traces(store, *args, code=0):
        monkeypatch.setattr(sys, "argv", ["traces", *map(str, args), "--store", str(store.path)])
        monkeypatch.setattr("logging.Logger.manager.loggerDict", {})  # The command takes over our logger.
        with pytest.raises(SystemExit) as ended:
            launch(app)
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return err if code == 2 else json.loads(out) if "json" in args else out

    monkeypatch.setenv("COLUMNS", "80")
    return traces
