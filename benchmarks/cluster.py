"""Four Ray workers against one on a slow server, and what each episode costs the driver.

These figures are from an idle two-core AMD EPYC. A loopback server takes 1 s for each reply, and each worker
has 8 in flight. The clock starts when every worker is up.

    Workers  Episodes a second  Against one
    1        7.8                1
    4        30.9               3.95x

A study of 100 million episodes has not been run. This table multiplies what the benchmark measures on 2,400
graph episodes of about four steps. Longer episodes cost more in each row but planning.

    Cost                                  For one episode                For 100        Divided by
                                                                         million
    The loop and the tiny policy          2.3 ms of CPU                  65 core-hours  workers, or shards
    Ray's driver, which receives and      0.57 ms of CPU                 16 hours       shards only
    writes
    Planning, which each shard does in    7 µs of CPU                    12 minutes     nothing
    full
    The store                             345 bytes                      35 GB          a store for each shard
    Finished keys in memory, on a resume  25 bytes, from a key's length  2.5 GB         a store for each shard

With a real model, the model is the limit. Assume that an episode holds one of its slots for 10 s: 100 million
take 32 slot-years, which is 11.6 days on 1,000 slots. That is 100 episodes a second, and one driver takes
about 1,750.

The driver is the limit past about 17,500 such slots, or past four workers of the tiny policy. Then use both:
`--shard I/N --ray auto,workers=M` gives N drivers.
"""

import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from whyloop.runners import Study, Tools, run
from whyloop.traces import Store

REPLY_S, CONCURRENCY, EPISODES_A_WORKER = 1.0, 8, 128
asked_at: list[float] = []
replied_at: list[float] = []
all_started = threading.Event()
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (at Ray's 15, any other program starves the workers)


class SlowModel(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        asked_at.append(time.perf_counter())
        all_started.wait()
        time.sleep(REPLY_S)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        choice = {"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        replied_at.append(time.perf_counter())

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def get_time() -> str:
    """The time of day."""
    return "noon"


def rate(folder: Path, port: int, workers: int) -> float:
    """Episodes a second. The server answers, and the clock runs, from when every worker is up and asking."""
    count = EPISODES_A_WORKER * workers
    cases = [{"id": str(number), "utterance": f"Request {number}"} for number in range(count)]
    env = Tools([get_time], cases, scorer=lambda *_: True)
    study = Study(env=env, models=[f"openai:slow@http://127.0.0.1:{port}/v1"], concurrency=CONCURRENCY)
    for record in (asked_at, replied_at, all_started):
        record.clear()
    started = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, study, Store(folder / str(workers)), ray=f"local,workers={workers}")
        while len(asked_at) < CONCURRENCY * workers and not running.done():
            time.sleep(0.01)
        opened = time.perf_counter()
        all_started.set()
        assert running.result().played == count
    seconds, steady = time.perf_counter() - started, count / (replied_at[-1] - opened)
    print(f"workers={workers}: {steady:.1f} episodes/s; {count} in {seconds:.1f} s with Ray's start and end")
    return steady


def cpu_an_episode(study: Study, store: Store, ray: str | None) -> float:
    """This process's CPU time from the first episode to the last."""
    cpu: dict[int, float] = {}
    run(
        study,
        store,
        ray=ray,
        on_progress=lambda progress: cpu.setdefault(progress.played, time.process_time()),
    )
    return (cpu[max(cpu)] - cpu[1]) / (max(cpu) - 1)


with tempfile.TemporaryDirectory() as scratch, Server(("127.0.0.1", 0), SlowModel) as server:
    folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), scratch
    threading.Thread(target=server.serve_forever, daemon=True).start()
    one, four = (rate(folder, server.server_port, workers) for workers in (1, 4))
    print(f"four workers give {four / one:.2f}x the episodes of one")
    server.shutdown()

    graph = Study.load("graph", models=["tiny:0@300"], samples=10, share=False)
    alone = cpu_an_episode(graph, Store(folder / "alone"), None)
    driver = cpu_an_episode(graph, Store(folder / "driver"), "local,workers=1")
    size = sum(file.stat().st_size for file in (folder / "driver").rglob("*.parquet")) / 2400
    print(f"a graph episode: {alone * 1e3:.2f} ms of CPU without Ray, {driver * 1e3:.2f} ms in Ray's driver")
    began = time.process_time()
    run(graph.updated(samples=400, shard="61/61"), Store(folder / "plan"))  # A shard with no task only plans.
    print(f"  {(time.process_time() - began) / 96_000 * 1e6:.0f} us to plan, {size:.0f} bytes in the store")
