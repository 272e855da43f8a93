"""`search` in a corpus of a million generated pages: its time, and the memory of the process that does it.

It makes 200 searches of each kind. On one core of a busy two-core x86-64 machine, indexing took 59 s of CPU
and 418 MB, and the process that searched 138 MB.

    A search for            Median, ms  Slowest, ms  Slowest, ms of CPU
    a title                 0.04        3            0.3
    a near miss             4           32           24
    a miss of common words  5           16           12
    a miss of 30 words      22          46           30
"""

import asyncio
import json
import os
import random
import resource
import statistics
import string
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from whyloop.runners import Call
from whyloop.runners.suites.wiki import Browsing
from whyloop.runners.suites.wiki.corpus import Corpus

N_PAGES, N_WORDS, N_SEARCHES = 1_000_000, 200_000, 200
AIM_MS, AIM_MB = 50, 1000

draw = random.Random(0)
WORDS = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 9))) for _ in range(N_WORDS)]
# Zipf's law, under which the commonest word is in a quarter of the titles.
ZIPF = list(accumulate(1 / rank for rank in range(1, N_WORDS + 1)))


def phrase(n_words: int) -> str:
    return " ".join(draw.choices(WORDS, cum_weights=ZIPF, k=n_words))


def write_pages(path: Path) -> list[str]:
    """Return some of the titles."""
    texts = [" ".join(phrase(12).capitalize() + "." for _ in range(5)) for _ in range(1000)]
    titles: dict[str, None] = {}
    while len(titles) < N_PAGES:
        titles[phrase(draw.randint(1, 5)).title()] = None
    with path.open("w") as file:
        file.writelines(json.dumps({"title": title, "text": draw.choice(texts)}) + "\n" for title in titles)
    return draw.sample(list(titles), N_SEARCHES)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def index(path: Path) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    assert Corpus.on_disk([path]).n_pages == N_PAGES
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{'indexing a million pages':32} {wall:5.1f} s, {cpu:5.1f} s CPU, {peak_mb():.0f} MB")


async def search(path: Path, titles: list[str]) -> None:
    session = Browsing(Corpus.on_disk([path]))
    kinds = {
        "a title": titles,
        "a near miss": [f"{title} (0)" for title in titles],
        "a miss of 30 words": [phrase(30) for _ in titles],
        "a miss of common words": [
            " ".join([*draw.sample(WORDS[:20], draw.randint(1, 8)), "0"]) for _ in titles
        ],
    }
    for kind, entities in kinds.items():
        walls, cpus = [], []
        for entity in entities:
            wall, cpu = time.perf_counter(), time.process_time()
            result = await session.call(Call("search", {"entity": entity}))
            walls.append(1000 * (time.perf_counter() - wall))
            cpus.append(1000 * (time.process_time() - cpu))
            assert (entities is titles) != result.text.startswith("Could not find")
        print(
            f"{'search, ' + kind:32} median {statistics.median(walls):5.2f} ms, slowest {max(walls):.1f} ms; "
            f"CPU {statistics.median(cpus):5.2f} and {max(cpus):4.1f} ms, {max(cpus) / AIM_MS:.2f}x the aim"
        )
    print(f"{'search, peak memory':32} {peak_mb():.0f} MB, {peak_mb() / AIM_MB:.2f}x the aim")


# Each stage has a process of its own, so that its peak memory is its own.
match sys.argv[1:]:
    case []:
        with tempfile.TemporaryDirectory() as folder:
            for stage in ("write", "index", "search"):
                command = [sys.executable, __file__, stage, folder]
                subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": folder})
    case ["write", folder]:
        Path(folder, "titles.json").write_text(json.dumps(write_pages(Path(folder, "pages.jsonl"))))
    case ["index", folder]:
        index(Path(folder, "pages.jsonl"))
    case ["search", folder]:
        asyncio.run(search(Path(folder, "pages.jsonl"), json.loads(Path(folder, "titles.json").read_text())))
