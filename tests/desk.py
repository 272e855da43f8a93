"""A small environment with chained ids, and models that say what they are told to."""

import json

from whyloop.runners import Environment, LoopOptions, Problem, Result, Scripted, Session, Study, Tool, run
from whyloop.schema import Score

NOTE = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class Drawer(Session):
    def __init__(self):
        self.notes = []

    async def call(self, call):
        if call.name == "write":
            self.notes.append(call.arguments["text"])
        return Result("jammed", is_error=True) if call.name == "jam" else Result(f"notes: {self.notes}")


class Desk(Environment):
    name = "desk"
    instructions = "Keep notes."
    tools = (Tool("read", mutates=False), Tool("write", "Adds a note.", NOTE), Tool("jam"))
    loop_options = LoopOptions(max_tool_errors=4)

    def __init__(self, *, tasks: int = 1):
        self._tasks = tasks

    def problems(self, replicate):
        return [Problem(f"t{number}", f"Task {number}", "done") for number in range(self._tasks)]

    async def open(self, problem):
        return Drawer()

    def score(self, problem, outcome):
        return [Score(scorer="desk", solved=outcome.answer == problem.gold)]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def saying(*replies, abilities=None):
    """A model that gives these replies in turn, and the last one for ever. It keeps its requests."""
    requests = []

    def script(request):
        requests.append(request)
        return replies[min(len(requests), len(replies)) - 1]

    model = Scripted(script, abilities=abilities)
    model.requests = requests
    return model


def play(store, model, **settings):
    """One episode at the desk."""
    run(Study(env=Desk(), models=[model], set=settings), store)
    return store.read()[-1]


def verdicts(episode):
    return [[attempt.verdict for attempt in step.attempts] for step in episode.steps]
