"""Import Claude Code's logs, rows of outcomes and one array of traces: time, and peak memory.

Each time is also given as a ratio to a plain parse of the same files, in the same run.

These figures are from a two-core AMD EPYC, with `--megabytes 1000`.

    Job                                                 Time          Ratio  Peak memory
    Import 1 GB of Claude Code's logs, in 930 sessions  24 s of CPU   7.7x   279 MB
    Import them again when one has grown                1.0 s of CPU  0.3x   221 MB
    Import a million outcome rows from CSV              4.3 s of CPU  7.8x   373 MB
    Import 1 GB of traces, in one JSON array            49 s          23x    340 MB
    Export those as JSONL                               34 s          17x    738 MB

Memory does not grow with the size of the traces, but by a few hundred bytes for each episode in the store or
the file. To match a corrected table with its earlier rows takes about 1 kB for each. Parquet tables are as
fast as CSV, and JSON lines take over twice as long.
"""

import argparse
import csv
import json
import os
import random
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from _processes import BIN, measure

ROWS_FOR_A_MEGABYTE = 1000


def write_outcomes(path: Path, count: int) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        file.write("env,task_id,model,scaffold,sample,solved,cost_usd\n")
        for row in range(count):
            labels = f"bench,task-{row // 100},model-{row % 10},scaffold-{row // 10 % 2},{row // 20 % 5}"
            file.write(f"{labels},{draw.randrange(2)},{draw.random():.6f}\n")


def write_traces(path: Path, megabytes: int) -> None:
    """One JSON array of tau-bench episodes, each with ten calls: there is no line to split it at."""
    draw = random.Random(0)
    with path.open("w") as file:
        number = 0
        while file.tell() < megabytes * 10**6:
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


def session_lines(number: int, draw: random.Random, texts: list[str], n_calls: int) -> Iterator[str]:
    """Claude Code writes a line for each block of a reply, and each result a second time for its own use."""
    common = {"isSidechain": False, "userType": "external", "cwd": "/home/me/shop", "version": "2.1.358"}
    common |= {"sessionId": f"session-{number}", "gitBranch": "main", "timestamp": "2026-03-01T10:00:00.000Z"}

    def line(kind: str, message: dict[str, object], **more: object) -> str:
        ids = {name: str(uuid.UUID(int=draw.getrandbits(128))) for name in ("parentUuid", "uuid")}
        return json.dumps(ids | common | {"type": kind, "message": {"role": kind} | message} | more) + "\n"

    yield line("user", {"content": f"Mend the test number {number}."})
    for _ in range(n_calls):
        name, text = draw.randbytes(12).hex(), draw.choice(texts)
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 40_000}
        usage |= {"output_tokens": 200, "cache_creation": {"ephemeral_5m_input_tokens": 900}}
        reply = {"id": f"msg_{name}", "type": "message", "model": "m", "stop_reason": None, "usage": usage}
        call = {"type": "tool_use", "id": f"toolu_{name}", "name": "Bash", "input": {"command": text[:200]}}
        for block in ({"type": "text", "text": text[:300]}, call):
            yield line("assistant", reply | {"content": [block]}, requestId=f"req_{name}")
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"{name}\n{text}"}
        yield line("user", {"content": [result]}, toolUseResult={"stdout": text, "stderr": ""})


def write_sessions(folder: Path, megabytes: int) -> list[Path]:
    """Results are stretches of Python's own source, with a median of 1.5 kB and a long tail, as real ones."""
    draw = random.Random(0)
    sources = sorted(Path(os.__file__).parent.glob("*.py"))
    code = "".join(path.read_text(errors="replace") for path in sources)
    starts = (draw.randrange(len(code)) for _ in range(20_000))
    texts = [code[at : at + min(50_000, int(draw.lognormvariate(7.3, 1.4)))] for at in starts]
    paths, size = [], 0
    while size < megabytes * 10**6:
        paths.append(path := folder / f"project-{len(paths) % 20}" / f"session-{len(paths)}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        size += path.write_text("".join(session_lines(len(paths) - 1, draw, texts, draw.randrange(10, 200))))
    return paths


def parse_seconds(path: Path, parse: Callable[[str], object]) -> float:
    started = time.process_time()
    with path.open() as file:
        for line in file:
            parse(line)
    return time.process_time() - started


def report(title: str, plain_s: float, *arguments: str | Path) -> float:
    wall, cpu, megabytes, _ = measure([BIN / "traces", *arguments])
    print(f"{title:32} {wall:5.1f} s, CPU {cpu:5.1f} s ({cpu / plain_s:4.1f}x a parse), {megabytes:4.0f} MB")
    return cpu


def sessions(folder: Path, megabytes: int) -> None:
    paths = write_sessions(folder / "projects", megabytes)
    plain_s = sum(parse_seconds(path, json.loads) for path in paths)
    command = ("import", folder / "projects", "--store", folder / "store")
    first_s = report(f"import {len(paths)} sessions, {megabytes} MB", plain_s, *command)
    with paths[0].open("a") as file:
        file.writelines(session_lines(0, random.Random(1), ["More."], 5))
    again_s = report("import them with one grown", plain_s, *command)
    print(f"The second import takes {again_s / first_s:.3f} of the first one's CPU time.")


def rows(folder: Path, megabytes: int) -> None:
    write_outcomes(table := folder / "outcomes.csv", count := megabytes * ROWS_FOR_A_MEGABYTE)
    plain_s = parse_seconds(table, lambda line: next(csv.reader([line])))
    for title in (f"import {count:,} rows", "import them again"):
        report(title, plain_s, "import", table, "--store", folder / "store")


def traces(folder: Path, megabytes: int) -> None:
    write_traces(path := folder / "m-retail.json", megabytes)
    plain_s = parse_seconds(path, lambda line: json.loads(line.strip("[],\n")))
    store = ("--store", folder / "store")
    report(f"import {megabytes} MB of traces", plain_s, "import", path, *store)
    path.unlink()
    report("export them as JSONL", plain_s, "export", "--to", "jsonl", "--out", folder / "out.jsonl", *store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    for job in (sessions, rows, traces):
        with tempfile.TemporaryDirectory() as scratch:
            job(Path(scratch), parser.parse_args().megabytes)
