"""Stores of made-up episodes, and a stopwatch for commands."""

import itertools
import random
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from whyloop.schema import Arm, Attempt, Run, Score, Step, Task, Trajectory
from whyloop.traces import Store


def grid_store(path: Path, *, n_factors: int, n_episodes: int, n_steps: int) -> Store:
    """A full grid of the switches f0, f1, ..., with one sample of each task in each cell."""
    chance = random.Random(0)
    step = Step(action="search[x]", observation="y", attempts=[Attempt(reply="search[x]")])
    store = Store(path)
    with store.writer(Run(command="run")) as writer:
        for cell in itertools.product(["off", "on"], repeat=n_factors):
            components = {f"f{index}": value for index, value in enumerate(cell)}
            arm = Arm(arm_id="".join(cell), model="m", scaffold=",".join(cell), components=components)
            for task in range(n_episodes // 2**n_factors):
                solved = chance.random() < 0.3 + 0.1 * cell.count("on")
                episode = Trajectory(
                    episode_key=f"{arm.arm_id}/{task}",
                    arm=arm,
                    task=Task(env="e", task_id=str(task), task_hash=f"{task:024x}"),
                    weights="w",
                    steps=[step] * n_steps,
                    end_reason="finished",
                    scores=[Score(scorer="s", solved=solved)],
                )
                writer.write(episode)
    return store


def report_cold(label: str, aim_s: float, program: str, *args: str | Path, repeats: int = 5) -> None:
    """Print the median time of a command in a new process, also as a multiple of `import duckdb`'s."""
    command = [Path(sys.executable).with_name(program), *args]
    pairs = [(_time(command), _time([sys.executable, "-c", "import duckdb"])) for _ in range(repeats)]
    wall = statistics.median(ours[0] for ours, _ in pairs)
    cpu = statistics.median(ours[1] for ours, _ in pairs)
    floor = statistics.median(bare[0] for _, bare in pairs)
    print(f"{label:44} {wall:5.2f} s, {cpu:5.2f} s CPU, {wall / floor:4.1f}x import duckdb (aim: {aim_s} s)")


def _time(command: list[str | Path]) -> tuple[float, float]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall_before, cpu_before = time.perf_counter(), cpu()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - wall_before, cpu() - cpu_before
