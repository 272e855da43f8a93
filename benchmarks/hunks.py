"""How often `--ablate A..B` names the guilty hunk, and what that costs against trying each hunk alone.

Among 20 hunks, 10 alter requests, and one of those loses 0.15. The halves and the rounds are those of
`runners run`, NumPy draws the outcomes, and the product's SQL steers and judges them. Every episode counts as
paid for in full, those that record the later commit too. `--commands` plays one such study through the
commands, on a server that counts its calls.

With `--trials 500`, this benchmark simulates 500 studies for each row, through the product's SQL. The agent
is as noisy as gpt-4o on tau-bench. "Each alone" is an arm for every hunk, with the fewest episodes that find
the guilty one in 80% of studies.

    Tasks  Loss  Guilty named  An innocent named  Episodes  Each alone  Share
    200    0.15  99.6%         0.4%               665       4,515       0.15
    40     0.15  98.8%         0.2%               530       4,620       0.11
    200    none                0.4%               1,396

With `--commands` it plays one study of the first row through `runners run`, with a command for an agent. That
names the guilty hunk in 401 calls.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import NormalDist

import numpy as np
from _simulated import ARM, Played, stored

from whyloop.runners.study.designs import MOST_PAIRS, pairs_by_round, random_half
from whyloop.schema.run import Contrast, Design, Piece

N_HUNKS, LOSS = 20, 0.15
PARTS = [f"change.{number}" for number in range(N_HUNKS // 2)]
GUILTY = PARTS[0]
_SHAPE = (0.63, 0.88)
_STUDIES_IN_A_STORE = 500


def chances(rng: np.random.Generator, n_tasks: int) -> np.ndarray:
    """Draw each task's chance, for an agent that is fitted to gpt-4o on tau-bench."""
    return rng.beta(*_SHAPE, n_tasks)


def kept_share(loss: float) -> float:
    return 1 - loss * sum(_SHAPE) / _SHAPE[0]


@cache
def _sides(number: int) -> np.ndarray:
    return np.array([half for turn in range(MOST_PAIRS) for half in random_half(PARTS, f"{number}/{turn}")])


def drawn(number: int, n_tasks: int, loss: float) -> Played:
    """Draw all the pairs that a study could come to."""
    rng, turns = np.random.default_rng(number), np.arange(MOST_PAIRS).repeat(2)
    sides = _sides(number)
    samples, tasks = np.divmod(turns, n_tasks)
    chance = chances(rng, n_tasks)[tasks] * np.where(np.char.startswith(sides, "+"), kept_share(loss), 1)
    design = Design(
        design_id=str(number),
        env=str(number),
        arm_id=ARM.arm_id,
        kind="halves",
        contrasts=[Contrast(factor=part, level="on", baseline="off") for part in PARTS],
        pieces=[Piece(source="A..B", name=part, text="") for part in PARTS],
    )
    return Played(design, tasks.astype(str), sides, rng.random(len(turns)) < chance, samples)


def first(study: Played, n_pairs: int) -> Played:
    return Played(study.design, *(column[: 2 * n_pairs] for column in study[1:]))  # pyright: ignore


def screened(studies: list[Played]) -> list[tuple[int, set[str]]]:
    """Play each study in rounds. Return its pairs, and the parts that its answer says hurt."""
    n_pairs, going = {}, studies
    for end in pairs_by_round(MOST_PAIRS):
        n_pairs |= {each.design.env: end for each in going}
        with stored([first(each, end) for each in going]) as connection:
            query = "select design_id from _proposals('_stored_designs', 'solved') where len(in_doubt) > 0"
            in_doubt = {design_id for (design_id,) in connection.execute(query).fetchall()}
        if not (going := [each for each in going if each.design.design_id in in_doubt]):
            break
    with stored([first(each, n_pairs[each.design.env]) for each in studies]) as connection:
        query = "select env, list(factor) from screen() where verdict = 'hurts' group by env"
        named = dict(connection.execute(query).fetchall())
    return [(n, set(named.get(env, ()))) for env, n in n_pairs.items()]


