"""How our CPU time and the store grow with an outside agent's episode, as it keeps its history in three ways.

Usage: python benchmarks/long_episodes.py

It plays 30 steps and then 300, and leaves start-up out of the time.

    The agent                   Our CPU time for each byte that it sends  The store
    appends to its history      194 ns, then 59 ns                        82 kB, then 310 kB
    keeps its last 20 turns     294 ns, then 323 ns                       82 kB, then 314 kB
    rewrites its system prompt  439 ns, then 104 ns                       87 kB, then 317 kB
"""

import json
import multiprocessing
import random
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

from whyloop.runners import Study, Tools, run

STYLES = ("append", "trim", "rewrite")
KEPT_WHEN_TRIMMING = 20
spent: dict[str, Any] = {}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        asked = {"name": "get_page", "arguments": json.dumps({"page_id": f"p{time.time_ns()}"})}
        call = {"id": f"c{time.time_ns()}", "type": "function", "function": asked}
        choice = {
            "index": 0,
            "message": {"role": "assistant", "tool_calls": [call]},
            "finish_reason": "tool_calls",
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def serve(pipe: Connection) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        pipe.send(server.server_port)
        server.serve_forever()


def get_page(page_id: str) -> str:
    """Read a page, which names a hundred others."""
    chance = random.Random(page_id)
    return " ".join(f"see p{chance.getrandbits(48):x} and" for _ in range(100))


def agent(task: Any, components: Any, client: Any) -> str:
    style, steps = task.input.split()
    began, history, rules = time.thread_time(), [], get_page("rules")
    for step in range(int(steps)):
        system = f"This is step {step}. {rules}" if style == "rewrite" else rules
        recent = history[-2 * KEPT_WHEN_TRIMMING :] if style == "trim" else history
        messages = [{"role": "system", "content": system}, {"role": "user", "content": task.input}, *recent]
        body = json.dumps({"model": task.model, "messages": messages, "tools": task.tools}).encode()
        spent["bytes"] += len(body)
        with urlopen(
            Request(f"{task.base_url}/chat/completions", body, {"content-type": "application/json"})
        ) as reply:
            said = json.load(reply)["choices"][0]["message"]
        [call] = said["tool_calls"]
        result = task.call("get_page", json.loads(call["function"]["arguments"]))
        history += [said, {"role": "tool", "tool_call_id": call["id"], "content": result}]
    spent["agent_s"] = time.thread_time() - began
    return "Done."


def measure(url: str, style: str, steps: int) -> tuple[float, int, int]:
    """Our CPU seconds, the bytes that the agent sent, and those of the store."""
    env = Tools([get_page], [{"id": "t", "utterance": f"{style} {steps}"}], scorer=lambda *_: True)
    spent.update(bytes=0, agent_s=0)
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        played = run(Study(env=env, agent=agent, models=[f"openai:m@{url}"]), folder)
        assert played.played == 1, played.last_error
        seconds = time.process_time() - began - spent["agent_s"]
        return seconds, spent["bytes"], sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))


def medians(url: str, style: str, steps: int) -> list[float]:
    return [median(each) for each in zip(*(measure(url, style, steps) for _ in range(3)), strict=True)]


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    url, is_met = f"http://127.0.0.1:{ours.recv()}/v1", True
    measure(url, "append", 1)
    print("history   CPU ns a byte, 30 and 300 steps  ratio   stored kB, 30 and 300 steps  ratio")
    for style in STYLES:
        idle, short, long = (medians(url, style, steps) for steps in (1, 30, 300))
        first, second = (1e9 * (each[0] - idle[0]) / (each[1] - idle[1]) for each in (short, long))
        growth = long[2] / short[2]
        cpu = f"{first:20.0f}{second:11.0f}{second / first:7.2f}"
        print(f"{style:10}{cpu}{short[2] / 1e3:19.0f}{long[2] / 1e3:11.0f}{growth:7.1f}")
        is_met &= second <= 1.5 * first and growth <= 12
    sys.exit(not is_met)
