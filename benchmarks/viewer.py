"""The viewer and the report on a million steps. Scrolling is measured where there is a browser.

The store has 100,000 made-up episodes with short texts, in a grid of three factors. Pages are timed until the
running server has sent them. One run, on a two-core AMD EPYC machine that was otherwise idle:

    What                                                Wall    CPU
    The overview, first visit                           1.71 s  2.18 s
    The overview again, while the store is unchanged    0.01 s  0.01 s
    A share's tasks, with the causes of their failures  2.77 s  3.80 s
    Two episodes side by side                           0.17 s  0.20 s
    An episode                                          0.20 s  0.25 s
    An episode of 1,000 steps                           0.38 s  0.41 s
    A search of all text                                0.57 s  0.97 s
    `traces report`, which writes 0.33 MB               5.77 s  8.24 s

Scrolling through that long episode in headless Chromium, 95% of frames came within 16.8 ms, which is 60 a
second.
"""

import importlib.util
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from _processes import BIN, measure
from _stores import grid_store

from whyloop.analysis import connect
from whyloop.analysis.viewer.server import Access, open_server
from whyloop.schema import Attempt, Step
from whyloop.traces import Store

ACCESS = Access()
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCROLL = """async () => {
    const frame = () => new Promise(requestAnimationFrame), gaps = [];
    for (let before = await frame(); gaps.length < 600; ) {
        scrollBy(0, 150);
        const now = await frame();
        gaps.push(now - before);
        before = now;
    }
    return gaps;
}"""


def with_token(address: str) -> str:
    return f"{address}{'&' if '?' in address else '?'}token={ACCESS.token}"


def report_pages(label: str, aim_s: float | None, addresses: list[str]) -> None:
    """The median time to serve them, each for the first time."""
    times = []
    for address in addresses:
        wall, cpu = time.perf_counter(), time.process_time()
        build_opener(ProxyHandler({})).open(with_token(address)).read()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = map(statistics.median, zip(*times, strict=True))
    aim = f" (aim: {aim_s} s)" if aim_s else ""
    print(f"{label:44} {wall:5.2f} s, {cpu:5.2f} s CPU{aim}")


def report_scrolling(address: str) -> None:
    if not (importlib.util.find_spec("playwright") and (chromium := shutil.which("chromium"))):
        return print("scrolling: skipped")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.goto(with_token(address))
        gaps = statistics.quantiles(page.evaluate(SCROLL), n=20)
        print(f"{'a frame, scrolling 1,000 steps':44} {gaps[9]:.1f} ms, 95% within {gaps[18]:.1f} ms")


def add_long_episode(store: Store, like: str) -> None:
    steps = [
        Step(
            thought="Look further. " * 10,
            action=f"search[{n}]",
            observation="A sentence. " * 80,
            attempts=[Attempt(reply="x")],
        )
        for n in range(1000)
    ]
    store.write([store.get(like).model_copy(update={"trajectory_id": "long", "steps": steps})])


with tempfile.TemporaryDirectory() as folder:
    store = grid_store(Path(folder, "store"), n_factors=3, n_episodes=100_000, n_steps=10)
    sample = connect(store).sql("select trajectory_id from trajectories order by 1 limit 8").fetchall()
    spare, *ids = [each for (each,) in sample]
    add_long_episode(store, spare)
    server = open_server(store, ACCESS, port=0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    site = f"http://127.0.0.1:{server.port}"
    report_pages("the overview, first visit", 2, [site])
    report_pages("the overview, again", 2, [site])
    report_pages("a share's tasks", None, [f"{site}/flips?estimand=shapley&of=f0&level=on&env=e&model=m"])
    report_pages(
        "two episodes side by side", None, [f"{site}/compare?a={ids[0]}&b={each}" for each in ids[1:4]]
    )
    report_pages("an episode", 0.3, [f"{site}/episode?id={each}" for each in ids])
    report_pages("an episode of 1,000 steps", 0.3, [f"{site}/episode?id=long"] * 3)
    report_pages("a search of all text", None, [f"{site}/episodes?q=further"])
    report_scrolling(f"{site}/episode?id=long")
    server.shutdown()
    report = Path(folder, "report.html")
    cost = measure([BIN / "traces", "report", "--store", store.path, "--out", report])
    print(f"{'traces report':44} {cost.wall_s:5.2f} s, {cost.cpu_s:5.2f} s CPU (aim: 30 s)")
    print(f"{'the report':44} {report.stat().st_size / 1e6:5.2f} MB (aim: 5 MB)")
