"""How long each command and its Python call take, on a small input and on a large one.

A command is a new process. A call is made in this process, which has its imports behind it. Each side plays a
scenario through in a folder of its own, and every model is instant. docs/speed.md has the table.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import _library
import pyarrow.compute as pc
import pyarrow.parquet as pq
from _logs import write_conversations
from _processes import BIN, measure
from _repository import Model, Repository, make_history, serving

from whyloop import analysis, runners, traces
from whyloop.runners import Study, run
from whyloop.traces import Store
from whyloop.traces.store.batches import list_batches
from whyloop.traces.store.publish import Manifest, publish

STORE = "trace-store"
MODELS = _library.__file__


class Work(NamedTuple):
    name: str
    command: str | Callable[[], object]
    call: Callable[[], object] | None = None


def rows(query: str) -> list[tuple[str, ...]]:
    return analysis.connect(STORE).sql(query).fetchall()


def attribution() -> object:
    return analysis.attribute(STORE).fetchall()


def open_viewer() -> None:
    """Start the viewer, and wait for its first page."""
    words = [BIN / "traces", "view", "--port", "0", "--no-open"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
        try:
            build_opener(ProxyHandler({})).open(viewer.stdout.readline().strip()).read()
        finally:
            viewer.terminate()


def scatter(copy: Path) -> None:
    """Copy the store as its writes left it before any compaction, with a batch for each."""
    for batch in list_batches(Path(STORE)).live:
        tables = {name: pq.read_table(path) for name, path in batch.files.items()}
        for origin in sorted(batch.origins):
            written = {name: [table.filter(pc.field("origin") == origin)] for name, table in tables.items()}
            publish(copy, Manifest([origin]), written)


def study(episodes: int) -> Iterator[Work]:
    """Four arms of the built-in loop read five pages in each episode, and share their replies."""
    _library.write_pages(Path("pages.json"), episodes, seed=1)
    Path("study.toml").write_text(
        f"env = '{MODELS}:Library'\nmodels = 'py:{MODELS}:reader'\ndata = 'pages.json'\n"
        f"set = {{tasks = {episodes // 4}, reads = 5}}\n"
        "vary = {temperature = [0, 0.3], regenerate = ['off', 'on']}"
    )
    Path("scores.py").write_text("def has_answer(episode):\n    return bool(episode.answer)\n")
    for name in ("run", "run, with nothing left to play"):
        yield Work(name, "runners run study.toml", lambda: run(Study.load("study.toml"), STORE))
    [(failed,), (other,)] = rows("select trajectory_id from trajectories where not solved limit 2")
    yield Work("rates", "traces rates", lambda: rows("from solve_rates"))
    yield Work("attribute", "traces attribute", attribution)
    yield Work("report", "traces report --out report.html")
    yield Work("view, to its first page", open_viewer)
    query = "select scaffold, avg(n_steps) from trajectories group by all"
    yield Work("sql", f"traces sql '{query}'", lambda: rows(query))
    yield Work("ls", "traces ls --where 'not solved'", lambda: rows("from trajectories where not solved"))
    yield Work("show", f"traces show {failed}", lambda: Store(STORE).get(failed))
    yield Work("diff", f"traces diff {failed} {other}")
    yield Work("label, to draw a sheet", "traces label sheet.csv --draw 20")
    yield Work("replay", f"runners replay {failed} --step 2", lambda: runners.replay(STORE, failed, step=2))
    yield Work("blame", f"runners blame {failed}", lambda: runners.blame(STORE, failed))
    yield Work(
        "label, by a model",
        f"runners label --model py:{MODELS}:labeller --kinds lost,other",
        lambda: runners.label(STORE, _library.labeller(), ["lost", "other"]),
    )
    yield Work(
        "rescore",
        "runners rescore --scorer scores:has_answer",
        lambda: runners.rescore(STORE, lambda episode: bool(episode.answer)),
    )
    yield Work("ask", "runners ask 'Read 2 pages from page 1' --study study.toml")
    scatter(Path("scattered"))
    yield Work("compact", "traces compact --store scattered", Store("scattered").compact)


def write_quiz(tasks: int, settings: str) -> None:
    Path("tasks.csv").write_text("input,gold\n" + "".join(f"Question {n},yes\n" for n in range(tasks)))
    Path("study.toml").write_text(
        f"env = 'qa'\nmodels = 'py:{MODELS}:guesser'\ndata = 'tasks.csv'\n{settings}"
    )


def search(tasks: int) -> Iterator[Work]:
    """GEPA tries three prompts, of which the last is better."""
    write_quiz(tasks, "set = {system = 'Answer.'}")
    options = {"reflector": _library.reflector(), "rounds": 1, "proposals": 3}
    yield Work(
        "improve",
        f"runners improve study.toml --reflector py:{MODELS}:reflector --rounds 1 --proposals 3",
        lambda: runners.improve(Study.load("study.toml"), STORE, analysis.evidence, **options),
    )


def screen(parts: int) -> Iterator[Work]:
    """A prompt's sections are screened on 100 tasks."""
    Path("rules.md").write_text("\n\n".join(f"# Rule {n}\nMind rule {n}." for n in range(parts)))
    write_quiz(100, "ablate = 'system'\nset = {system = '@rules.md'}")
    yield Work(
        "run --ablate",
        "runners run study.toml",
        lambda: run(Study.load("study.toml"), STORE, steer=analysis.proposal),
    )
    yield Work("attribute", "traces attribute", attribution)


