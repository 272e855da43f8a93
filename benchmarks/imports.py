"""Import a million outcome rows and 1 GB of traces, and export those again: time, and peak memory.

Each time is also given as a ratio to a plain parse of the same file, in the same run.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TRACES = Path(sys.executable).with_name("traces")
ROWS, TRACE_BYTES = 1_000_000, 10**9


def write_outcomes(path: Path) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        file.write("env,task_id,model,scaffold,sample,solved,cost_usd\n")
        for row in range(ROWS):
            labels = f"bench,task-{row // 100},model-{row % 10},scaffold-{row // 10 % 2},{row // 20 % 5}"
            file.write(f"{labels},{draw.randrange(2)},{draw.random():.6f}\n")


def write_traces(path: Path) -> None:
    """One JSON array of tau-bench episodes, each with ten calls: there is no line to split it at."""
    draw = random.Random(0)
    with path.open("w") as file:
        number = 0
        while file.tell() < TRACE_BYTES:
            messages: list[dict[str, object]] = [{"role": "user", "content": f"Task {number}"}]
            for turn in range(10):
                call = {"id": str(turn), "function": {"name": "look", "arguments": f'{{"page": {turn}}}'}}
                messages.append({"role": "assistant", "content": "I will look.", "tool_calls": [call]})
                result = draw.randbytes(1800).hex(" ", 4)
                messages.append({"role": "tool", "tool_call_id": str(turn), "content": result})
            episode = {"task_id": number, "reward": draw.randrange(2), "traj": messages, "trial": 0}
            file.write((",\n" if number else "[") + json.dumps(episode))
            number += 1
        file.write("]")


def parse_seconds(path: Path, parse: Callable[[str], object]) -> float:
    started = time.process_time()
    with path.open() as file:
        for line in file:
            parse(line)
    return time.process_time() - started


def measure(title: str, plain_s: float, *args: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen(
        [TRACES, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, f"traces {args} failed"
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{title:32} {wall:5.1f} s, CPU {cpu:5.1f} s ({cpu / plain_s:4.1f}x a parse), {megabytes:4.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        table, traces, out = (Path(name, each) for each in ("outcomes.csv", "m-retail.json", "out.jsonl"))
        write_outcomes(table)
        plain_s = parse_seconds(table, lambda line: next(csv.reader([line])))
        for title in ("import a million rows", "import them again"):
            measure(title, plain_s, "import", table, "--store", Path(name, "rows"))
        write_traces(traces)
        plain_s = parse_seconds(traces, lambda line: json.loads(line.strip("[],\n")))
        store = ("--store", Path(name, "traces"))
        measure("import 1 GB of traces", plain_s, "import", traces, *store)
        traces.unlink()
        measure("export them as JSONL", plain_s, "export", "--to", "jsonl", "--out", out, *store)


if __name__ == "__main__":
    main()
