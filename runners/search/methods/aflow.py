"""AFlow (Zhang et al. 2024) searches a tree of workflows. A workflow is data, and an edit is one node."""

import json
import math
import random
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ....schema import Candidate
from ....traces.errors import UserError, log
from ... import prompts
from ...agents.loop.strategies import Single
from ..search import Search
from ..trials import Trials

_TOP, _UNIFORM_SHARE, _SHARPNESS = 3, 0.3, 20
_TASKS_SHOWN = 2


class NodeEdit(BaseModel, extra="forbid"):
    change: Annotated[str, Field(max_length=100)]
    action: Literal["write", "remove"]
    id: Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,40}$")]
    prompt: Annotated[str, Field(max_length=2000)]
    tools: bool
    draws: Literal[1, 3, 5]
    reads_previous: bool


def check(search: Search) -> None:
    strategy = search.candidates.strategy(search.seed)
    if not (search.seed.workflow or isinstance(strategy, Single)):
        raise UserError(
            "aflow rewires whyloop's own loop, from a Workflow or a strategy of one step, such as react. "
            "For anything else, choose another --method."
        )
    if not search.candidates.instructions(search.seed):
        raise UserError("aflow writes each node's instructions. Add --edit system.")


def run(trials: Trials, rounds: int, proposals: int) -> None:
    search, template = trials.search, prompts.template("aflow.jinja")
    draw, tree = random.Random(search.study.seed), [search.seed]
    for _ in trials.rounds(rounds):
        scores = {each.candidate_id: fmean(trials.known_fitness(each)) for each in tree}
        parents = [search.candidate(_select(scores, draw)) for _ in range(proposals)]
        questions = [
            template.render(
                score=scores[parent.candidate_id],
                nodes=[
                    json.dumps(node | {"prompt": search.prompts(parent)[node["id"]]}, ensure_ascii=False)
                    for node in _nodes(search, parent)
                ],
                tried=[
                    (each.change, scores[each.candidate_id])
                    for each in tree
                    if each.parent_id == parent.candidate_id
                ],
                briefing=trials.briefing(parent, trials.telling_tasks(parent, _TASKS_SHOWN)),
                cost=trials.aims_at_cost,
            )
            for parent in parents
        ]
        children = []
        for parent, edit in zip(parents, search.ask_all_for(NodeEdit, questions), strict=True):
            try:
                if edit and (child := _edited(search, parent, edit)) not in tree:
                    tree.append(child)
                    children.append(child)
            except UserError as error:
                log.info(f"  An edit is dropped. {error}")
        trials.race(children)


def _select(scores: dict[str, float], draw: random.Random) -> str:
    """Draw one of the best few, by a softmax of their scores mixed with a uniform choice."""
    top = sorted(scores, key=lambda key: -scores[key])[:_TOP]
    soft = [math.exp(_SHARPNESS * (scores[key] - scores[top[0]])) for key in top]
    weights = [_UNIFORM_SHARE / len(top) + (1 - _UNIFORM_SHARE) * each / sum(soft) for each in soft]
    return draw.choices(top, weights)[0]


def _nodes(search: Search, candidate: Candidate) -> list[dict[str, Any]]:
    """A strategy of one segment is a workflow of one node."""
    strategy = search.candidates.strategy(candidate)
    assert strategy
    first = strategy.modules[0]
    return candidate.workflow or [{"id": first.module_id, "tools": first.tools, "thinks": first.thinks}]


def _edited(search: Search, parent: Candidate, edit: NodeEdit) -> Candidate:
    nodes = _nodes(search, parent)
    place = next((number for number, node in enumerate(nodes) if node["id"] == edit.id), len(nodes))
    before, after = nodes[:place], nodes[place + 1 :]
    if edit.action == "remove":
        after = [
            node | {"reads": [name for name in node.get("reads", []) if name != edit.id]} for node in after
        ]
        return search.derive(parent, workflow=before + after, change=edit.change)
    old = nodes[place] if place < len(nodes) else {}
    node = old | edit.model_dump(include={"id", "tools", "draws"})
    node["reads"] = [before[-1]["id"]] if before and edit.reads_previous else []
    is_rewired = node != {"tools": True, "draws": 1, "reads": []} | old
    workflow = [*before, node, *after] if is_rewired else None
    return search.derive(parent, workflow=workflow, prompts={edit.id: edit.prompt}, change=edit.change)