class Clerk:
    def reply(self, messages: list[dict[str, object]]) -> str:
        return f"I have read {len(messages)} messages."


def logs(conversations: int) -> Iterator[Work]:
    """Conversations of about ten messages are imported, asked again and looked after."""
    write_conversations(Path("logs.jsonl"), conversations)
    os.utime("logs.jsonl", (0, 0))  # An import does not trust the time of a file that was just written.
    for name in ("import", "import, with nothing new"):
        yield Work(name, "traces import logs.jsonl", lambda: traces.import_traces("logs.jsonl", STORE))
    yield Work("audit", "traces audit", lambda: analysis.audit(STORE).fetchall())
    with serving(Clerk()) as url:
        steps = Study(
            env="steps", data=STORE, models=f"openai:m@{url}", limit=200, vary={"system": ["a", "b"]}
        )
        yield Work(
            "run steps, on 200 at most",
            f"runners run steps --data {STORE} --model openai:m@{url} --limit 200 --vary system=a,b "
            "--store asked",
            lambda: run(steps, "asked"),
        )
    yield Work(
        "export",
        "traces export --to jsonl --out out.jsonl",
        lambda: traces.export_traces(STORE, "out.jsonl", format="jsonl"),
    )
    yield Work("info", "traces info")
    yield Work("check", "traces check", Store(STORE).check)
    yield Work("copy", "traces copy --to copy", lambda: traces.copy_traces(STORE, "copy"))
    yield Work("redact", "traces redact word499", lambda: traces.redact_traces(STORE, patterns=["word499"]))
    where = "n_steps > 6"
    yield Work(
        "remove", f"traces remove --where '{where}' --yes", lambda: traces.remove_traces(STORE, where=where)
    )


def gate(tasks: int) -> Iterator[Work]:
    """A command agent makes four calls, and a commit changes the last two on three tasks in ten."""
    with serving(Model([0.7] * tasks, steps=4, seed=0)) as url:
        repository = Repository(Path.cwd(), url, tasks, steps=4, touched=0.3)
        yield Work(
            "run, to record the base",
            "runners run study.toml --set commit=main",
            lambda: run(Study.load("study.toml", set={"commit": "main"}), STORE),
        )
        repository.change("Found it.")
        yield Work(
            "run --vary commit",
            "runners run study.toml --vary commit=main,HEAD",
            lambda: run(Study.load("study.toml", vary={"commit": ["main", "HEAD"]}), STORE),
        )
        yield Work("attribute", "traces attribute", attribution)


def repo(commits: int) -> Iterator[Work]:
    """Each commit is a task. Its checks and its scoring run pytest, and the agent changes nothing."""
    make_history(Path("project"), commits)
    yield Work(
        "run repo",
        "runners run repo --data project --agent cmd:true",
        lambda: run(Study(env="repo", data="project", agent="cmd:true"), STORE),
    )


def no_input(_: int) -> Iterator[Work]:
    yield Work("--help", "traces --help")
    yield Work("list", "runners list")
    yield Work("record", "runners record -- true")
    yield Work("skill", "runners skill")


# Each has what its size counts, and a small and a large size.
SCENARIOS = {
    study: ("episodes", 200, 4000),
    screen: ("parts", 5, 40),
    search: ("tasks", 100, 550),
    logs: ("conversations", 100, 10_000),
    gate: ("tasks", 10, 50),
    repo: ("commits", 1, 4),
    no_input: ("", 0),
}


def seconds(scenario: Callable[[int], Iterator[Work]], size: int, *, by_command: bool) -> dict[str, float]:
    found = {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache, chdir(folder):
        os.environ["XDG_CACHE_HOME"] = cache
        for work in scenario(size):
            way, started = work.command if by_command else work.call, time.perf_counter()
            if isinstance(way, str):
                program, *arguments = shlex.split(way)
                measure([BIN / program, *arguments])
            elif way:
                with redirect_stderr(StringIO()):
                    way()
            if way:
                found[work.name] = time.perf_counter() - started
    return found


def main(names: list[str]) -> None:
    os.environ.pop("WHYLOOP_STORE", None)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"  # A repository's tests need pytest.
    print("| Input | Work | Command, small | Large | Python, small | Large |\n" + "|---" * 6 + "|")
    for scenario, (unit, *sizes) in SCENARIOS.items():
        if names and scenario.__name__ not in names:
            continue
        columns = [seconds(scenario, size, by_command=each) for each in (True, False) for size in sizes]
        for name in columns[0]:
            cells = [f"{column[name]:.2f}" if name in column else "" for column in columns]
            given = f"{' and '.join(f'{size:,}' for size in sizes)} {unit}" if unit else "none"
            print(f"| {given} | {name} | {' | '.join(cells + [''] * (4 - len(cells)))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(each.__name__ for each in SCENARIOS))
    main(parser.parse_args().scenarios)
