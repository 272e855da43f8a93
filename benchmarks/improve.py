"""Does `improve` write what does not help, and how many calls does its GEPA take? The models are scripted.

`luck`: every new text redraws each task's outcome, and none changes its chance. The methods take turns.

`calls`: each of six kinds of task needs its own rule in the prompt. Half of the reflector's proposals add a
rule for a failure that it was shown, a quarter add nothing of use, and a quarter lose a rule. Both sides
have the same models, 50 training and 50 validation tasks, and stop when all of the latter are solved. The
package has no held-out test, so ours is not counted.

docs/improve.md has the figures of: python benchmarks/improve.py --luck 60 --calls 3
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import gepa

from whyloop.analysis import connect, evidence
from whyloop.runners import Abilities, Request, Scripted, Search, Study, improve
from whyloop.runners.search.improving import METHODS
from whyloop.runners.search.methods import gepa as our_gepa
from whyloop.runners.search.trials import Trials

CHAT = Abilities(text=False)
KINDS = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"]
PROMPT = "Answer the question."


def study_of(folder: str, inputs: list[str], model: Scripted, seed: int) -> Study:
    table = Path(folder, "tasks.jsonl")
    rows = [json.dumps({"id": str(at), "input": text, "gold": "yes"}) for at, text in enumerate(inputs)]
    table.write_text("\n".join(rows))
    return Study(env="qa", data=table, models=[model], set={"system": PROMPT}, seed=seed)


class Lucky(NamedTuple):
    in_search: float
    """The winner's gain on the validation tasks, which chose it."""
    reported: float
    is_written: bool


def lucky_search(seed: int) -> Lucky | None:
    """Return None if no candidate beat the original."""
    method, draw = list(METHODS)[seed % len(METHODS)], random.Random(seed)

    def agent(request: Request) -> str:
        task = request.messages[-1].text
        chance = random.Random(f"{seed} {task}").uniform(0.1, 0.9)
        return "yes" if random.Random(f"{seed} {request.system} {task}").random() < chance else "no"

    def reflector(request: Request) -> str:
        idea = f"Try idea {draw.random()}."
        node = {"change": idea, "action": "write", "id": "react", "prompt": idea, "tools": True}
        replies = {
            "gepa": f"```\n{idea}\n```",
            "ace": json.dumps({"add": [idea], "tags": []}),
            "aflow": json.dumps(node | {"draws": 1, "reads_previous": False}),
        }
        return replies[method]

    with tempfile.TemporaryDirectory() as folder:
        study = study_of(folder, [f"Task {n}" for n in range(90)], Scripted(agent, abilities=CHAT), seed)
        result = improve(
            study,
            store := Path(folder, "store"),
            evidence,
            method=method,
            reflector=Scripted(reflector, "reflector", CHAT),
            rounds=1,
            proposals=3,
            train=16,
            validation=14,
            test=60,
        )
        if not result.winner:
            return None
        scores = dict(connect(store).sql("select candidate_id, validation_score from lineage").fetchall())
        gain = scores[result.winner.candidate_id] - next(iter(scores.values()))
        return Lucky(gain, result.effects[0]["effect"], bool(result.files))


def print_luck(searches: list[Lucky | None]) -> None:
    tested = [each for each in searches if each]
    print(
        f"{len(searches)} searches, {len(tested)} winners, {sum(each.is_written for each in tested)} written."
    )
    for name in ("in_search", "reported"):
        gains = [getattr(each, name) for each in tested]
        print(
            f"The winners' gain {name}: {fmean(gains):+.3f} +- {1.96 * stdev(gains) / len(gains) ** 0.5:.3f}"
        )


class Models:
    """The agent and the reflector of `calls`, which count how often they are asked."""

    def __init__(self, seed: int) -> None:
        self.calls, self._draw = Counter[str](), random.Random(seed)

    def agent(self, system: str, task: str) -> str:
        self.calls["agent"] += 1
        kind = task.split()[0]
        return "yes" if f"Mind {kind}." in system else f"unsure of {kind}"

    def reflector(self, prompt: str) -> str:
        self.calls["reflector"] += 1
        lines, failed = prompt.split("```")[1].strip().splitlines(), re.findall(r"unsure of (\w+)", prompt)
        luck = self._draw.random()
        if luck < 0.75 and failed:
            lines.append(f"Mind {self._draw.choice(failed)}." if luck < 0.5 else f"Think {luck}.")
        elif len(lines) > 1:
            lines.pop(self._draw.randrange(1, len(lines)))
        return "```\n{}\n```".format("\n".join(lines))


def count_calls(seed: int) -> tuple[int, int]:
    """Return the calls of our GEPA and of the package's default adapter."""
    inputs = [f"{KINDS[n % len(KINDS)]} {n}" for n in range(100)]
    ours, theirs = Models(seed), Models(seed)
    agent = Scripted(lambda request: ours.agent(request.system, request.messages[-1].text), abilities=CHAT)
    reflector = Scripted(lambda request: ours.reflector(request.messages[-1].text), "reflector", CHAT)
    with tempfile.TemporaryDirectory() as folder:
        study, store = study_of(folder, inputs, agent, seed), Path(folder, "store")
        search = Search(study, store, train=50, validation=50, test=0, reflector=reflector)
        trials = Trials(search, evidence)
        our_gepa.run(trials, rounds=100, proposals=1)
        winner = trials.winner()
    train, validation = (
        [
            {"input": inputs[int(task)], "additional_context": {}, "answer": "yes"}
            for task in search.tasks(split)
        ]
        for split in ("train", "validation")
    )
    found = gepa.optimize(
        {"system": PROMPT},
        train,
        validation,
        task_lm=lambda messages: theirs.agent(messages[0]["content"], messages[1]["content"]),
        reflection_lm=theirs.reflector,
        stop_callbacks=lambda state: max(state.program_full_scores_val_set) == 1,
        logger=argparse.Namespace(log=lambda message: None),
        seed=seed,
    )
    for text in (search.prompts(winner)["react"], found.best_candidate["system"]):
        assert all(f"Mind {kind}." in text for kind in KINDS), text
    return ours.calls.total(), theirs.calls.total()


def print_calls(counts: list[tuple[int, int]]) -> None:
    ours, theirs = zip(*counts, strict=True)
    print(f"Calls to solve every task: ours {ours}, the default adapter's {theirs}.")
    print(f"That is {fmean(ours):.0f} against {fmean(theirs):.0f}, or {sum(ours) / sum(theirs):.0%}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--luck", type=int, default=8, metavar="N", help="how many searches, or 0")
    parser.add_argument("--calls", type=int, default=1, metavar="N", help="how many searches, or 0")
    flags = parser.parse_args()
    if flags.luck:
        print_luck([lucky_search(seed) for seed in range(flags.luck)])
    if flags.calls:
        print_calls([count_calls(seed) for seed in range(flags.calls)])
