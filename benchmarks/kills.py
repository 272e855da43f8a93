"""Kill runs, imports, compactions, removals and redactions while they write, and check the store each time.

Usage: python benchmarks/kills.py [KILLS] [SEED]

In 1,000 kills, of 215 runs, 216 imports, 160 compactions, 185 removals and 224 redactions, nothing that had
been shown was lost or doubled, and nothing that was removed came back. The tests run a short version of it.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from whyloop.runners import Scripted, Study, run
from whyloop.traces import Store, import_traces, redact_traces, remove_traces

JOBS = ("run", "import", "compact", "remove", "redact")
PRELOADED = ["whyloop.runners.execution.run", "whyloop.runners.envs.qa", "whyloop.traces.imports.importer"]
_EPISODES = """
    select task_id, count(distinct trajectory_id), count(step), count(components)
    from trajectories left join steps using (trajectory_id) group by task_id
"""


def do(job: str, store: Path, number: int, target: str) -> None:
    """Each new episode's answer holds a secret, and its task's id begins with the round's number."""
    tasks, answer = [f"{number}/{n}" for n in range(3)], f"The key is secret-{number % 7}-of-ours."
    if job == "run":
        table = store.with_name("tasks.csv")
        table.write_text("id,input,gold\n" + "".join(f"{each},Say it.,It\n" for each in tasks))
        run(Study(env="qa", data=table, name=f"s{number}", models=[Scripted(lambda _: answer)]), store)
    elif job == "import":
        said = [{"role": "assistant", "content": answer}]
        chats = store.with_name("chats.jsonl")
        chats.write_text("".join(json.dumps({"id": each, "messages": said}) + "\n" for each in tasks))
        import_traces(chats, store, study=f"s{number}", columns={"task_id": "id"})
    elif job == "compact":
        Store(store).compact()
    elif job == "remove":
        remove_traces(store, where=target)
    else:
        redact_traces(store, secrets=[target])


def die_while_writing(fatal: int, delay: float, job: str, store: Path, number: int, target: str) -> None:
    """At the start of the file operation `fatal`, or `delay` seconds into it."""
    operations = iter(range(sys.maxsize))

    def watch(event: str, arguments: tuple[object, ...]) -> None:
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        is_ours = writes and str(arguments[0]).startswith(str(store))
        if (
            is_ours
            and (event != "os.remove" or Path(str(arguments[0])).exists())
            and next(operations) == fatal
        ):
            kill = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL])
            kill.start() if delay else kill.run()

    sys.addaudithook(watch)
    do(job, store, number, target)


def episodes_in(store: Store) -> set[str]:
    found = store.query(lambda connection: connection.execute(_EPISODES).fetchall())
    assert all(counts == [1, 1, 1] for _, *counts in found), "An episode is doubled, or lacks a part."
    assert not store.check(), store.check()
    return {task for task, *_ in found}


def holds(folder: Path, secret: str) -> bool:
    """A draft is read too, and one that is cut short counts. A killed run's claim lists only hashes."""
    files = [path for path in folder.glob("*/*") if path.stat().st_size and path.suffix != ".keys"]
    return any(path.suffix != ".parquet" or secret in str(pq.read_table(path).to_pylist()) for path in files)


def torture(kills: int, seed: int = 0) -> Counter[str]:
    """Return the kills of each job. It raises an AssertionError at the first broken promise."""
    chance, killed, context = random.Random(seed), Counter[str](), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        store, removed = Store(Path(folder, "store")), set[str]()
        do("import", store.path, 0, "")
        shown, number = episodes_in(store), 0
        # It follows how many file operations each job has, so that most rounds end in a kill.
        reach = dict.fromkeys(JOBS, 20)
        while killed.total() < kills:
            number += 1
            job = chance.choice(JOBS)
            doomed = set(chance.sample(sorted(shown), len(shown) // 3)) if job == "remove" else set()
            target = (
                f"task_id in {(*doomed, '', '')}"
                if job == "remove"
                else f"secret-{chance.randrange(7)}-of-ours"
            )
            fate = chance.randrange(reach[job]), chance.choice([0, chance.uniform(0, 0.003)])
            process = context.Process(target=die_while_writing, args=(*fate, job, store.path, number, target))
            process.start()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL), f"The {job} failed."
            killed[job] += process.exitcode != 0
            reach[job] = reach[job] + 1 if process.exitcode else fate[0] + 2
            now = episodes_in(store)
            assert shown - now in (set(), doomed), (
                "Something that was shown is lost, or a removal is half done."
            )
            assert not now & removed, "Something that was removed came back."
            if process.exitcode == 0:
                assert not now & doomed, "A removal left something."
                assert job != "redact" or not holds(store.path, target), "A redaction left the secret."
            shown, removed = now, removed | (shown - now)
    return killed


if __name__ == "__main__":
    os.environ["XDG_CACHE_HOME"] = (cache := tempfile.TemporaryDirectory()).name
    counts = torture(*map(int, sys.argv[1:] or [50]))
    print(", ".join(f"{job}: {counts[job]}" for job in JOBS))
    print(f"After {counts.total()} kills, nothing that was shown is lost, doubled or back from a removal.")
