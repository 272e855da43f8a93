"""AFlow (Zhang et al. 2024) searches a tree of workflows. Here a workflow is data, and an edit is one node.

Run: python examples/aflow_workflows.py --model MODEL
"""

import json
import math
import random
import sys
from typing import Annotated, Literal

from _search import main
from pydantic import BaseModel, Field

from whyloop.analysis import connect, reflections
from whyloop.runners import Search, Workflow
from whyloop.schema import Candidate
from whyloop.traces import UserError

SEED = Workflow([{"id": "solve"}])
TOP, UNIFORM_SHARE, SHARPNESS = 3, 0.3, 20

PROMPT = """\
The nodes of this workflow run in order, and the last answer counts. It scores {score:.2f}.
{nodes}

Edits to it that were tried, with their scores:
{tried}

Where it failed:
{failures}

Make one new edit, and say what it is in "change". "write" replaces the node with that "id", or adds a node \
at the end, and "remove" deletes it. "prompt" is the node's instructions, "tools" lets it call tools, \
"draws" is how many of its samples vote, and "reads_previous" shows it what the node before found."""


class Edit(BaseModel, extra="forbid"):
    change: Annotated[str, Field(max_length=100)]
    action: Literal["write", "remove"]
    id: Annotated[str, Field(pattern="^[a-z]{1,12}$")]
    prompt: Annotated[str, Field(max_length=300)]
    tools: bool
    draws: Literal[1, 3, 5]
    reads_previous: bool

    def applied(self, nodes: list[dict]) -> list[dict]:
        place = next((number for number, node in enumerate(nodes) if node["id"] == self.id), len(nodes))
        before, after = nodes[:place], nodes[place + 1 :]
        node = self.model_dump(include={"id", "prompt", "tools", "draws"})
        node["reads"] = [each["id"] for each in before[-1:] if self.reads_previous]
        return [*before, node, *after] if self.action == "write" else before + after


class FirstEdit(Edit):
    """The only node cannot be removed."""

    action: Literal["write"]


def improve(search: Search, rounds: int) -> None:
    draw, tree = random.Random(0), {search.seed.candidate_id}
    search.evaluate(search.seed, search.tasks("validation"))
    for _ in range(rounds):
        # A resumed search finds later rounds in the store already, and must not look ahead at them.
        query = "select candidate_id, parent_id, change, validation_score from lineage order by version"
        rows = [
            row for row in connect(search.store, study=search.name).sql(query).fetchall() if row[0] in tree
        ]
        parent_id, score = select({key: score for key, _, _, score in rows}, draw)
        parent = search.candidate(parent_id)
        prompt = PROMPT.format(
            score=score,
            nodes=described(search, parent),
            tried="\n".join(f"{row[2]}: {row[3]:.2f}" for row in rows if row[1] == parent_id) or "none",
            failures=failures(search, parent, draw.choices(search.tasks("train"), k=3)),
        )
        if not (edit := search.ask_for(Edit if len(parent.workflow) > 1 else FirstEdit, prompt)):
            continue
        try:
            child = search.derive(parent, workflow=edit.applied(parent.workflow), change=edit.change)
        except UserError as error:
            print(f"Dropped an edit. {error}", file=sys.stderr)
            continue
        search.evaluate(child, search.tasks("validation"))
        tree.add(child.candidate_id)


def select(scores: dict[str, float], draw: random.Random) -> tuple[str, float]:
    """One of the best few: by a softmax of their scores, mixed with a uniform choice."""
    top = sorted(scores.items(), key=lambda item: -item[1])[:TOP]
    soft = [math.exp(SHARPNESS * (score - top[0][1])) for _, score in top]
    weights = [UNIFORM_SHARE / len(top) + (1 - UNIFORM_SHARE) * each / sum(soft) for each in soft]
    return draw.choices(top, weights)[0]


def described(search: Search, candidate: Candidate) -> str:
    prompts = search.prompts(candidate)
    return "\n".join(json.dumps(node | {"prompt": prompts[node["id"]]}) for node in candidate.workflow)


def failures(search: Search, candidate: Candidate, tasks: list[str]) -> str:
    ids = [episode.trajectory_id for episode in search.evaluate(candidate, tasks)]
    records = reflections(search.store, where=f"trajectory_id in {ids} and not solved", max_tokens=200)
    cases = [f"{r.inputs}\nNode {r.module_id}:\n{r.outputs}\n{r.feedback}" for r in records]
    return "\n\n".join(cases) or "nowhere"


if __name__ == "__main__":
    main("aflow", __doc__, SEED, improve)
