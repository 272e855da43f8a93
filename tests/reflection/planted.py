"""Sums, and scripted models that do them only when their instructions hold the planted words."""

import json
import os
import re
import signal
from pathlib import Path

from whyloop.runners import Environment, LoopOptions, Problem, Result, Session, Tool
from whyloop.schema import Score

PLANTED = "Add the two numbers."
_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class Notepad(Session):
    async def call(self, call):
        return Result("noted-by-research")


class Sums(Environment):
    name, instructions = "sums", "Do your best."
    loop_options = LoopOptions(dialect="react-text")
    tools = (Tool("note", "keeps a note", _TEXT), Tool("finish", "gives the answer", _TEXT, final=True))
    defaults = {"regenerate": "off"}

    def problems(self, replicate):
        return [Problem(f"s{n}", f"{1000 + n} plus 7000", str(8000 + n)) for n in range(20)]

    async def open(self, problem):
        return Notepad()

    def score(self, problem, outcome):
        solved = outcome.answer == problem.gold
        words = "Right." if solved else f"It said {outcome.answer}, and the total is {problem.gold}."
        return [Score(scorer="sum", solved=solved, score=float(solved), feedback=words, uses_gold=not solved)]


def solve(request):
    """With tools it needs PLANTED. Without, it copies what it was handed, unless told to be stubborn."""
    total = sum(map(int, re.search(r"Question: (\d+) plus (\d+)", request.prompt).groups()))
    if request.prompt.endswith("Thought:"):
        handed = re.search(r"Its answer was: (\w+)", request.prompt)
        return f" by-answer\nAnswer: {'no' if 'Be stubborn' in request.prompt or not handed else handed[1]}"
    if "Observation 1" not in request.prompt:
        return " by-research\nAction 1: Note[x]"
    return f" I use b2.\nAction 2: Finish[{total if PLANTED in request.prompt else 'dunno'}]"


def reflect(request):
    """Its first idea is useless, and its second is the planted one."""
    prompt = request.prompt
    if "Make one new edit" in prompt:
        text = PLANTED if "Guess: 0.00" in prompt or '"Guess."' in prompt else "Guess."
        node = {"id": "solve", "prompt": text, "tools": True, "draws": 1, "reads_previous": False}
        return json.dumps({"change": text[:-1], "action": "write", **node})
    if "An agent had this playbook" in prompt:
        tags = [{"id": "b1", "tag": "harmful"}, {"id": "b2", "tag": "helpful"}]
        delta = {"tags": tags, "add": ["Guess." if "(empty)" in prompt else PLANTED]}
        return f"```json\n{json.dumps(delta)}\n```"
    return f"```\n{PLANTED}\n```"


def model():
    """For both roles. It logs what it is asked, and can kill its process at the Nth request."""

    def script(request):
        with Path(os.environ["REQUEST_LOG"]).open("a") as log:
            print(json.dumps(request.prompt), file=log)
        if len(Path(log.name).read_text().splitlines()) == int(os.environ.get("DIE_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        return (reflect if request.prompt.startswith("<|im_start|>") else solve)(request)

    return script
