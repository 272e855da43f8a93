"""Time one side of the stockroom's study from cold, and count the work that it did."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from _processes import HERE, PEER_PYTHON, measure
from _stockroom import FOUR_ARMS, GRANITE, THREADS, cases

from whyloop.analysis import attribute, connect
from whyloop.traces import Store

LLAMA = HERE.parent / ".venv-llama-peer" / "bin"
"""Where peers/build_llama.sh puts llama.cpp's programs."""

EVERY_TASK = [case["id"] for case in cases()]
TUNING_TASKS = EVERY_TASK[::10]
# No episode here is longer.
_TOKENS_A_SLOT = 1536


class Played(NamedTuple):
    seconds: float
    tokens: int
    """In all of the episodes' replies."""
    outcomes: dict[tuple[str, str], tuple[str | None, bool]]
    verdicts: dict[str, str]
    decodes: list[dict[str, float]]

    @property
    def tasks(self) -> list[str]:
        return sorted({task for _, task in self.outcomes})


@dataclass(frozen=True)
class Work:
    tasks: list[str]
    vary: dict[str, list[str]] = field(default_factory=FOUR_ARMS.copy)

    def ourselves(self, **options: Any) -> Played:
        return self._play(sys.executable, "_ourselves.py", GRANITE, options)

    def inspect(self, flags: str) -> Played:
        """`flags` are llama-server's, and start with `--parallel N`."""
        began, slots = time.perf_counter(), int(flags.split()[1])
        with _served(f"--ctx-size {slots * _TOKENS_A_SLOT} {flags}") as url:
            start_s = time.perf_counter() - began
            played = self._play(PEER_PYTHON, "peers/inspect_stockroom.py", url, {"concurrency": slots})
        return played._replace(seconds=start_s + played.seconds)

    def _play(self, python: str | Path, script: str, model: str | Path, options: dict[str, Any]) -> Played:
        with tempfile.TemporaryDirectory() as scratch:
            store = Store(Path(scratch, "store"))
            cold = os.environ | {"XDG_CACHE_HOME": scratch, "XDG_DATA_HOME": scratch}
            cold["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), cold.get("PYTHONPATH")]))
            given = json.dumps({"tasks": self.tasks, "vary": self.vary, **options})
            cost = measure([python, HERE / script, model, store.path, given], env=cold)
            sql = connect(store).sql
            [(tokens,)] = sql("select sum(completion_tokens) from attempts").fetchall()
            episodes = sql("select scaffold, task_id, answer, solved from trajectories").fetchall()
            shares = attribute(store).filter("estimand = 'shapley'") if self.vary else None
            verdicts = dict(shares.select("factor, verdict").fetchall()) if shares else {}
        if any(solved is None for *_, solved in episodes):
            sys.exit(f"{script} did not score each episode: {episodes}")
        outcomes = {row[:2]: row[2:] for row in episodes}
        return Played(cost.wall_s, tokens, outcomes, verdicts, json.loads(cost.output or "[]"))


def require_sides() -> None:
    if not all(path.exists() for path in (GRANITE, LLAMA / "llama-server", PEER_PYTHON)):
        sys.exit("This needs granite, llama.cpp's programs and Inspect AI. Run .ci/run, and then: make bench")


@contextmanager
def _served(flags: str) -> Iterator[str]:
    """Its URL, once the model is loaded. Prompt caching is on by default."""
    options = f"--host 127.0.0.1 --port 0 --offline --no-webui --threads {THREADS} {flags}"
    with tempfile.NamedTemporaryFile("w+") as log:
        command = [LLAMA / "llama-server", "--model", GRANITE, *options.split()]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                while not (
                    found := re.search(r"listening on (http://\S+)", said := Path(log.name).read_text())
                ):
                    if server.poll() is not None:
                        sys.exit(f"llama-server did not start:\n{said}")
                    time.sleep(0.05)
                yield found[1]
            finally:
                server.kill()
