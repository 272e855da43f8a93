"""Find the best neighbour, one or two hops away, in a graph whose values only a tool can see."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from ...schema import Score
from .. import prompts
from ..envs.base import Environment, LoopOptions, Outcome, Problem, Session, narrowed, one_argument
from ..envs.scorers import calls_in, pass_or_fail
from ..messages import Action, Call, Result, Tool, Turn

NODES = [f"n{number}" for number in range(16)]
VALUES = range(10)
DEGREES = range(2, 5)
KINDS = {"top1": 1, "top2": 2}
TASKS_PER_REPLICATE = 60

_NODE = one_argument("node", enum=NODES)
NEIGHBORS = Tool("neighbors", "lists a node's out-neighbours", _NODE, ids=("node",), repeatable=True)
MAX_VALUE = Tool("max_value", "gives the best node of the last list", mutates=False)
FINISH = Tool("finish", "gives the answer", _NODE, ids=("node",), final=True)


def _best(graph: dict[str, Any], nodes: Sequence[str]) -> str:
    return max(nodes, key=lambda node: (graph["values"][node], -NODES.index(node)))


def _path(graph: dict[str, Any], hops: int) -> list[str]:
    path = [graph["start"]]
    for _ in range(hops):
        path.append(_best(graph, graph["edges"][path[-1]]))
    return path


def _results(turns: Sequence[Turn]) -> list[Result]:
    return [result for turn in turns for result in turn.results]


def _reached(problem: Problem, results: Sequence[Result]) -> set[str]:
    return {problem.data["start"], *(node for result in results for node in result.text.split())}


class Walk(Session):
    def __init__(self, graph: dict[str, Any]) -> None:
        self._graph = graph
        self._last_list: list[str] = []

    async def call(self, call: Call) -> Result:
        if call.name == MAX_VALUE.name:
            return Result(_best(self._graph, self._last_list))
        self._last_list = self._graph["edges"][call.arguments["node"]]
        return Result(" ".join(self._last_list))


class Graph(Environment):
    name = "graph"
    loop_options = LoopOptions(dialect="react-text")
    tools = (NEIGHBORS, MAX_VALUE, FINISH)
    instructions = prompts.text("graph.txt")
    defaults = {"regenerate": "off", "max_steps": "12", "max_new_tokens": "96"}

    def problems(self, replicate: int) -> Iterator[Problem]:
        for number in range(TASKS_PER_REPLICATE):
            draw = random.Random(f"graph/{replicate}/{number}")
            others = {node: [other for other in NODES if other != node] for node in NODES}
            graph = {
                "values": {node: draw.choice(VALUES) for node in NODES},
                "edges": {
                    node: sorted(draw.sample(others[node], draw.choice(DEGREES)), key=NODES.index)
                    for node in NODES
                },
                "start": draw.choice(NODES),
            }
            kind = list(KINDS)[number % len(KINDS)]
            gold = _path(graph, KINDS[kind])[-1]
            yield Problem(f"g{number:02}", f"{kind} {graph['start']}", gold, kind, data=graph)

    async def open(self, problem: Problem) -> Session:
        return Walk(problem.data)

    def legal(self, problem: Problem, opening: Result | None, turns: Sequence[Turn]) -> Sequence[Tool]:
        seen = _reached(problem, [result for result in _results(turns) if not result.withheld])
        nodes = {"node": [node for node in NODES if node in seen]}
        # The model knows that it has asked for a list, even when the list is withheld.
        if _results(turns):
            return [narrowed(NEIGHBORS, nodes), MAX_VALUE, narrowed(FINISH, nodes)]
        return [narrowed(NEIGHBORS, nodes), narrowed(FINISH, nodes)]

    def objection(self, problem: Problem, call: Call, turns: Sequence[Turn]) -> str | None:
        if call.name == MAX_VALUE.name:
            return None if _results(turns) else "There is no list yet."
        node = call.arguments["node"]
        return None if node in _reached(problem, _results(turns)) else f"No tool has returned {node}."

    def gold(self, problem: Problem) -> list[Action]:
        *visited, answer = _path(problem.data, KINDS[problem.kind or ""])
        calls = []
        for node in visited:
            calls += [Call(NEIGHBORS.name, {"node": node}), Call(MAX_VALUE.name)]
        return [Action([call]) for call in [*calls, Call(FINISH.name, {"node": answer})]]

    def chance(self, problem: Problem) -> float:
        return 1 / len(NODES)

    def score(self, problem: Problem, outcome: Outcome) -> list[Score]:
        solved = outcome.answer == problem.gold
        expanded = [call.arguments for call in calls_in(outcome) if call.name == NEIGHBORS.name]
        path = _path(problem.data, KINDS[problem.kind or ""])
        missed = [node for node in path[:-1] if {"node": node} not in expanded]
        feedback = f"The path is {' -> '.join(path)}, and the answer given was {outcome.answer or 'none'}."
        if missed:
            feedback += f" The neighbours of {missed[0]} were never listed."
        return [pass_or_fail("graph", self.version, solved, "Right." if solved else feedback)]


environment = Graph
