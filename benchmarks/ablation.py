"""An ablation on a real model, beside Inspect AI on llama-server: the same tasks, prompts and threads.

Every side is a new process with a cold cache, timed with its model's loading.
"""

import argparse
import json
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from _processes import measure
from _sides import EVERY_TASK, LLAMA, TUNING_TASKS, Played, Work, require_sides
from _stockroom import GRANITE, THREADS

PEER_FLAGS = "--parallel 4"
"""The quickest in tuning.py."""

HEADER = """
| Side | Seconds | Times ours | Tasks | Tokens in replies | Solved | Outcomes as ours | Verdicts |
|---|---|---|---|---|---|---|---|"""


def table(title: str, sides: dict[str, Sequence[Played]]) -> None:
    """The first side is ours. A side's time is the median of its runs."""
    ours = next(iter(sides.values()))
    print(f"\n{title}, on {THREADS} threads.\n{HEADER}")
    for name, runs in sides.items():
        seconds, first = median(run.seconds for run in runs), runs[0]
        solved = {key: solved for key, (_, solved) in first.outcomes.items()}
        same = [solved[key] == mine for key, (_, mine) in ours[0].outcomes.items() if key in solved]
        verdicts = ", ".join(" ".join(pair) for pair in sorted(first.verdicts.items()))
        print(
            f"| {name} | {seconds:.1f} | {seconds / median(run.seconds for run in ours):.2f} "
            f"| {len(first.tasks)} | {first.tokens:,} | {sum(solved.values())} of {len(solved)} "
            f"| {sum(same)} of {len(same)} | {verdicts} |",
            flush=True,
        )


def decode_limit(played: Played) -> None:
    """Our seconds run from one decode to the next, so they hold the sampling and the scheduling too."""
    steps = [
        (then["began"] - step["began"], step["tokens"], step["position"])
        for step, then in pairwise(played.decodes)
        if step["tokens"] == step["sampled"]
    ]
    seconds, sizes, positions = zip(*steps, strict=True)
    batch, depth = round(fmean(sizes, sizes)), round(fmean(positions, sizes))
    options = f"-t {THREADS} -c 4096 -kvu -pps -npp {depth - 16} -ntg 32 -npl {batch} --output-format jsonl"
    limits = []
    for _ in range(3):
        lines = measure([LLAMA / "llama-batched-bench", "-m", GRANITE, *options.split()]).output
        limits += [json.loads(line)["speed_tg"] for line in lines.splitlines() if "speed_tg" in line]
    rate, inside = sum(sizes) / sum(seconds), sum(step["seconds"] for step in played.decodes)
    print(
        f"\nDecoding {batch} sequences at position {depth}: {rate:.0f} tokens a second in the study, "
        f"{median(limits):.0f} in llama-batched-bench, or {rate / median(limits):.0%}. "
        f"{inside / played.seconds:.0%} of the study's time is inside llama.cpp's decode.",
        flush=True,
    )


def whole_study() -> None:
    work = Work(EVERY_TASK)
    ours = work.ourselves()
    decode_limit(ours)
    theirs = work.inspect(PEER_FLAGS)
    table("Four arms", {"whyloop": [ours], "Inspect AI": [theirs]})
    early = work.ourselves(until_decided=True)
    stopped = theirs if early.tasks == theirs.tasks else Work(early.tasks).inspect(PEER_FLAGS)
    sides = {"whyloop, `--until-decided`": early, "Inspect AI": theirs, "Inspect AI, on our tasks": stopped}
    table("Time to the verdicts", {name: [played] for name, played in sides.items()})


def one_arm() -> None:
    work = Work(TUNING_TASKS, vary={})
    ours, theirs = zip(*((work.ourselves(), work.inspect(PEER_FLAGS)) for _ in range(3)), strict=True)
    table("One arm, as medians of three", {"whyloop": ours, "Inspect AI": theirs})


if __name__ == "__main__":
    tables = {table.__name__: table for table in (one_arm, whole_study)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=[*tables])
    chosen = parser.parse_args()
    require_sides()
    for name in chosen.tables:
        tables[name]()
