"""How fast granite reads and writes in Chromium, beside llama.cpp in this process. It needs `make web`.

These are tokens a second in Q8_0 on one thread of an AMD EPYC, which is as many as wllama takes on two cores.

    Where                Reads a prompt  Writes a reply
    Chromium             7.1             4.2
    llama.cpp by itself  98.9            27.2
"""

import runpy
import shutil
import threading
import time
from pathlib import Path

import llama_cpp
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
GRANITE = ROOT / "models" / "granite-4.0-350m-Q8_0.gguf"
PROMPT, TOKENS = "Count: " + " ".join(f"{number}," for number in range(40)), 32
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
GENERATE = """async ([prompt, max_tokens]) => {
    const { loadGguf } = await import("./gguf.js"), times = [];
    const engine = await loadGguf(document.getElementById("file").files[0]), began = performance.now();
    const onText = () => times.push((performance.now() - began) / 1000);
    const reply = await engine.generate({ prompt, max_tokens, temperature: 0 }, { tags: [], onText });
    return [engine.device, reply.prompt_tokens, times];
}"""


def in_chromium() -> tuple[str, int, list[float]]:
    with runpy.run_path(str(ROOT / "web" / "serve.py"))["server"]() as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.evaluate("document.body.insertAdjacentHTML('beforeend', '<input id=file type=file>')")
        page.set_input_files("#file", GRANITE)
        return tuple(page.evaluate(GENERATE, [PROMPT, TOKENS]))


def native(threads: int) -> tuple[str, int, list[float]]:
    model = llama_cpp.Llama(str(GRANITE), n_threads=threads, n_threads_batch=threads, verbose=False)
    began = time.perf_counter()
    chunks = model.create_completion(PROMPT, max_tokens=TOKENS, temperature=0, stream=True)
    times = [time.perf_counter() - began for chunk in chunks if chunk["choices"][0]["text"]]
    return f"{threads} of the CPU's threads", len(model.tokenize(PROMPT.encode())), times


if __name__ == "__main__":
    theirs = in_chromium()
    sides = {"Chromium": theirs, "native": native(int(theirs[0].split()[0]) if "CPU" in theirs[0] else 2)}
    for side, (device, n_read, times) in sides.items():
        writing = (len(times) - 1) / (times[-1] - times[0])
        print(f"{side}, on {device}: reads {n_read / times[0]:.1f} and writes {writing:.1f} tokens a second")
