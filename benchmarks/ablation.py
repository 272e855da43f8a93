"""An ablation on a real model, beside Inspect AI on llama-server: the same tasks, prompts and threads.

Every side is a new process with a cold cache, timed with its model's loading. Name granite or smollm3 to run
only that one.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from _processes import HERE, PEER_PYTHON, measure
from _stockroom import FOUR_ARMS, GRANITE, SMOLLM3, THREADS, cases, gguf
from huggingface_hub.constants import HF_HOME

from whyloop.analysis import attribute, connect
from whyloop.traces import Store

LLAMA_SERVER = HERE.parent / ".venv-llama-peer" / "bin" / "llama-server"
# On granite in Q8_0, 2 or 8 slots, one cache for all, or no flash attention were 6% to 16% slower.
SLOTS = 4
# No episode here is longer.
TOKENS_A_SLOT = 3072
# These make a prompt of about 1,700 tokens.
HOUSE_RULES = "You run a stockroom, with the tools that you are given.\n" + "\n".join(
    f"Aisle {number} is swept at {number % 12 + 1} o'clock, and its lights go off after {number} minutes."
    for number in range(1, 51)
)


class Played(NamedTuple):
    seconds: float
    tokens: int
    """The tokens in all of the episodes' replies."""
    solved: dict[tuple[str, str], bool]
    verdicts: dict[str, str]


def play(python: str | Path, script: str, model: str, options: dict[str, Any]) -> Played:
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch, "store"))
        cold = os.environ | {"XDG_CACHE_HOME": scratch, "XDG_DATA_HOME": scratch, "HF_HOME": HF_HOME}
        cold["PYTHONPATH"] = str(HERE)
        cost = measure([python, HERE / script, model, store.path, json.dumps(options)], env=cold)
        sql = connect(store).sql
        [(tokens,)] = sql("select sum(completion_tokens) from attempts").fetchall()
        episodes = sql("select scaffold, task_id, solved from trajectories").fetchall()
        verdicts = dict(attribute(store).filter("estimand = 'shapley'").select("factor, verdict").fetchall())
    if any(solved is None for *_, solved in episodes):
        sys.exit(f"{script} did not score each episode: {episodes}")
    return Played(cost.wall_s, tokens, {(arm, task): solved for arm, task, solved in episodes}, verdicts)


@contextmanager
def served(model: Path) -> Iterator[str]:
    """Yield llama-server's URL, once the model is loaded. It caches prompts by default."""
    options = f"--host 127.0.0.1 --port 0 --offline --no-webui --threads {THREADS}"
    options += f" --parallel {SLOTS} --ctx-size {SLOTS * TOKENS_A_SLOT}"
    with (
        tempfile.NamedTemporaryFile("w+") as log,
        subprocess.Popen(
            [LLAMA_SERVER, "--model", model, *options.split()], stdout=log, stderr=log
        ) as server,
    ):
        try:
            while not (found := re.search(r"listening on (http://\S+)", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(f"llama-server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            yield found[1]
        finally:
            server.kill()


def in_inspect(model: Path, options: dict[str, Any]) -> Played:
    began = time.perf_counter()
    with served(model) as url:
        start_s = time.perf_counter() - began
        played = play(PEER_PYTHON, "peers/inspect_stockroom.py", url, options | {"concurrency": SLOTS})
    return played._replace(seconds=start_s + played.seconds)


def print_row(name: str, side: Played, ours: Played) -> None:
    same = sum(solved == ours.solved[episode] for episode, solved in side.solved.items())
    verdicts = ", ".join(" ".join(pair) for pair in sorted(side.verdicts.items()))
    print(
        f"| {name} | {side.seconds:.0f} | {side.seconds / ours.seconds:.2f} | {side.tokens:,} "
        f"| {sum(side.solved.values())} of {len(side.solved)} | {same} | {verdicts} |",
        flush=True,
    )


def compare(repository: str, options: dict[str, Any], *, stops_early: bool) -> None:
    print(f"\n{repository}: four arms on {len(options['tasks'])} tasks, on {THREADS} threads.")
    print("| Side | Seconds | Times ours | Tokens in replies | Solved | Outcomes as ours | Verdicts |")
    options = options | {"vary": FOUR_ARMS}
    ours = play(sys.executable, "_ourselves.py", f"hf:{repository}", options)
    print_row("whyloop", ours, ours)
    if stops_early:
        early = play(sys.executable, "_ourselves.py", f"hf:{repository}", options | {"until_decided": True})
        print_row("whyloop, `--until-decided`", early, ours)
    for kind in ("Q8_0", "BF16"):
        print_row(f"Inspect AI, {kind}", in_inspect(gguf(repository, kind), options), ours)


def main(names: list[str]) -> None:
    if not (LLAMA_SERVER.exists() and PEER_PYTHON.exists()):
        sys.exit("This needs llama-server and Inspect AI. Run .ci/run, and then: make bench")
    tasks = [case["id"] for case in cases()]
    if "granite" in names:
        compare(GRANITE, {"tasks": tasks}, stops_early=True)
    if "smollm3" in names:
        compare(SMOLLM3, {"tasks": tasks[::25], "set": {"system": HOUSE_RULES}}, stops_early=False)


if __name__ == "__main__":
    main(sys.argv[1:] or ["granite", "smollm3"])
