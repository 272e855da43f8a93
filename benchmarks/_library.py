"""A study with an instant model: read some pages of a library, then give the first word of the last one.

peers/inspect_library.py is the same study for Inspect AI.
"""

import itertools
import json
import random
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

from whyloop.runners import (
    Abilities,
    Call,
    Environment,
    Outcome,
    Problem,
    Reply,
    Request,
    Result,
    Scripted,
    Session,
    Tool,
)
from whyloop.schema import Score
from whyloop.schema.messages import CallPart

PAGE = {"type": "integer", "description": "The page's number."}


class Shelf(Session):
    def __init__(self, pages: list[str]) -> None:
        self._pages = pages

    def page(self, number: int) -> str:
        return self._pages[number % len(self._pages)]

    async def call(self, call: Call) -> Result:
        return Result(self.page(call.arguments["page"]))


class Library(Environment):
    name = "library"
    instructions = "Answer from the library."
    tools = (
        Tool("read", "Read a page.", {"type": "object", "properties": {"page": PAGE}, "required": ["page"]}),
    )

    def __init__(self, data: Path, *, tasks: int, reads: int = 3) -> None:
        self._shelf = Shelf(json.loads(data.read_text()))
        self._numbers, self._reads = range(tasks), reads

    def problems(self, replicate: int) -> Iterator[Problem]:
        for number in self._numbers:
            start = number * max(1, self._reads)
            question = f"Read {self._reads} pages from page {start} and give the word that begins the last."
            last_read = self._shelf.page(start + self._reads - 1) if self._reads else question
            yield Problem(str(number), question, last_read.partition(" ")[0])

    async def open(self, problem: Problem) -> Session:
        return self._shelf

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        return [Score(scorer="exact", solved=outcome.answer == problem.gold)]


def reader() -> Scripted:
    """It errs more often at a higher temperature, so that arms differ."""

    def reply(request: Request) -> Reply:
        texts = [message.text for message in request.messages]
        _, reads, _, _, _, start, *_ = texts[1].split()
        usage = {"prompt_tokens": sum(map(len, texts)) // 4, "completion_tokens": 8}
        if (done := len(texts) // 2 - 1) < int(reads):
            return Reply(calls=[CallPart("read", json.dumps({"page": int(start) + done}))], **usage)
        errs = zlib.crc32(start.encode()) % 100 < 100 * request.temperature
        return Reply("I lost my place." if errs else texts[-1].partition(" ")[0], **usage)

    return Scripted(reply, abilities=Abilities(text=False, native_tools=True))


def guesser() -> Scripted:
    """It answers yes more often where its prompt has the third rule."""

    def reply(request: Request) -> Reply:
        sent = json.dumps(request.as_json())
        is_right = random.Random(sent).random() < (0.6 if "Mind rule 3." in sent else 0.4)
        return Reply("yes" if is_right else "no", prompt_tokens=len(sent) // 4, completion_tokens=1)

    return Scripted(reply, "guesser")


def reflector() -> Scripted:
    """It proposes one rule after another."""
    numbers = itertools.count(1)
    return Scripted(lambda _: f"```\nMind rule {next(numbers)}.\n```", "reflector")


def labeller() -> Scripted:
    return Scripted(
        lambda _: json.dumps({"reason": "It lost its place.", "kind": "lost", "step": 0}), "labeller"
    )


def write_pages(path: Path, count: int, seed: int = 0) -> None:
    """300 words each, drawn one by one from Python's manual, so that no phrase repeats by design."""
    words, chance = re.findall(r"[A-Za-z]+", " ".join(topics.values())), random.Random(seed)
    path.write_text(json.dumps([" ".join(chance.choices(words, k=300)) for _ in range(count)]))


def run_command(folder: Path, store: Path, temperatures: Iterable[float], **options: int) -> list[str | Path]:
    """An arm for each temperature, on the pages.json in `folder`. `options` are those of `Library`."""
    study = folder / "library.toml"
    study.write_text(f"env = '{__file__}:Library'\nmodels = 'py:{__file__}:reader'\ndata = 'pages.json'")
    varied = f"--vary=temperature={','.join(map(str, temperatures))}"
    settings = [f"--set={name}={value}" for name, value in options.items()]
    runners = Path(sys.executable).with_name("runners")
    return [runners, "run", study, "--store", store, "--no-share", varied, *settings]
