"""Repositories with an agent or with tasks, and a server that answers at random and counts its calls."""

import json
import random
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from _processes import BIN, Cost, measure

# Halfway through an episode, some tasks use a tool whose result a commit may reword.
_AGENT = """\
import json, os, sys, urllib.request

STEPS, TENTHS, WORDING = {steps}, {tenths}, {wording!r}
task = sys.stdin.read().strip()
messages = [{{"role": "user", "content": task}}]
for step in range(1, STEPS + 1):
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({{"model": "m", "messages": messages}}).encode(),
        {{"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}},
    )
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    result = WORDING if step == STEPS // 2 and int(task) % 10 < TENTHS else "Go on."
    messages += [{{"role": "assistant", "content": reply}}, {{"role": "user", "content": result}}]
print(reply)
"""


class Model:
    """The last reply of an episode is right with its task's chance, which a loss or a drift scales down."""

    def __init__(self, chances: Sequence[float], steps: int, seed: int) -> None:
        self.calls = 0
        self.drift = 0.0
        """The solve rate is this much lower than it was at first."""
        self.loss = 0.0
        """An episode that reads the word `broken` loses this much more."""
        self._chances, self._steps = chances, steps
        self._mean = sum(chances) / len(chances)
        self._rng, self._lock = random.Random(seed), threading.Lock()

    def reply(self, messages: list[dict[str, Any]]) -> str:
        with self._lock:
            self.calls += 1
            luck = self._rng.random()
        if len(messages) < 2 * self._steps - 1:
            return f"I think {luck:.6f}."
        lost = self.drift + (self.loss if "broken" in str(messages) else 0)
        return "yes" if luck < self._chances[int(messages[0]["content"])] * (1 - lost / self._mean) else "no"


@contextmanager
def serving(model: Model) -> Iterator[str]:
    """Serve the model on loopback, and give its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            message = {"role": "assistant", "content": model.reply(body["messages"])}
            response = {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": "m",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11},
            }
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class Repository:
    """`main` has the agent as it was recorded, and each change is a new commit on top of it."""

    def __init__(self, folder: Path, url: str, tasks: int, steps: int, touched: float) -> None:
        self.folder, self._steps, self._tenths = folder, steps, round(10 * touched)
        self.costs: list[Cost] = []
        """What each run has taken."""
        rows = "".join(f"{task},{task},yes\n" for task in range(tasks))
        (folder / "tasks.csv").write_text(f"id,input,gold\n{rows}")
        (folder / ".gitignore").write_text("trace-store\n")
        (folder / "study.toml").write_text(
            f'env = "qa"\ndata = "tasks.csv"\nagent = "cmd:{sys.executable} -S agent.py"\n'
            f'models = ["openai:m@{url}"]\n'
        )
        _git(self.folder, "init", "--initial-branch", "main")
        self._commit("Found.")

    def record(self) -> None:
        self._run("--set", "commit=main")

    def change(self, wording: str) -> None:
        """Reword the tool's result in a new commit."""
        _git(self.folder, "checkout", "--detach", "main")
        self._commit(wording)

    def gate(self, wording: str, condition: str) -> dict[str, Any]:
        """Make a change, and return its gate's row with whether it `passed`."""
        self.change(wording)
        self._run("--vary", "commit=main,HEAD")
        return judged(self.folder / "trace-store", condition)

    def _run(self, *options: str) -> None:
        self.costs.append(measure([BIN / "runners", "run", "study.toml", *options], cwd=self.folder))

    def _commit(self, wording: str) -> None:
        agent = _AGENT.format(steps=self._steps, tenths=self._tenths, wording=wording)
        (self.folder / "agent.py").write_text(agent)
        _commit_all(self.folder, wording)


def make_history(folder: Path, tasks: int) -> None:
    """Make a repository in which each commit but the first is a task."""
    folder.mkdir()
    _git(folder, "init")
    for value in range(1, tasks + 2):
        (folder / "value.py").write_text(f"VALUE = {value}\n")
        (folder / "test_value.py").write_text(
            f"import value\n\ndef test_it():\n    assert value.VALUE == {value}\n"
        )
        _commit_all(folder, f"Make the value {value}")


def _commit_all(folder: Path, message: str) -> None:
    _git(folder, "add", "--all")
    _git(folder, "-c", "user.name=bench", "-c", "user.email=bench@example.org", "commit", "-m", message)


def _git(folder: Path, *arguments: str) -> None:
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


@contextmanager
def repository(model: Model, tasks: int, steps: int, touched: float) -> Iterator[Repository]:
    with tempfile.TemporaryDirectory() as folder, serving(model) as url:
        yield Repository(Path(folder), url, tasks, steps, touched)


def judged(store: Path, condition: str, *options: str) -> dict[str, Any]:
    command = [BIN / "traces", "attribute", "--store", store, "--fail-on", condition, "--format", "json"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    [row] = json.loads(done.stdout)
    return row | {"passed": done.returncode == 0}
