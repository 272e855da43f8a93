"""Sums, and scripted models that do them only when their instructions hold the planted words."""

import re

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