@cache
def each_alone(n_tasks: int) -> int:
    """Find the fewest episodes in which one arm for each hunk, and one for all, name the guilty in 80%."""
    rng, z = np.random.default_rng(0), NormalDist().inv_cdf(1 - 0.025 / N_HUNKS)
    for n in range(50, 2000, 5):
        chance = np.array([chances(rng, n_tasks)[np.arange(n) % n_tasks] for _ in range(4000)])
        without, whole = (
            rng.random(chance.shape) < chance,
            rng.random(chance.shape) < chance * kept_share(LOSS),
        )
        gains = without.astype(int) - whole
        if np.mean(gains.mean(1) > z * gains.std(1, ddof=1) / np.sqrt(n)) >= 0.8:
            return n * (N_HUNKS + 1)
    raise AssertionError("No size has that power.")


def simulate(n_studies: int) -> None:
    print("| Tasks | Loss | Guilty named | An innocent named | Episodes | Each alone | Share |")
    print("|---" * 7 + "|")
    for n_tasks, loss in [(200, LOSS), (40, LOSS), (200, 0)]:
        found = []
        for start in range(0, n_studies, _STUDIES_IN_A_STORE):
            numbers = range(start, min(start + _STUDIES_IN_A_STORE, n_studies))
            found += screened([drawn(number, n_tasks, loss) for number in numbers])
        guilty = {GUILTY} if loss else set()
        right = np.mean([bool(named & guilty) for _, named in found])
        wrong = np.mean([bool(named - guilty) for _, named in found])
        episodes = n_tasks + 2 * np.mean([n_pairs for n_pairs, _ in found])
        alone = each_alone(n_tasks) if loss else None
        against = f"{alone:,} | {episodes / alone:.2f}" if alone else " | "
        print(f"| {n_tasks} | {loss} | {right:.1%} | {wrong:.1%} | {episodes:,.0f} | {against} |", flush=True)


_AGENT = """
import json, os, sys, urllib.request
import rules

said = [{"role": "system", "content": " ".join(rules.RULES)}, {"role": "user", "content": sys.stdin.read()}]
body = json.dumps({"model": "m", "messages": said}).encode()
response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(json.load(response)["choices"][0]["message"]["content"])
"""


def _rules(word: str) -> str:
    lines = [f"RULES.append('{word}{n}.')" if n % 2 else f"# A comment, {word}." for n in range(N_HUNKS)]
    return "RULES = []\n" + "".join(line + "\n" * 9 for line in lines)


def through_the_commands(n_tasks: int = 200) -> None:
    rng, calls = random.Random(0), []
    chance = chances(np.random.default_rng(0), n_tasks)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
            calls.append(messages)
            task = messages[-1]["content"].strip()
            share = kept_share(LOSS) if "new7." in messages[0]["content"] else 1
            is_right = task.isdigit() and rng.random() < chance[int(task)] * share
            message = {"role": "assistant", "content": "yes" if is_right else "no"}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self.wfile.write(json.dumps({"model": "m", "choices": choices}).encode())

        def log_message(self, *_: object) -> None:  # pyright: ignore
            pass

    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

        def do(*words: str) -> None:
            subprocess.run(words, cwd=folder, env=variables, check=True)

        Path(folder, "agent.py").write_text(_AGENT)
        Path(folder, "tasks.csv").write_text("input,gold\n" + "".join(f"{n},yes\n" for n in range(n_tasks)))
        do("git", "init", "-q")
        for word in ("old", "new"):
            Path(folder, "rules.py").write_text(_rules(word))
            do("git", "add", ".")
            do("git", "-c", "user.name=B", "-c", "user.email=b@example.invalid", "commit", "-qm", word)
        model = f"openai:m@http://127.0.0.1:{server.server_port}/v1"
        study = ["qa", "--data", "tasks.csv", "--agent", "cmd:python -S agent.py", "--model", model]
        do("runners", "run", *study, "--ablate", "HEAD~..HEAD")
        do("traces", "attribute")
        server.shutdown()
    print(
        f"\nThe guilty hunk is change.rules.py#8. Calls: {len(calls):,}. Each alone: {each_alone(n_tasks):,}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--commands", action="store_true")
    given = parser.parse_args()
    if given.commands:
        through_the_commands()
    else:
        simulate(given.trials)
