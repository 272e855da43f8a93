"""What judging adds to a run's time, and how often a biased judge gives a false verdict.

With `--trials 1000`, this benchmark simulates 1,000 studies of two equal arms on 400 tasks, of which 60 are
labelled. The biased judge errs 5% of the time and favours one arm by 0.1. The good one errs 3% of the time,
alike in both arms.

    Judge   The effect comes from               False verdicts  Mean effect  Width of the interval
    biased  the judge alone                     86.7%           +0.102       0.128
    biased  the judge, corrected by the labels  4.1%            +0.001       0.256
    good    the judge alone                     5.5%            +0.001       0.126
    good    the judge, corrected by the labels  2.4%            +0.001       0.209
    either  the labels alone                    4.0%            0.000        0.319

In the same benchmark, 64 judgements of 0.5 s each, made 16 at a time, add 2.6 s to a run.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from _simulated import as_table, trials

from whyloop.analysis import connect
from whyloop.runners import Request, Scripted, Study, run
from whyloop.schema import Arm
from whyloop.schema.run import Run
from whyloop.traces import Store
from whyloop.traces.store.writer import Writer

TASKS, LABELLED = 400, 60
ARMS = [Arm(arm_id=name, model="m", scaffold=name) for name in ("react", "new")]


def added_seconds(judgements: int = 64, each: float = 0.5, concurrency: int = 16) -> float:
    async def slow(request: Request) -> str:
        await asyncio.sleep(each)
        return '{"reason": "Fine.", "verdict": "pass"}'

    with tempfile.TemporaryDirectory() as folder:
        tasks, rubric = Path(folder, "tasks.csv"), Path(folder, "rubric.md")
        tasks.write_text("input,gold\n" + "".join(f"Say {n}.,{n}\n" for n in range(judgements)))
        rubric.write_text("Pass a right answer.")
        plain = Study(env="qa", data=tasks, models=[Scripted(lambda request: "1")], concurrency=concurrency)
        seconds = []
        for study in (plain, plain, plain.updated(judge=rubric, judge_model=Scripted(slow, "judge"))):
            began = time.perf_counter()
            run(study, Path(folder, str(len(seconds))))
            seconds.append(time.perf_counter() - began)
    return seconds[2] - seconds[1]


def simulate(studies: int, bias: float, noise: float, how: str, seed: int = 0) -> dict[str, float]:
    """Two equal arms solve half the tasks. The judge errs at the rate `noise`, and favours one by `bias`.

    `how` is `judge`, `corrected` or `labels`: its outcomes alone, with labels on some tasks, or those alone.
    """
    random = np.random.default_rng(seed)
    truth = random.random((studies, 2, TASKS)) < random.beta(2, 2, (studies, 1, TASKS))
    judged = truth ^ (random.random(truth.shape) < noise)
    judged[:, 1] |= random.random((studies, TASKS)) < 2 * bias
    study, arm, task = (each.ravel() for each in np.indices(truth.shape))
    ids, is_labelled = np.arange(truth.size).astype(str), task < LABELLED
    same = {
        "role": "study",
        "replicate": 0,
        "sample": 0,
        "end_reason": "finished",
        "scorer": "judge:simulated",
    }
    episodes = pa.table(
        {
            "trajectory_id": ids,
            "episode_key": ids,
            "env": study,
            "arm_id": np.array([each.arm_id for each in ARMS])[arm],
            "task_id": task,
            "solved": (truth if how == "labels" else judged).ravel(),
            **{name: np.full(truth.size, value) for name, value in same.items()},
        }
    )
    labels = pa.table({"trajectory_id": ids, "solved": truth.ravel(), "is_random": is_labelled})
    labels = labels.append_column("by_model", pa.repeat(False, truth.size)).filter(is_labelled)
    tables = {"trajectories": episodes.filter(is_labelled) if how == "labels" else episodes}
    tables |= {"labels": labels} if how == "corrected" else {}
    with tempfile.TemporaryDirectory() as folder:
        with Writer(store := Store(folder), Run()) as writer:
            writer.plan(ARMS, [])
            writer.flush({name: [as_table(rows, name)] for name, rows in tables.items()})
        with connect(store) as connection:
            connection.execute("set enable_progress_bar = false")
            connection.execute("create or replace macro _family(env) as env")
            found = connection.sql("""
                select avg((verdict in ('helps', 'hurts'))::int) as false_verdicts, avg(effect) as effect,
                    avg(ci_high - ci_low) as width
                from attribution('scaffold', 'react')
            """)
            return dict(zip(found.columns, found.fetchall()[0], strict=True))


if __name__ == "__main__":
    seconds = added_seconds()
    print(f"64 judgements of 0.5 s at concurrency 16 add {seconds:.2f} s (target: under 4)")
    studies, found = trials(__doc__, default=200), {}
    print("judge    estimate   false verdicts  mean effect  interval width")
    for judge, bias, noise in [("biased", 0.1, 0.05), ("good", 0, 0.03)]:
        for how in ("judge", "corrected", "labels"):
            row = found[judge, how] = simulate(studies, bias, noise, how)
            print(f"{judge:9}{how:11}{row['false_verdicts']:14.1%}{row['effect']:+13.3f}{row['width']:16.3f}")
    is_narrower = found["good", "corrected"]["width"] < found["good", "labels"]["width"]
    most_false = 0.05 + 1.5 * (0.05 * 0.95 / studies) ** 0.5  # It is 6% for 1,000 studies.
    sys.exit(
        not (seconds < 4 and found["biased", "corrected"]["false_verdicts"] <= most_false and is_narrower)
    )
