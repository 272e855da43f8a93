"""Claude Code on a scripted server, for 300 turns and a 2 MB history: what is stored, and how fast it shows.

Usage: python benchmarks/long_task.py [MINUTES]

The server takes MINUTES in all to reply, which is 0 by default. `claude` is the one that .ci/run installs, or
else yours.

With output that does not compress, it measures this:

    The history  All its requests  The whole store  The episode's page, on a new viewer
    2.24 MB      346 MB            1.65 MB          0.28 s, and 0.15 s when it is opened again

That was on two idle cores of an AMD EPYC.
"""

import json
import os
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from _processes import BIN, HERE
from _repository import make_history

from whyloop.analysis import connect
from whyloop.analysis.viewer.server import Access, open_server
from whyloop.runners import Study, run
from whyloop.traces import Store

TURNS = 300
MINUTES = float(sys.argv[1]) if sys.argv[1:] else 0
# Random text does not compress, so a history that was stored twice would show.
NOISE = "head -c 5000 /dev/urandom | base64"
sent: list[int] = []


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        sent.append(len(self.rfile.read(int(self.headers["content-length"]))))
        time.sleep(60 * MINUTES / TURNS)
        if len(sent) < TURNS:
            command = f"{NOISE} # {len(sent)}" if len(sent) > 1 else "echo 'VALUE = 2' > value.py"
            block = {"type": "tool_use", "id": f"call_{len(sent)}", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        usage = {"input_tokens": 10, "output_tokens": 10}
        message = {
            "id": f"m{len(sent)}",
            "type": "message",
            "role": "assistant",
            "content": [],
            "usage": usage,
        }
        stop = {"stop_reason": "tool_use" if len(sent) < TURNS else "end_turn"}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "message_start", "message": message | {"model": "scripted"}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def page_seconds(store: Store, trajectory_id: str) -> list[tuple[float, float]]:
    """Time the episode's page on the clock and the CPU, first on a new viewer and then twice more."""
    access, times = Access(), []
    viewer = open_server(store, access, port=0)
    threading.Thread(target=viewer.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{viewer.port}/episode?id={trajectory_id}&token={access.token}"
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        build_opener(ProxyHandler({})).open(address).read()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    viewer.shutdown()
    return times


programs = [str(BIN), str(HERE.parent / ".venv-node/node_modules/.bin"), os.environ["PATH"]]
os.environ["PATH"] = os.pathsep.join(programs)
with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    make_history(project := Path(folder, "project"), tasks=1)
    store, began = Store(Path(folder, "store")), time.monotonic()
    model = f"anthropic:claude-sonnet-4-6@http://127.0.0.1:{server.server_port}"
    run(Study(env="repo", data=project, agent="claude-code", models=model), store)
    minutes = (time.monotonic() - began) / 60
    [(trajectory_id, solved)] = (
        connect(store).sql("select trajectory_id, solved from trajectories").fetchall()
    )
    stored = sum(path.stat().st_size for path in store.path.rglob("*") if path.is_file())
    first, *later = page_seconds(store, trajectory_id)
    print(f"{len(sent)} turns in {minutes:.1f} minutes, {'solved' if solved else 'not solved'}")
    print(f"the history   {max(sent) / 1e6:6.2f} MB")
    print(f"all requests  {sum(sent) / 1e6:6.2f} MB")
    print(f"the store     {stored / 1e6:6.2f} MB (aim: under 1.5 times the history)")
    for label, (wall, cpu) in (("its page", first), ("again", min(later))):
        print(f"{label:14}{wall:6.2f} s, {cpu:.2f} s CPU (aim: 1 s)")
    sys.exit(not (solved and max(sent) >= 2e6 and stored < 1.5 * max(sent) and first[0] < 1))
